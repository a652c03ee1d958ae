"""Deals cases to xdist's workers so that the devices stay busy."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import pytest
from xdist.scheduler import LoadScheduling

from pytest_fluxperf.plugin.exchange import Planned


class PackingScheduler(LoadScheduling):  # type: ignore[misc]
    """Widest first and then longest, one at a time. The lease queue does the rest.

    A worker starts an item only once it holds the next, so each is kept at two and no more.
    """

    def __init__(self, config: pytest.Config, log: Any, plan: Callable[[], Mapping[str, Planned]]) -> None:
        super().__init__(config, log)
        self._plan = plan
        self._has_cases = False

    def schedule(self) -> None:
        if self.collection is None and (plan := self._plan()):
            if not self._check_nodes_have_same_collection():
                return
            self._has_cases = True
            self.collection: list[str] = next(iter(self.node2collection.values()))
            places = [_place(plan.get(node_id)) for node_id in self.collection]
            self.pending[:] = sorted(range(len(places)), key=places.__getitem__)
            for node in [*self.nodes, *self.nodes]:
                self._send_tests(node, 1)
        if not self._has_cases:
            super().schedule()
            return
        for node in self.nodes:
            self.check_schedule(node)

    def check_schedule(self, node: Any, duration: float = 0) -> None:
        if not self._has_cases:
            super().check_schedule(node, duration)
        elif not node.shutting_down:
            self._send_tests(node, max(2 - len(self.node2pending[node]), 0))
            # With nothing left to deal, a worker that holds one item must not wait for another.
            for other in self.nodes if not self.pending else ():
                other.shutdown()


def _place(planned: Planned | None) -> tuple[float, float, str]:
    """A case that was never recorded may be the longest. A case's parts stay together."""
    if planned is None:
        return 0, 0, ""
    subject = planned.subject
    return -subject.device_count, -(planned.seconds or math.inf), subject.case if subject.part else ""
