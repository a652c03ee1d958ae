"""The history and the reports of a pytest run, in the controller."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pytest

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.report import plan
from pytest_fluxperf.report.files import RESULTS
from pytest_fluxperf.report.history.findings import failing_text, shift_lines
from pytest_fluxperf.report.history.store import nights_of, open_history
from pytest_fluxperf.report.history.trends import TRENDS, Trend, trends_of, write_trends
from pytest_fluxperf.report.html.page import PAGE
from pytest_fluxperf.report.junit import JUNIT, holds_cases
from pytest_fluxperf.report.markdown import SUMMARY
from pytest_fluxperf.report.result import Result, Subject
from pytest_fluxperf.report.writing import warn_on_error, write_reports
from pytest_fluxperf.revisions.commit import TreeState
from pytest_fluxperf.wording import shown

_MOST_FINDINGS = 10


class Reports:
    """The reports of one pytest run. The controller calls the methods in the order in which they are written."""

    def __init__(self, output: Path, history: Path | None) -> None:
        self._output, self._history = output, history
        self._trends: dict[str, Trend] = {}
        self._has_plan = self._has_page = False
        self._warnings: list[str] = []

    def warn(self, text: str) -> None:
        self._warnings.append(text)

    def start(self) -> None:
        """Remove an earlier run's reports, and note that this run has begun, in case it is killed."""
        self._remove(RESULTS, PAGE, SUMMARY, TRENDS)
        # A JUnit file in this folder may also be that of the project's unit tests.
        with suppress(OSError):
            if holds_cases(self._output / JUNIT):
                self._remove(JUNIT)
        with suppress(FluxperfError):
            plan.write_plan(self._output, [], time.time(), None, False)

    def begin(self, subjects: Sequence[Subject], tree: TreeState) -> None:
        """Write down which cases are to be trained."""
        with warn_on_error(self.warn, "had this run been killed, its unfinished cases would have gone unreported"):
            plan.write_plan(self._output, subjects, time.time(), tree.commit, tree.dirty)
            self._has_plan = True

    def note(self, result: Result) -> None:
        """Keep a result that has no folder of its own, in case the run is killed before results.json is written."""
        if self._has_plan and not result.folder:
            with suppress(FluxperfError):
                plan.note_result(self._output, result)

    def finish(self, results: Sequence[Result]) -> None:
        """Add the results to the history, and write the reports."""
        # If no case ran, the empty plan stays beside an earlier run's results, so that they are not taken for new.
        if (self._output / RESULTS).exists() or not (results or any(self._output.glob("*/*"))):
            self._remove(plan.PLAN)
        if not results:
            return
        if self._history and (nights := list(nights_of(results))):
            consequence = f"the history was not updated (to do so later: fluxperf history add {shown(self._output)})"
            with warn_on_error(self.warn, consequence), open_history(self._history, create=True) as history:
                self._trends = trends_of(results, history)
                history.add(nights)
        if self._trends:
            with warn_on_error(self.warn, f"{TRENDS} was not written"):
                write_trends(self._output, self._trends)
        self._has_page = bool(write_reports(self._output, results, self._trends, self.warn))

    def show(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if self._has_page:
            terminalreporter.line(f"report:  {shown(self._output / PAGE)}")
        failing = [f"{case}: {text}" for case, trend in self._trends.items() if (text := failing_text(trend))]
        for findings in (failing, shift_lines(self._trends)):
            more = [f"and {len(findings) - _MOST_FINDINGS} more, in the report"] if findings[_MOST_FINDINGS:] else []
            for finding in (*findings[:_MOST_FINDINGS], *more):
                terminalreporter.line(f"history: {finding}", yellow=True)
        for warning in self._warnings:
            terminalreporter.line(f"warning: {warning}", yellow=True)

    def _remove(self, *names: str) -> None:
        for name in names:
            with suppress(OSError):
                (self._output / name).unlink()
