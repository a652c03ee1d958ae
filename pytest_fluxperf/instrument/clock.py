"""Times steps, and leaves out evaluation and saving.

A step's time runs from the end of the step before to its own end, so it includes the loading of its data. A pause is
a stretch of evaluation or saving in that time.
"""

from __future__ import annotations

from collections.abc import Hashable
from time import perf_counter

# A block without gradients is part of the training if it also ran in one of this many steps before.
_RECENT_STEPS = 3


class StepClock:
    def __init__(self) -> None:
        self.has_begun = False
        """Whether the step has fetched a training batch or called `backward`."""
        self.step = 1
        """The number of the step that is running."""
        self.own_seconds = 0.0
        """The time that the instrument itself has used since the last split, which is no step time."""
        self._start, self._paused_seconds = perf_counter(), 0.0
        self.is_paused = False
        self._pause_start = self._pause_end = 0.0
        """The start of the pause, and the last moment that is known to belong to it."""
        self._last_seen: dict[Hashable, int] = {}

    def pause(self) -> None:
        """Note that this moment belongs to evaluation or saving. So does all since the last step, if none has begun."""
        self._pause_end = perf_counter()
        if self.is_paused:
            return
        self.is_paused = True
        if self.has_begun:
            self._pause_start = self._pause_end
        else:
            self._pause_start, self._paused_seconds, self.own_seconds = self._start, 0.0, 0.0

    def begin_fetch(self) -> None:
        """Note that a training batch is asked for. What came between an evaluation and this is no step time either."""
        if self.is_paused or (self.step == 1 and not self.has_begun):
            self.pause()
            self.resume()
        self.has_begun = True

    def resume(self) -> None:
        """Note that training goes on. The pause has then ended at its last known moment."""
        self._paused_seconds += self._pause_end - self._pause_start
        self.is_paused = False

    def is_occasional(self, place: Hashable, recent_steps: int = _RECENT_STEPS) -> bool:
        """Note that the code at `place` runs, and return whether it has not run in the last few steps."""
        if self._last_seen.get((place, "occasional")) == self.step:
            return True
        last, self._last_seen[place] = self._last_seen.get(place), self.step
        if last is None or self.step - last > recent_steps:
            self._last_seen[place, "occasional"] = self.step
            return True
        return False

    def split(self) -> tuple[float, float]:
        """Return the seconds since the last split without the pauses, and those of the pauses."""
        if self.is_paused:
            self.resume()
        now, paused = perf_counter(), self._paused_seconds
        seconds = now - self._start - paused - self.own_seconds
        self._start, self._paused_seconds, self.own_seconds, self.has_begun = now, 0.0, 0.0, False
        return seconds if seconds > 0 else 0.0, paused
