"""Reads the clocks in a log, and works out step times from one that counts whole seconds."""

import math
import re
from bisect import bisect_right
from datetime import datetime, timezone

from pytest_fluxperf.metrics.parsing.logged_launch import LoggedLaunch

# Once a run has this many steps, an entry spans several, so that a million steps give some 30,000 entries.
_STEPS_WITH_OWN_ENTRY = 5000
# If evaluations follow each other closely, an entry ends after this many, although not at the start of a second.
_MOST_WAITS = 10
_STAMP = re.compile(r"(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)(?:[,.](\d{1,9}))?")


class Clock:
    """Writes the `seconds` series of a launch.

    An entry ends with the first step that shows a new second. So it is wrong by at most one step or one second.
    """

    def __init__(self, launch: LoggedLaunch, step: int, time: int) -> None:
        self._launch, self._origin = launch, step
        self._ends = [(step, time)]
        """The step and time at which the last two entries end. The latest may still be merged with the next."""
        self._first: tuple[int, int] | None = None
        """The step and time at which the first entry ends. That entry is warm-up."""
        self._merged = False
        self.next_step = step + 1
        """The earliest step at which the next entry may end."""
        self._is_quick = True
        """Whether the latest entry took one second, so that a step may take less."""
        self._evaluation: float | None = None
        """The seconds of evaluation in the entry that has not ended yet. None if it has no evaluation."""
        self._is_unknown = self._just_paused = False
        self.estimates: list[float] = []
        """How long the evaluations in that entry took by their own bars, which do not time their start and end."""
        self._waits = 0
        self._excluded_seconds = self._dropped_steps = self._dropped_entries = 0.0
        """What was left out for evaluations, after the first entry."""
        launch.readings.resolution = 1.0

    def pause(self, seconds: float | None) -> None:
        """Leave an evaluation out of the current entry. If its length is not known, leave out the whole entry."""
        # A length that is reported belongs to the evaluation whose start was reported before it.
        self._evaluation, self._is_unknown = (self._evaluation or 0) + (seconds or 0), seconds is None
        self._just_paused = True

    def tick(self, step: int, time: int) -> None:
        """Take the time that the clock showed at a step, and end an entry there if the second is new."""
        ends, series = self._ends, self._launch.readings.of("seconds")
        last_step, last_time = ends[-1]
        if time <= last_time or step < self.next_step:
            return
        if self._evaluation is not None:
            self._tick_after_pause(step, time, math.inf if self._is_unknown else self._evaluation)
            return
        # A slow step ends anywhere within a second. If quick ones follow, the rest of that second goes with it.
        self._is_quick = time - last_time == 1
        quick = self._is_quick and step - last_step > 1
        self._merged = quick and not self._merged and len(ends) > 1 and last_time - ends[-2][1] > 1
        if self._merged:
            series.forget_from(last_step)
            self._first = None if ends.pop() == self._first else self._first
            last_step, last_time = ends[-1]
        series.put(step, (time - last_time) / (step - last_step))
        self._ends = [ends[-1], (step, time)]
        self._first = self._first or (step, time)
        self.next_step = step + 1 + (step - self._origin) // _STEPS_WITH_OWN_ENTRY

    def _tick_after_pause(self, step: int, time: int, evaluation: float) -> None:
        steps, seconds = step - self._ends[-1][0], time - self._ends[-1][1]
        just_paused, self._just_paused = self._just_paused, False
        # An evaluation ends anywhere within a second, so quick steps wait for the start of the next one.
        if ((just_paused and self._is_quick) or -1 < seconds - evaluation <= 0) and self._waits < _MOST_WAITS:
            self._waits += 1
            return
        if seconds > evaluation:
            self._launch.readings.of("seconds").put(step, (seconds - evaluation) / steps)
            self._excluded_seconds += evaluation if self._first else 0
        else:
            estimate = sum(self.estimates)
            self._launch.left_out.append((step, steps, seconds - estimate if estimate < seconds else seconds))
            if self._first:
                self._excluded_seconds += seconds
                self._dropped_steps += steps
                self._dropped_entries += 1
        self._ends, self._first = [(step, time)], self._first or (step, time)
        self._evaluation, self.estimates, self._waits = None, [], 0

    def measured(self) -> tuple[float, float]:
        """Return the seconds that a speed would be taken from, and by how many seconds they may be wrong."""
        if self._first is None:
            return 0.0, 0.0
        (first, start), (last, end) = self._first, self._ends[-1]
        if first == last:
            return end - self._ends[0][1], 1.0
        steps = self._launch.readings.steps
        shown = (bisect_right(steps, last) - bisect_right(steps, first)) * (1 - self._dropped_steps / (last - first))
        seconds = end - start - self._excluded_seconds
        # Each entry that was left out adds an error of its own. Such errors partly cancel each other.
        return seconds, min(1.0, seconds / shown) * math.sqrt(1 + self._dropped_entries) if shown else 1.0


def seconds_of(clock: str) -> int:
    """Return the seconds of a time that is written as `mm:ss` or `h:mm:ss`."""
    total = 0
    for part in clock.split(":"):
        total = total * 60 + int(part)
    return total


def timestamp_in(text: str) -> float | None:
    """Return the last timestamp in the text, in seconds. It is an int if it has no fraction."""
    stamps = _STAMP.findall(text)
    if not stamps:
        return None
    day, time, fraction = stamps[-1]
    try:
        whole = int(datetime.fromisoformat(f"{day} {time}").replace(tzinfo=timezone.utc).timestamp())
    except ValueError:
        return None
    return whole + float(f"0.{fraction}") if fraction else whole
