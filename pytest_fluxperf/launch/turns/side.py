"""One side of a round on one node: lets it work for a turn, and keeps all its processes stopped in between."""

import json
import select
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from pytest_fluxperf.launch.executor import Run
from pytest_fluxperf.launch.following import StallDetector
from pytest_fluxperf.launch.supervised import Supervised
from pytest_fluxperf.launch.supervisor import LONGEST_END
from pytest_fluxperf.launch.turns import Schedule, SideOrders

if TYPE_CHECKING:
    from pytest_fluxperf.launch.turns.processes import Processes

_POLL_MILLISECONDS = 500
# Once a trainer has ended, its launcher gets this long to end by itself and to print the cause.
_SECONDS_TO_FAIL = 10.0


class RunningSide:
    """It starts as it is made, and works until the end of its warm-up. That is its first turn."""

    def __init__(self, orders: SideOrders, schedule: Schedule, address: str) -> None:
        self._orders, self._seconds_left = orders, orders.longest_seconds
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(address)
        self._listener.listen(orders.trainers)
        turns = json.dumps(
            {"address": address, "first": schedule.first, "last": schedule.last, "length": schedule.length}
        )
        # The supervisor would count the waiting toward these limits, and the sampler would count both sides' memory.
        self._launch = replace(
            orders.launch,
            variables={**orders.launch.variables, "FLUXPERF_TURNS": turns},
            timeout=None,
            stall_timeout=None,
            sampling=None,
        )
        self._process = Supervised(self._launch)
        self._trainers: dict[int, socket.socket] = {}

    @cached_property
    def processes(self) -> "Processes":
        # This import is slow, so it is left until both sides have started.
        from pytest_fluxperf.launch.turns.processes import Processes

        return Processes(self._process.pid)

    def take_turn(self, other_nodes: list[socket.socket], gives_up: Callable[[], object] = bool) -> bool:
        """Let the side work until all its trainers have ended the turn. Return whether they have.

        `gives_up` is asked now and then while the turn lasts.
        """
        # The message comes first, so that a trainer is woken only once.
        for trainer in self._trainers.values():
            with suppress(OSError):
                trainer.send(b".")
        self.processes.go_on()
        start = time.monotonic()
        if not self._wait_for_trainers(other_nodes, start + self._seconds_left, gives_up):
            return False
        # A data loader that went on while its side waits would get its time for nothing.
        self.processes.stop()
        self._seconds_left -= time.monotonic() - start
        return True

    def stop(self) -> None:
        """Ask the side to end. Its supervisor lets stopped processes go on, so that they can."""
        self._process.stop("window")

    def ending(self) -> Run | None:
        """Wait for the side to end, and return how it did. Return None if it does not end."""
        # A script that handles TERM itself would otherwise go on waiting for its turn.
        self._let_go()
        run = self._process.wait(LONGEST_END)
        self._process.close()
        return run

    def _wait_for_trainers(
        self, other_nodes: list[socket.socket], deadline: float, gives_up: Callable[[], object]
    ) -> bool:
        process, events, arrived, stalls = self._process, select.poll(), set[int](), None
        for descriptor in (self._listener.fileno(), *self._trainers):
            events.register(descriptor, select.POLLIN)
        for node in other_nodes:
            events.register(node, select.POLLRDHUP)
        while len(arrived) < self._orders.trainers:
            ready = [descriptor for descriptor, _ in events.poll(_POLL_MILLISECONDS)]
            for descriptor in ready:
                if descriptor == self._listener.fileno():
                    trainer = self._listener.accept()[0]
                    self._trainers[trainer.fileno()] = trainer
                    events.register(trainer, select.POLLIN)
                elif descriptor in self._trainers and has_spoken(self._trainers[descriptor]):
                    arrived.add(descriptor)
                else:
                    self._let_go()
                    process.wait(_SECONDS_TO_FAIL)
                    return False
            if ready:
                continue
            stalls = stalls or StallDetector(list(self._launch.log.parent.rglob("*")), self._orders.stall_timeout)
            if time.monotonic() > deadline:
                process.stop("timeout")
            elif stalls.has_stalled():
                process.stop("stall")
            if process.wait(0) or gives_up():
                return False
        return True

    def _let_go(self) -> None:
        self._listener.close()
        while self._trainers:
            self._trainers.popitem()[1].close()


def has_spoken(connection: socket.socket) -> bool:
    """Wait for one byte. Return False if the other end has gone."""
    try:
        return bool(connection.recv(1))
    except OSError:
        return False
