"""The role that collects and runs cases: each xdist worker has it, and so has a plain pytest."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from pytest_fluxperf.cases.loader import is_case_file, refuse_duplicates
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.devices.families import FAMILIES
from pytest_fluxperf.launch.command import request_for
from pytest_fluxperf.plugin.exchange import ExchangeObserver, Planned
from pytest_fluxperf.plugin.items import CaseFile, CaseItem
from pytest_fluxperf.plugin.setup import Setup
from pytest_fluxperf.report.files import RESULTS_FOLDER
from pytest_fluxperf.report.summary_log import summary_name
from pytest_fluxperf.runner import Runner


class Tester:
    def __init__(self, config: pytest.Config, setup: Setup, observer: ExchangeObserver) -> None:
        self._config, self.setup, self._observer = config, setup, observer
        self.runner = Runner(setup.executor, setup.options, observer)
        self._files: dict[Path, list[Case]] = {}
        self._by_id: dict[str, Case] = {}
        self._marks: set[str] = set()
        options = setup.options
        others = (options.store.folder, options.output, options.cache, config.rootpath / RESULTS_FOLDER)
        self._not_cases = [folder.resolve() for folder in others]

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> CaseFile | None:
        if file_path.suffix.lower() not in (".yaml", ".yml"):
            return None
        # A link among the cases counts, wherever it leads, and so does a link to their folder.
        for path in (file_path, file_path.parent.resolve() / file_path.name):
            if is_case_file(path, self.setup.cases, self._not_cases):
                return CaseFile.from_parent(parent, path=file_path, tester=self)
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, CaseItem) and report.when == "call":
            # As text, since xdist carries a report's attributes only if they are plain.
            vars(report).update(
                fluxperf_result=item.result and item.result.model_dump_json(), fluxperf_commands=item.commands
            )
            item.result = None
            if report.skipped and isinstance(report.longrepr, tuple):
                path, line, _ = item.reportinfo()
                report.longrepr = str(path), line + 1, report.longrepr[2]
        return report

    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        if isinstance(item, CaseItem) and self._observer.cancelled():
            item.session.shouldstop = "interrupted"

    def load(self, path: Path) -> list[Case]:
        """pytest may collect a file twice, and its cases are then no duplicates."""
        if path not in self._files:
            cases = self.setup.loader.load(path)
            refuse_duplicates(cases, self._by_id)
            self._files[path] = cases
        return self._files[path]

    def mark(self, node: pytest.Item | pytest.Collector, case: Case) -> None:
        for name in case.marks:
            if name not in self._marks:
                self._marks.add(name)
                self._config.addinivalue_line("markers", f"{name}: a mark of fluxperf cases")
            node.add_marker(name)
        if reason := self.reason_to_skip(case):
            node.add_marker(pytest.mark.skip(reason=reason))

    def reason_to_skip(self, case: Case) -> str | None:
        executor = self.setup.executor
        if case.skip:
            return case.skip
        if executor.accelerator not in case.accelerator:
            flags = " or ".join(FAMILIES[name].flag for name in case.accelerator)
            return f"runs on {' or '.join(case.accelerator)}, and the pool is of {executor.accelerator}; use {flags}"
        return None if self.setup.options.prepare_only else executor.refusal(request_for(case))

    def plan(self, items: list[pytest.Item], timed: bool) -> list[Planned]:
        """With `timed`, it has the recorded durations."""
        cases = [item for item in items if isinstance(item, CaseItem)]
        store, platform = self.setup.options.store, self.setup.executor.platform
        distinct = {item.case.id: item.case for item in cases if timed}
        seconds = {case_id: store.duration(case, platform) for case_id, case in distinct.items()}
        return [Planned(item.subject, seconds.get(item.case.id)) for item in cases]

    def refusal(self, items: list[pytest.Item]) -> str | None:
        """What is wrong with the cases that are to run, and would not be with others."""
        writers: dict[str, Case] = {}
        for item in items:
            if not isinstance(item, CaseItem):
                continue
            case = item.case
            if case.origin.misfit and not case.skip and self.setup.executor.accelerator in case.accelerator:
                return f"{case.origin.misfit}\n--fluxperf-set does not fit {case.id}; correct it, or select other cases"
            if self.setup.summary_dir and item.subject.part is None and not self.reason_to_skip(case):
                name = summary_name(item.subject)
                if (first := writers.setdefault(name, case)) is not case:
                    return (
                        f"{case.origin.place}: {first.id} and {case.id} would both write {name}.log in "
                        "fluxperf_summary_dir; give one another 'network', or select only one"
                    )
        return None

    @contextmanager
    def running(self, item_id: str) -> Iterator[None]:
        self._observer.begin(item_id)
        try:
            yield
        finally:
            self._observer.end()
