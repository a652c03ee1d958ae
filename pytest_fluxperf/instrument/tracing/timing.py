"""Runs the framework's profiler over some steps, and marks the modules and the phases of a step for it."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .access import Access, Profiler
from .names import Names
from .timeline import MARKER, steps_of
from .typical import table_of

if TYPE_CHECKING:
    from ..hooks import Hook

_FEWEST_STEPS = 3


class Timing:
    def __init__(self, access: Access, names: Names, stem: str) -> None:
        self._names = names
        self._profiler: Profiler = access.start_profiler(stem)
        self._optimizer_marker: Any = None
        self._waits: list[float] = []
        """At the end of each step, how long this thread has waited for a core since it began."""

    def call(self, module: Any, /, *args: Any, **kwargs: Any) -> Hook:
        if name := self._names.known(module):
            with self._profiler.marker(f"{MARKER}module {name}"):
                yield

    def backward(self, *args: Any, **kwargs: Any) -> Hook:
        with self._profiler.marker(f"{MARKER}backward"):
            yield

    def before_update(self, optimizer: Any) -> None:
        self._optimizer_marker = self._profiler.marker(f"{MARKER}optimizer")
        self._optimizer_marker.__enter__()

    def after_update(self, optimizer: Any) -> None:
        if marker := self._optimizer_marker:
            self._optimizer_marker = None
            marker.__exit__(None, None, None)

    def end_step(self) -> None:
        """Mark the end of a step. What comes before the first mark is the profiler's warm-up."""
        self._waits.append(_seconds_without_a_core())
        with self._profiler.marker(f"{MARKER}step"):
            pass

    def stop(self) -> None:
        self._profiler.stop()

    def table(self) -> dict[str, Any] | None:
        """Return the table of the steps that were profiled, or None if they are too few."""
        if len(self._waits) <= _FEWEST_STEPS:
            return None
        steps = steps_of(self._profiler.spans())
        if len(steps) < _FEWEST_STEPS:
            raise RuntimeError("the profiler has not recorded the steps")
        return table_of(steps, (self._waits[-1] - self._waits[0]) / (len(self._waits) - 1))


def _seconds_without_a_core() -> float:
    """Return how long this thread has been ready to run while others had its cores, or 0 if Linux does not say."""
    with suppress(OSError, IndexError, ValueError), open("/proc/thread-self/schedstat") as file:
        return int(file.read().split()[1]) / 1e9
    return 0.0
