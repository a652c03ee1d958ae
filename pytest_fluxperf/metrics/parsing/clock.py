"""Step times from a clock that counts whole seconds."""

from bisect import bisect_right

from pytest_fluxperf.metrics.parsing.track import Track

# Once a run has this many steps, an entry spans several, so that a million steps give some 30,000 entries.
_FINEST = 5000


class Clock:
    """An entry ends with the first step that shows a new second, so it is off by one step at most, or by one tick."""

    def __init__(self, track: Track, step: int, time: int) -> None:
        self._track, self._origin = track, step
        self._marks = [(step, time)]
        """The last two, since the latest entry may yet be merged with the next."""
        self._first: tuple[int, int] | None = None
        """Where the first entry ends, which is warm-up."""
        self._merged = False
        self.due = step + 1
        track.readings.resolution = 1.0

    def tick(self, step: int, time: int) -> None:
        marks, series = self._marks, self._track.readings.of("seconds")
        last_step, last_time = marks[-1]
        if time <= last_time or step < self.due:
            return
        # A slow step ends anywhere within a second. If quick ones follow, the rest of that second goes with it.
        quick = time - last_time == 1 and step - last_step > 1
        self._merged = quick and not self._merged and len(marks) > 1 and last_time - marks[-2][1] > 1
        if self._merged:
            series.forget_from(last_step)
            self._first = None if marks.pop() == self._first else self._first
            last_step, last_time = marks[-1]
        series.put(step, (time - last_time) / (step - last_step))
        self._marks = [marks[-1], (step, time)]
        self._first = self._first or (step, time)
        self.due = step + 1 + (step - self._origin) // _FINEST

    def measured(self) -> tuple[float, float]:
        """The seconds that a speed would be taken from, and by how many they may be off."""
        if self._first is None:
            return 0.0, 0.0
        (first, start), (last, end) = self._first, self._marks[-1]
        if first == last:
            return end - self._marks[0][1], 1.0
        steps = self._track.readings.steps
        return end - start, min(1.0, (end - start) / (bisect_right(steps, last) - bisect_right(steps, first)))

    def close(self) -> None:
        timed, rounding = self.measured()
        self._track.timed += timed
        self._track.rounding += rounding


def seconds_of(clock: str) -> int:
    """Of `mm:ss` or `h:mm:ss`."""
    total = 0
    for part in clock.split(":"):
        total = total * 60 + int(part)
    return total
