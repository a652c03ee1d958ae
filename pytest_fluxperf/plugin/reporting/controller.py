"""Gathers the results. Only the controller shows progress, and writes result files and baselines."""

import time
from collections.abc import Generator
from contextlib import suppress
from functools import cached_property
from typing import Any

import pytest

from pytest_fluxperf.cases.document import shown
from pytest_fluxperf.commit import commit_of
from pytest_fluxperf.devices.families import FAMILIES
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.plugin import options
from pytest_fluxperf.plugin.exchange import Exchange, Planned
from pytest_fluxperf.plugin.reporting.progress import Progress
from pytest_fluxperf.plugin.reporting.reports import Reports
from pytest_fluxperf.plugin.reporting.updates import Updates
from pytest_fluxperf.plugin.settings.setup import Setup
from pytest_fluxperf.report import files, terminal
from pytest_fluxperf.report.result import Result
from pytest_fluxperf.report.summary_log import write_summary
from pytest_fluxperf.wording import counted

_COLOURS = {"passed": "green", "failed": "red", "xfailed": "yellow", "": "bold"}


class Controller:
    def __init__(self, config: pytest.Config, setup: Setup, exchange: Exchange) -> None:
        self._config, self._setup = config, setup
        self.plan: dict[str, Planned] = {}
        """The selected cases, by node id."""
        self.results: dict[str, Result] = {}
        self.reports = Reports(setup.options.output, options.ini_path(config, "fluxperf_history"))
        self._commands: dict[str, str] = {}
        self._errors: list[str] = []
        self._progress = Progress(exchange)
        config.add_cleanup(self._progress.close)
        reason, arguments = options.value(config, "--baseline-reason"), config.invocation_params.args
        self._updates = Updates(setup, reason, arguments) if setup.options.recordings and setup.trains else None

    def begin(self, plan: list[Planned]) -> None:
        """Take the plan, once the cases are collected, and start to show progress."""
        self.plan = {planned.subject.node_id: planned for planned in plan}
        if plan and self._setup.trains:
            self.reports.begin([planned.subject for planned in plan], self.commit)
        if plan and self._config.pluginmanager.has_plugin("terminalreporter"):
            self._progress.start()

    def pytest_report_header(self) -> list[str]:
        executor = self._setup.executor
        platform = self._setup.options.store.chosen_platform or executor.platform
        pool = counted(executor.size, FAMILIES[executor.accelerator].noun)
        return [f"fluxperf: {pool}" + (f", platform {platform}" if platform else "")]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logstart(self) -> Generator[None]:
        with self._progress.hidden():
            yield

    pytest_runtest_logfinish = pytest_runtest_logstart

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None]:
        """Store a case's result before other plugins see its report, which fails if the result cannot be stored."""
        result = self._result_in(report)
        if result:
            result = self._store(result, report)
        with self._progress.hidden():
            yield
            if result:
                self._config.hook.pytest_fluxperf_result(result=result, config=self._config)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._progress.stop()
        results = self.in_order()
        if results:
            try:
                files.write_results(self._setup.options.output, results)
            except FluxperfError as error:
                self._errors.append(str(error))
        if self._updates and session.exitstatus != pytest.ExitCode.USAGE_ERROR:
            self._errors += self._updates.finish(results)
        none_ran = self.plan and self._setup.trains and all(result.outcome == "skipped" for result in results)
        if session.exitstatus == pytest.ExitCode.OK and none_ran:
            self._errors.append(f"nothing was checked: none of the {counted(len(self.plan), 'selected case')} ran")
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED
        elif session.exitstatus == pytest.ExitCode.OK and self._errors:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        # The reports come last, so that an error in one cannot lose the results or the baselines.
        self.reports.finish(self.results)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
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
        for line in (*(f"warning: {warning}" for warning in warnings), *terminal.warning_lines(results)):
            terminalreporter.line(line, yellow=True)
        for error in self._errors:
            terminalreporter.line(f"error: {error}", red=True)
        if results:
            terminalreporter.line(f"results: {shown(self._setup.options.output)}")
        self.reports.show(terminalreporter)

    @cached_property
    def commit(self) -> str | None:
        return commit_of(self._config.rootpath)

    def in_order(self) -> list[Result]:
        """Return the results in the order of collection, which is the same with and without xdist."""
        return [self.results[node_id] for node_id in self.plan if node_id in self.results]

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
        if report.passed or report.nodeid in self.results or self._setup.dry_run:
            return None
        if report.skipped:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else str(report.longrepr)
            return Result.of(planned.subject, outcome="skipped", headline=reason.removeprefix("Skipped: "))
        # A worker died, or a hook raised.
        text = report.longreprtext.strip()
        folder = planned.subject.case if planned.subject.part is None else None
        headline = text.rpartition("\n")[2]
        return Result.of(
            planned.subject, outcome="failed", failures=["crash"], headline=headline, details=[text], folder=folder
        )

    def _store(self, result: Result, report: Any) -> Result:
        """Write a result, and in an update its baseline. If that fails, the case fails."""
        result = result.model_copy(update={"commit": self.commit, "finished": time.time()})
        try:
            self._write(result)
            if self._updates:
                self._updates.take(result)
        except FluxperfError as error:
            text = f"{result.id}: {error}"
            report.outcome, report.longrepr = "failed", f"{report.longreprtext}\n\n{text}" if report.failed else text
            failures = result.failures or ["no-baseline" if self._updates else "crash"]
            update = {"outcome": "failed", "failures": failures, "headline": result.headline or str(error)}
            result = result.model_copy(update=update)
            with suppress(FluxperfError):
                files.write_result(self._setup.options.output, result)
        self.results[report.nodeid] = result
        self.reports.note(result)
        return result

    def _write(self, result: Result) -> None:
        output = self._setup.options.output
        files.write_result(output, result)
        if result.folder and result.part is None:
            for folder in filter(None, (output / result.folder, self._setup.summary_dir)):
                write_summary(folder, result)
