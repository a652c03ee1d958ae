"""Loads, marks and runs the cases of one process: an xdist worker, or a plain pytest."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_fluxperf.cases.loader import refuse_duplicates
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.garbage import collector_paused
from pytest_fluxperf.launch.choice import wrong_family
from pytest_fluxperf.launch.command import request_for
from pytest_fluxperf.plugin.exchange import Exchange, ExchangeObserver
from pytest_fluxperf.plugin.settings.setup import Setup

if TYPE_CHECKING:
    from pytest_fluxperf.plugin.policies import Policies


class Tester:
    def __init__(self, config: pytest.Config, setup: Setup, exchange: Exchange, observer: ExchangeObserver) -> None:
        self._config, self.setup, self.exchange, self.observer = config, setup, exchange, observer
        self._files: dict[Path, list[Case]] = {}
        self._by_id: dict[str, Case] = {}
        self._marks: set[str] = set()

    @cached_property
    def policies(self) -> "Policies":
        with collector_paused():
            from pytest_fluxperf.plugin.policies import Policies

        return Policies(self.setup, self.observer)

    def load(self, path: Path) -> list[Case]:
        """Return the cases of a file. It is loaded once, since pytest may collect it twice."""
        if path not in self._files:
            cases = self.setup.loader.load(path)
            if self._config.getoption("runxfail", False):
                cases = [case.model_copy(update={"xfail": None}) for case in cases]
            refuse_duplicates(cases, self._by_id)
            self._files[path] = cases
        return self._files[path]

    def mark(self, node: pytest.Item | pytest.Collector, case: Case) -> None:
        """Give a node the case's own marks, and a skip mark if the case cannot run here."""
        for name in case.marks:
            if name not in self._marks:
                self._marks.add(name)
                self._config.addinivalue_line("markers", f"{name}: a mark of fluxperf cases")
            node.add_marker(name)
        if reason := self.reason_to_skip(case):
            node.add_marker(pytest.mark.skip(reason=reason))

    def reason_to_skip(self, case: Case) -> str | None:
        executor = self.setup.executor
        if reason := case.skip or wrong_family(case, executor):
            return reason
        return None if self.setup.options.prepare_only else executor.refusal(request_for(case))
