"""The hooks that find case files and pass each result on. They run in every process that runs tests."""

from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_fluxperf.cases.loader import is_case_file
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.plugin.exchange import Planned
from pytest_fluxperf.plugin.items import CaseFile, CaseItem
from pytest_fluxperf.plugin.reporting.controller import Controller
from pytest_fluxperf.plugin.tester import Tester
from pytest_fluxperf.report.summary_log import summary_name


class Collection:
    def __init__(self, tester: Tester, controller: Controller | None) -> None:
        """Set up the hooks. In an xdist worker `controller` is None, and the exchange reaches it instead."""
        self._exchange, self._controller = tester.exchange, controller
        self._is_selected = False
        self._tester, self._setup = tester, tester.setup
        self._not_cases = self._setup.folders.not_cases(self._setup.options.output)

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> CaseFile | None:
        if file_path.suffix.lower() not in (".yaml", ".yml"):
            return None
        # A symbolic link in the cases folder counts as a case file. So does a file reached by a link to that folder.
        for path in (file_path, file_path.parent.resolve() / file_path.name):
            if is_case_file(path, self._setup.cases, self._not_cases):
                return CaseFile.from_parent(parent, path=file_path, tester=self._tester)
        return None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> Generator[None]:
        """Keep a case only once, even with `--keep-duplicates`, since it has one result and one folder."""
        yield
        seen, kept, repeated = set[str](), list[pytest.Item](), list[pytest.Item]()
        for item in items:
            (repeated if isinstance(item, CaseItem) and item.nodeid in seen else kept).append(item)
            seen.add(item.nodeid)
        if repeated:
            items[:] = kept
            config.hook.pytest_deselected(items=repeated)
        self._is_selected = True

    # This runs first, so that a worker has written its plan before xdist tells the controller that it has collected.
    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # pytest calls this hook after an interrupted collection too, with only some of the tests.
        if not self._is_selected:
            return
        refusal = self._refusal(session.items)
        if self._controller is None:
            if refusal:
                self._exchange.refuse(refusal)
            self._exchange.publish(self._plan(session.items, timed=True))
        elif refusal:
            raise pytest.UsageError(refusal)
        elif not session.config.getoption("collectonly"):
            self._controller.begin(self._plan(session.items, timed=False))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, CaseItem) and report.when == "call":
            # The result is sent as JSON text, since xdist can only send attributes of built-in types.
            vars(report).update(
                fluxperf_result=item.result and item.result.model_dump_json(), fluxperf_commands=item.commands
            )
            item.result = None
            if report.skipped and isinstance(report.longrepr, tuple):
                path, line, _ = item.reportinfo()
                report.longrepr = str(path), line + 1, report.longrepr[2]
        return report

    def _plan(self, items: list[pytest.Item], timed: bool) -> list[Planned]:
        """Return the selected cases. With `timed`, each has the duration that its baseline holds."""
        cases = [item for item in items if isinstance(item, CaseItem)]
        store, platform = self._setup.options.store, self._setup.executor.platform
        distinct = {item.case.id: item.case for item in cases if timed}
        seconds = {case_id: store.duration(case, platform) for case_id, case in distinct.items()}
        return [Planned(item.subject, seconds.get(item.case.id)) for item in cases]

    def _refusal(self, items: list[pytest.Item]) -> str | None:
        """Return why this selection of cases cannot be run, or None if it can."""
        writers: dict[str, Case] = {}
        for item in items:
            if not isinstance(item, CaseItem):
                continue
            case = item.case
            if case.origin.misfit and not case.skip and self._setup.executor.accelerator in case.accelerator:
                return f"{case.origin.misfit}\n--fluxperf-set does not fit {case.id}; correct it, or select other cases"
            if self._setup.folders.summaries and item.subject.part is None and not self._tester.reason_to_skip(case):
                name = summary_name(item.subject)
                if (first := writers.setdefault(name, case)) is not case:
                    return (
                        f"{case.origin.place}: {first.id} and {case.id} would both write {name}.log in "
                        "fluxperf_summary_dir; give one another 'network', or select only one"
                    )
        return None
