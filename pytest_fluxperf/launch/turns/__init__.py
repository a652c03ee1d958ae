"""Runs two variants on one lease in turns. Both stay loaded, and only one of them works at any time.

To the executor a round is one ordinary run, so it works wherever a run does. Its command is `program`, once on each
node. That starts the two sides under supervisors of their own, and gives them their turns.
"""

import base64
import os
import pickle
import sys
from dataclasses import dataclass
from pathlib import Path

from pytest_fluxperf.devices.ports import Ports
from pytest_fluxperf.launch.executor import Launch, Run

ORDERS = "FLUXPERF_TURN_ORDERS"


@dataclass(frozen=True)
class Schedule:
    """Which steps make up the turns. The steps before `first` are the warm-up, which is one turn."""

    first: int
    turns: int
    length: int
    left_out: int
    """How many steps at the start of each turn are not timed."""

    @property
    def last(self) -> int:
        return self.first + self.turns * self.length - 1

    @property
    def timed_steps(self) -> list[int]:
        return [step for step in range(self.first, self.last + 1) if (step - self.first) % self.length >= self.left_out]


@dataclass(frozen=True)
class SideOrders:
    """One side on one node."""

    launch: Launch
    trainers: int
    """How many of its processes on this node train."""
    longest_seconds: float
    """How long all its turns together may take."""
    stall_timeout: float | None


@dataclass(frozen=True)
class Orders:
    """What the program on one node is to do. The first side has the first timed turn."""

    sides: tuple[SideOrders, SideOrders]
    schedule: Schedule
    ports: Ports
    rank: int
    addresses: tuple[str, ...]
    """The address of each node."""

    def launch(self, log: Path) -> Launch:
        """Return the launch of the program. The orders may hold secrets, so they go in a variable and in no file."""
        variables = {ORDERS: base64.b64encode(pickle.dumps(self)).decode()}
        # The sides inherit the program's variables, so it cannot be given a PYTHONPATH of its own.
        start = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__}.program import main; main()"
        folders = (*map(os.path.abspath, sys.path), str(Path(__file__).parents[3]))
        return Launch((sys.executable, "-I", "-S", "-c", start, *folders), variables, log.parent, log)


@dataclass(frozen=True)
class Outcome:
    """How a round ended on one node. The program prints it as its last line."""

    runs: tuple[Run | None, Run | None]
    """How each side ended, if it has."""
    failed: int | None = None
    """The side that did not get to the end of its turn."""
    clash: str | None = None
    """What both sides need for themselves, such as a port, if that has ended the round."""
