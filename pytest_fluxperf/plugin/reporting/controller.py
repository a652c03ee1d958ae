"""Gathers the results. Only the controller shows progress, and writes result files and baselines."""

import time
from collections.abc import Generator
from contextlib import suppress
from functools import cached_property

import pytest

from pytest_fluxperf.devices.families import FAMILIES
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.plugin import options
from pytest_fluxperf.plugin.exchange import Exchange, Planned
from pytest_fluxperf.plugin.reporting.ending import Ending
from pytest_fluxperf.plugin.reporting.progress import Progress
from pytest_fluxperf.plugin.reporting.reports import Reports
from pytest_fluxperf.plugin.reporting.updates import Updates
from pytest_fluxperf.plugin.settings.setup import Setup
from pytest_fluxperf.report import files, terminal
from pytest_fluxperf.report.plan import interrupted, left_out, session_results
from pytest_fluxperf.report.result import Result
from pytest_fluxperf.report.summary_log import write_summary
from pytest_fluxperf.report.text import first_line
from pytest_fluxperf.report.writing import warn_on_error
from pytest_fluxperf.revisions.commit import TreeState, state_of
from pytest_fluxperf.wording import counted, shown

_COLOURS = {"passed": "green", "failed": "red", "xfailed": "yellow", "": "bold"}


class Controller:
    def __init__(self, config: pytest.Config, setup: Setup, exchange: Exchange) -> None:
        self._config, self._setup, self._exchange = config, setup, exchange
        self.plan: dict[str, Planned] = {}
        """The selected cases, by node id."""
        self.is_collected = False
        self.ending = Ending(exchange)
        self.results: dict[str, Result] = {}
        history = None if setup.against else setup.folders.history
        self.reports = Reports(setup.options.output, history)
        self._commands: dict[str, str] = {}
        self._errors: list[str] = []
        self._progress = Progress(exchange)
        config.add_cleanup(self._progress.close)
        reason, arguments = options.value(config, "--baseline-reason"), config.invocation_params.args
        self._updates = Updates(setup, reason, arguments) if setup.options.recordings and setup.trains else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        if self._setup.trains:
            self.reports.start()

    def begin(self, plan: list[Planned]) -> None:
        """Take the plan, once the cases are collected, and start to show progress."""
        self.plan, self.is_collected = {planned.subject.node_id: planned for planned in plan}, True
        if plan and self._setup.trains:
            # The tree is looked at now, before a training can write into it.
            self.reports.begin([planned.subject for planned in plan], self._tree)
        if plan and self._config.pluginmanager.has_plugin("terminalreporter"):
            self._progress.start()

    def pytest_report_header(self) -> list[str]:
        executor = self._setup.executor
        pool = counted(executor.size, FAMILIES[executor.accelerator].noun)
        names = {"platform": executor.platform, "baseline platform": self._setup.options.store.chosen_platform}
        return [", ".join([f"fluxperf: {pool}", *(f"{what} {name}" for what, name in names.items() if name)])]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logstart(self) -> Generator[None]:
        with self._progress.hidden():
            yield

    pytest_runtest_logfinish = pytest_runtest_logstart

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None]:
        """Store a case's result before other plugins see its report, which fails if the result cannot be stored."""
        result, earlier = self._result_in(report), self.results.get(report.nodeid)
        if result and earlier:
            self._take_second(earlier, result, report)
        elif result:
            self._store(result, report)
        with self._progress.hidden():
            yield
            if result and not earlier:
                with warn_on_error(self._errors.append, f"pytest_fluxperf_result failed for {result.id}"):
                    self._config.hook.pytest_fluxperf_result(result=self.results[report.nodeid], config=self._config)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._progress.stop()
        is_refused = session.exitstatus == pytest.ExitCode.USAGE_ERROR and not self.results
        added = self._add_missing_results(session) if self._setup.trains and not is_refused else []
        results = self.in_order()
        if results:
            try:
                files.write_results(self._setup.options.output, results)
            except FluxperfError as error:
                self._errors.append(str(error))
        if self._updates and not is_refused:
            self._errors += self._updates.finish(results)
        if session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = self._exit_status(results)
        # The reports come last, so that an error in one cannot lose the results or the baselines.
        if self._setup.trains:
            self.reports.finish(results)
        with warn_on_error(self.reports.warn, "pytest_fluxperf_result failed for a case that did not run"):
            for result in added:
                self._config.hook.pytest_fluxperf_result(result=result, config=self._config)

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        for item_id, text in self._commands.items():
            terminalreporter.section(item_id, sep="-")
            terminalreporter.line(text)
        results, warnings = self.in_order(), self._setup.executor.warnings if self.plan else ()
        if results or warnings or self._errors:
            terminalreporter.section("fluxperf")
        for line, outcome in terminal.result_table(results):
            terminalreporter.line(line, **{_COLOURS[outcome]: True})
        for line in terminal.lines_below_the_table(results, self._updates.changes if self._updates else []):
            terminalreporter.line(line)
        for line in self._updates.notes() if self._updates else ():
            terminalreporter.line(line)
        for line in (*(f"warning: {warning}" for warning in warnings), *terminal.warning_lines(results)):
            terminalreporter.line(line, yellow=True)
        for error in self._errors:
            terminalreporter.line(f"error: {error}", red=True)
        if results:
            terminalreporter.line(f"results: {shown(self._setup.options.output)}")
        self.reports.show(terminalreporter)

    def in_order(self) -> list[Result]:
        """Return the results in the order of collection, which is the same with and without xdist."""
        return [self.results[node_id] for node_id in {**self.plan, **self.results} if node_id in self.results]

    @cached_property
    def _tree(self) -> TreeState:
        return state_of(self._setup.folders, self._setup.options.output)

    def _add_missing_results(self, session: pytest.Session) -> list[Result]:
        """Give a result to each case that has none, and to the run itself if it was cut short. Return those."""
        reason = self.ending.reason(session)
        if self.is_collected and not self.plan and not self.ending.broken_file:
            return []
        missing = [planned.subject for node_id, planned in self.plan.items() if node_id not in self.results]
        # `-x` only skips the rest when a case has failed. Otherwise the cases' reports would be green.
        if self.ending.stopped_at_a_failure(session) and any(r.outcome == "failed" for r in self.results.values()):
            added = [left_out(subject) for subject in missing]
        else:
            headline = f"did not finish: {reason or 'pytest stopped early'}"
            added = [interrupted(subject, headline) for subject in missing]
        added += session_results([*self.results.values(), *added], reason)
        added = [result.model_copy(update=self._tree._asdict()) for result in added]
        self.results.update({result.node_id: result for result in added})
        return added

    def _exit_status(self, results: list[Result]) -> pytest.ExitCode:
        """Return the exit status of a run in which pytest itself saw nothing wrong."""
        if self._setup.trains and any("interrupted" in result.failures for result in results):
            return pytest.ExitCode.INTERRUPTED
        if self.plan and self._setup.trains and all(result.outcome == "skipped" for result in results):
            self._errors.append(f"nothing was checked: none of the {counted(len(self.plan), 'selected case')} ran")
            return pytest.ExitCode.NO_TESTS_COLLECTED
        return pytest.ExitCode.TESTS_FAILED if self._errors else pytest.ExitCode.OK

    def _result_in(self, report: pytest.TestReport) -> Result | None:
        """Return the result that a report carries or stands for, or None if it has none."""
        planned = self.plan.get(report.nodeid)
        if planned is None:
            return None
        if commands := getattr(report, "fluxperf_commands", None):
            self._commands[planned.subject.case] = commands
        if sent := getattr(report, "fluxperf_result", None):
            # Other plugins copy a report's attributes, and keep reports to the end.
            del vars(report)["fluxperf_result"]
            return Result.model_validate_json(sent)
        if report.passed or self._setup.dry_run:
            return None
        if report.skipped:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else str(report.longrepr)
            return Result.of(planned.subject, outcome="skipped", headline=reason.removeprefix("Skipped: "))
        # A worker died, or a hook raised.
        text = report.longreprtext.strip()
        return Result.of(
            planned.subject,
            outcome="failed",
            failures=["interrupted" if self._exchange.is_cancelled() else "crash"],
            headline=text.rpartition("\n")[2],
            details=[text],
            folder=planned.subject.case if planned.subject.part is None else None,
        )

    def _take_second(self, earlier: Result, second: Result, report: pytest.TestReport) -> None:
        """Take a further report for a case, from its teardown or from a rerun. It can only make the case fail."""
        if earlier.outcome == "failed":
            if second.outcome != "failed":
                _fail(report, f"{first_line(earlier)}\nThis failure stands, although the case was run again.")
            self._store(earlier, report)
        elif second.outcome == "failed":
            fields = {name: getattr(second, name) for name in ("outcome", "failures", "headline", "details")}
            self._store(earlier.model_copy(update={**fields, "candidate": None}), report)

    def _store(self, result: Result, report: pytest.TestReport) -> None:
        """Write a result, and in an update its baseline. If that fails, the case fails."""
        result = result.model_copy(update={**self._tree._asdict(), "finished": time.time()})
        try:
            self._write(result)
            if self._updates:
                self._updates.take(result)
        except FluxperfError as error:
            _fail(report, f"{result.id}: {error}")
            failures = result.failures or ["no-baseline" if self._updates else "crash"]
            update = {"outcome": "failed", "failures": failures, "headline": result.headline or str(error)}
            result = result.model_copy(update=update)
            with suppress(FluxperfError):
                files.write_result(self._setup.options.output, result)
        self.results[report.nodeid] = result
        self.reports.note(result)

    def _write(self, result: Result) -> None:
        output = self._setup.options.output
        files.write_result(output, result)
        if result.folder and result.part is None:
            for folder in filter(
                None, (output / result.folder, None if result.comparison else self._setup.folders.summaries)
            ):
                write_summary(folder, result)


def _fail(report: pytest.TestReport, text: str) -> None:
    report.longrepr = f"{report.longreprtext}\n\n{text}" if report.failed else text
    report.outcome = "failed"
    # pytest counts no report with this attribute as a failure.
    vars(report).pop("wasxfail", None)
