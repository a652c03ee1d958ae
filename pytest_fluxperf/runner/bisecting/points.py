"""Checks out and prepares the points of a bisection, and keeps the few that were used last."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_fluxperf.accelerators import Accelerator
from pytest_fluxperf.atomic import made_folder
from pytest_fluxperf.errors import CaseError, Failure, Fault, FluxperfError
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.runner.comparing.sides import Side, prepare_side
from pytest_fluxperf.runner.variant import Variant

# The good end, and the few points between which a noisy search goes back and forth.
_MOST_OPEN = 4


@dataclass(frozen=True)
class Points:
    """How the points of a bisection are run."""

    open: Callable[[str], AbstractContextManager[Side]]
    """Gives the side of a point, with a checkout or an environment that lasts as long as the block."""
    stages_from: Callable[[str], str] = lambda point: point
    """Gives the point whose `prepare` stages a point uses."""


@dataclass(frozen=True, eq=False)
class OpenPoint:
    side: Side
    variant: Variant
    cleanup: ExitStack


class BrokenPoint(Exception):
    """A point cannot be checked out or prepared, or a run of it that had to be sound was not."""

    def __init__(self, point: str, fault: Fault) -> None:
        self.point, self.fault = point, fault


class OpenPoints:
    def __init__(self, points: Points, accelerator: Accelerator, observer: Observer, logs: Path, cache: Path) -> None:
        """The logs of the stages that fail are kept below `logs`."""
        self._points, self._accelerator, self._observer = points, accelerator, observer
        self._logs, self._cache = logs, cache
        self._open: dict[str, OpenPoint] = {}
        """The one that was used last is at the end."""

    def get(self, point: str) -> OpenPoint:
        """Return a point that is ready to run, or raise BrokenPoint."""
        self._open[point] = found = self._open.pop(point, None) or self._opened(point)
        while len(self._open) > _MOST_OPEN:
            self._open.pop(next(iter(self._open))).cleanup.close()
        return found

    def require(self, point: str) -> None:
        """Raise an error if an end cannot even be checked out. That is no failure which a commit could cause."""
        try:
            self.get(point)
        except BrokenPoint as error:
            if error.fault.failure != "prepare":
                raise FluxperfError(f"{error.fault.headline}\n{error.fault.detail}".strip()) from None

    def close(self) -> None:
        with ExitStack() as stack:
            while self._open:
                stack.enter_context(self._open.popitem()[1].cleanup)

    def _opened(self, point: str) -> OpenPoint:
        lender = None if (other := self._points.stages_from(point)) == point else self.get(other)
        failure: Failure = "undecided"
        with ExitStack() as cleanup:
            try:
                side, failure = cleanup.enter_context(self._points.open(point)), "prepare"
                variant = replace(lender.variant, case=side.case).instrumented() if lender else self._prepared(side)
            except FluxperfError as error:
                raise BrokenPoint(point, Fault.of(error, failure)) from None
            return OpenPoint(side, variant, cleanup.pop_all())

    def _prepared(self, side: Side) -> Variant:
        if side.has_broken_case_file:
            raise CaseError("prepare", "its case file does not load")
        folder = made_folder(self._logs / side.name) if side.case.prepare else self._logs
        return prepare_side(side, self._accelerator, self._cache, folder, self._observer)
