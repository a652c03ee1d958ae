"""Sends cases to xdist's workers in an order that keeps the devices busy."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import pytest
from xdist.scheduler import LoadScheduling

from pytest_fluxperf.plugin.exchange import Planned


class PackingScheduler(LoadScheduling):  # type: ignore[misc]
    """A scheduler that sends the cases with the most devices first, and among those the longest first.

    The lease queue decides when each one starts. A worker starts a test only once it has been sent the next one, so
    each worker holds two tests and no more.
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
            places = [_sort_key(plan.get(node_id)) for node_id in self.collection]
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
            # When no test is left to send, a worker that holds one must not wait for a second.
            for other in self.nodes if not self.pending else ():
                other.shutdown()


def _sort_key(planned: Planned | None) -> tuple[float, float, str]:
    """Return the key that sorts a test into its place in the queue.

    A case that was never recorded may be the longest, so it goes first. The parts of a case stay together.
    """
    if planned is None:
        return 0, 0, ""
    subject = planned.subject
    return -subject.device_count, -(planned.seconds or math.inf), subject.case if subject.part else ""
