"""The history and the reports of a pytest run, in the controller."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import pytest

from pytest_fluxperf.cases.document import shown
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.report import plan
from pytest_fluxperf.report.files import RESULTS
from pytest_fluxperf.report.history.findings import failing_text, shift_lines
from pytest_fluxperf.report.history.store import nights_of, open_history
from pytest_fluxperf.report.history.trends import TRENDS, Trend, trends_of, write_trends
from pytest_fluxperf.report.html.page import PAGE
from pytest_fluxperf.report.markdown import SUMMARY
from pytest_fluxperf.report.result import Result, Subject
from pytest_fluxperf.report.writing import warn_on_error, write_reports

_MOST_FINDINGS = 10


class Reports:
    """The reports of one pytest run. The controller calls `begin`, `note` for each result, `finish` and `show`."""

    def __init__(self, output: Path, history: Path | None) -> None:
        self._output, self._history = output, history
        self._subjects: Sequence[Subject] = ()
        self._trends: dict[str, Trend] = {}
        self._has_plan = self._has_page = False
        self._warnings: list[str] = []

    def warn(self, text: str) -> None:
        self._warnings.append(text)

    def begin(self, subjects: Sequence[Subject], commit: str | None) -> None:
        """Write down which cases are to be trained. A run that trains none has no reports."""
        self._subjects = subjects
        # If this run is killed, the files of an earlier run must not be taken for its own.
        self._remove(RESULTS, PAGE, SUMMARY, TRENDS)
        with warn_on_error(self.warn, "had this run been killed, its unfinished cases would have gone unreported"):
            plan.write_plan(self._output, subjects, time.time(), commit)
            self._has_plan = True

    def note(self, result: Result) -> None:
        """Keep a result that has no folder of its own, in case the run is killed before results.json is written."""
        if self._has_plan and not result.folder:
            with suppress(FluxperfError):
                plan.note_result(self._output, result)

    def finish(self, results: Mapping[str, Result]) -> None:
        """Add the results, which are given by node id, to the history, and write the reports."""
        whole = len(results) == len(self._subjects) and (self._output / RESULTS).exists()
        if self._has_plan and (whole or not results):
            self._remove(plan.PLAN)
        if not (results and self._subjects):
            return
        every = [results.get(subject.node_id) or plan.not_run(subject) for subject in self._subjects]
        if self._history and (nights := list(nights_of(every))):
            consequence = f"the history was not updated (to do so later: fluxperf history add {shown(self._output)})"
            with warn_on_error(self.warn, consequence), open_history(self._history, create=True) as history:
                self._trends = trends_of(every, history)
                history.add(nights)
        if self._trends:
            with warn_on_error(self.warn, f"{TRENDS} was not written"):
                write_trends(self._output, self._trends)
        self._has_page = bool(write_reports(self._output, every, self._trends, self.warn))

    def show(self, terminalreporter: pytest.TerminalReporter) -> None:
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
