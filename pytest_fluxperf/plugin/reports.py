"""The history and the reports of a pytest run, in the controller."""

import time
from contextlib import suppress

import pytest

from pytest_fluxperf.cases.document import shown
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.plugin import options
from pytest_fluxperf.plugin.controller import Controller
from pytest_fluxperf.plugin.setup import Setup
from pytest_fluxperf.report import plan
from pytest_fluxperf.report.files import RESULTS
from pytest_fluxperf.report.history.findings import failing_text, recent_shifts, shift_text
from pytest_fluxperf.report.history.store import nights_of, open_history
from pytest_fluxperf.report.history.trends import TRENDS, Trend, trends_of, write_trends
from pytest_fluxperf.report.html.page import PAGE
from pytest_fluxperf.report.markdown import SUMMARY
from pytest_fluxperf.report.result import Result
from pytest_fluxperf.report.writing import or_else, write_reports

_MOST_FINDINGS = 10


class Reports:
    def __init__(self, config: pytest.Config, setup: Setup, controller: Controller) -> None:
        self._controller, self._output = controller, setup.options.output
        self._history = options.ini_path(config, "fluxperf_history")
        self._trends: dict[str, Trend] = {}
        self._has_plan = self._has_page = False
        self._warnings: list[str] = []
        controller.on_begin.append(self._begin)

    def warn(self, text: str) -> None:
        self._warnings.append(text)

    def pytest_fluxperf_result(self, result: Result) -> None:
        if self._has_plan and not result.folder:
            # results.json is still to get it.
            with suppress(FluxperfError):
                plan.note_result(self._output, result)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        """After the controller's, so that the results are safe, and before those of plugins that may raise."""
        planned, results = self._controller.plan, self._controller.results
        if self._has_plan and (not results or (len(results) == len(planned) and (self._output / RESULTS).exists())):
            self._remove(plan.PLAN)
        if not results:
            return
        every = [results.get(node_id) or plan.not_run(one.subject) for node_id, one in planned.items()]
        if self._history and (nights := list(nights_of(every))):
            consequence = f"the history was not updated (to do so later: fluxperf history add {shown(self._output)})"
            with or_else(self.warn, consequence), open_history(self._history, create=True) as history:
                self._trends = trends_of(every, history)
                history.add(nights)
        if self._trends:
            with or_else(self.warn, f"{TRENDS} was not written"):
                write_trends(self._output, self._trends)
        self._has_page = bool(write_reports(self._output, every, self._trends, self.warn))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._has_page:
            terminalreporter.line(f"report:  {shown(self._output / PAGE)}")
        failing = [f"{case}: {text}" for case, trend in self._trends.items() if (text := failing_text(trend))]
        shifts = [f"{shift.id}: {shift_text(shift)}" for shift in recent_shifts(self._trends.values())]
        for findings in (failing, shifts):
            more = [f"and {len(findings) - _MOST_FINDINGS} more, in the report"] if findings[_MOST_FINDINGS:] else []
            for finding in (*findings[:_MOST_FINDINGS], *more):
                terminalreporter.line(f"history: {finding}", yellow=True)
        for warning in self._warnings:
            terminalreporter.line(f"warning: {warning}", yellow=True)

    def _begin(self) -> None:
        # If this run is killed, an earlier one's reports must not pass for its own.
        self._remove(PAGE, SUMMARY, TRENDS)
        subjects = [planned.subject for planned in self._controller.plan.values()]
        with or_else(self.warn, "had this run been killed, its unfinished cases would have gone unreported"):
            plan.write_plan(self._output, subjects, time.time(), self._controller.commit)
            self._has_plan = True

    def _remove(self, *names: str) -> None:
        for name in names:
            with suppress(OSError):
                (self._output / name).unlink()
