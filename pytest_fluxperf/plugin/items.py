"""Case files and cases, as pytest's nodes."""

import shlex
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.workload import workload_of
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.garbage import collector_paused
from pytest_fluxperf.launch.environment import redactor_for
from pytest_fluxperf.plugin import options, xdist_api
from pytest_fluxperf.plugin.tester import Tester
from pytest_fluxperf.report import junit
from pytest_fluxperf.report.assembly import subject_of
from pytest_fluxperf.report.result import Outcome, Result, Subject
from pytest_fluxperf.report.text import excuse, failure_text
from pytest_fluxperf.revisions.commit import commit_of
from pytest_fluxperf.wording import shown

if TYPE_CHECKING:
    from pytest_fluxperf.runner.parts import PartsGate


class CaseFailed(Exception):
    """The failure of a case. pytest shows its text and no traceback."""


class CaseFile(pytest.File):
    def __init__(self, *, tester: Tester, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._tester = tester

    def collect(self) -> list[pytest.Item | pytest.Collector]:
        try:
            with collector_paused():
                return list(map(self._node_of, self._tester.load(self.path)))
        except FluxperfError as error:
            raise self.CollectError(str(error)) from None

    def _node_of(self, case: Case) -> pytest.Item | pytest.Collector:
        workload = workload_of(case)
        # A case that is skipped, or that fails for an unset variable, is one test and not one for each part.
        has_parts = workload and workload.parts and not (case.origin.unset or self._tester.reason_to_skip(case))
        kind = CaseWithParts if has_parts else CaseItem
        node = kind.from_parent(self, name=case.id, case=case, tester=self._tester)
        self._tester.mark(node, case)
        return node


class CaseItem(pytest.Item):
    def __init__(self, *, case: Case, tester: Tester, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.case, self.tester = case, tester
        self.result: Result | None = None
        self.commands: str | None = None
        """The commands that a dry run prints."""
        self._outcome: tuple[Outcome, str] | None = None

    @property
    def subject(self) -> Subject:
        return subject_of(self.case, self.nodeid)

    def runtest(self) -> None:
        if self.tester.setup.dry_run:
            self.commands = self.tester.policies.commands(self.case)
            pytest.skip("dry run")
        # A plugin such as pytest-rerunfailures may call this again. A second run could hide the first one's failure.
        if self._outcome is None:
            self._outcome = self._run_once()
        outcome, message = self._outcome
        if outcome == "skipped":
            pytest.skip(message)
        if outcome == "xfailed":
            pytest.xfail(message)
        if outcome == "failed":
            raise CaseFailed(message)

    def _run_once(self) -> tuple[Outcome, str]:
        """Run the case, and return its outcome with the text that pytest shows for it."""
        setup = self.tester.setup
        if not self.tester.exchange.claim(self.nodeid):
            return "failed", f"{self.subject.id}: its first run in this pytest run broke off, and it is not run again"
        with self.tester.observer.running(self.subject.id):
            self.result = result = self.run()
        self.user_properties += junit.properties(result)
        if result.outcome == "failed":
            target = shlex.quote(f"{shown(self.path)}::{result.id}")
            record = f"pytest {target} --update-baselines {setup.flags}".strip()
            return "failed", failure_text(result, setup.options.output, record, self._bisect_command(result))
        return result.outcome, excuse(result) if result.outcome == "xfailed" else result.headline

    def run(self) -> Result:
        return self.tester.policies.run(self.case, self.subject)

    def _bisect_command(self, result: Result) -> str:
        """Return the command that finds the cause of the failure, or nothing if a bisection cannot."""
        given = partial(options.value, self.config)
        revision, settings = given("--fluxperf-against"), given("--fluxperf-against-set") or []
        words = [word for setting in given("--fluxperf-set") or () for word in ("--fluxperf-set", setting)]
        if settings:
            key, _, python = settings[0].partition("=")
            if revision or len(settings) > 1 or key != "python":
                return ""
            words += ["--good-python", python]
        elif commit_of(self.path.parent) is None:
            return ""
        for flag, value in (("--good", revision), ("--fluxperf-resolve", given("--fluxperf-resolve"))):
            words += [flag, value] if value else []
        command = f"{shlex.join(['fluxperf', 'bisect', result.id, *words])} {self.tester.setup.flags}".strip()
        return redactor_for(self.case)(command)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, CaseFailed | FluxperfError):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, max(self.case.origin.place.line - 1, 0), self.name


class CaseWithParts(pytest.Collector):
    """A case that its workload splits into parts. Each part is a test."""

    def __init__(self, *, case: Case, tester: Tester, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._case, self._tester = case, tester

    def collect(self) -> Iterator[pytest.Item]:
        try:
            self._parts = self._tester.policies.parts_of(self._case, xdist_api.own_name(self.config))
        except FluxperfError as error:
            raise self.CollectError(str(error)) from None
        for name in self._parts.names:
            yield PartItem.from_parent(self, name=name, case=self._case, tester=self._tester, parts=self._parts)

    def teardown(self) -> None:
        """End the program that the parts share. pytest calls this when the next test belongs to another case."""
        self._parts.close()


class PartItem(CaseItem):
    def __init__(self, *, parts: "PartsGate", **arguments: Any) -> None:
        super().__init__(**arguments)
        self._parts = parts

    @property
    def subject(self) -> Subject:
        return subject_of(self.case, self.nodeid, self.name)

    def run(self) -> Result:
        return self.tester.policies.run_part(self._parts, self.subject)
