"""Works out step times from a clock that counts whole seconds."""

from bisect import bisect_right

from pytest_fluxperf.metrics.parsing.launch import Launch

# Once a run has this many steps, an entry spans several, so that a million steps give some 30,000 entries.
_STEPS_WITH_OWN_ENTRY = 5000


class Clock:
    """Writes the `seconds` series of a launch.

    An entry ends with the first step that shows a new second. So it is wrong by at most one step or one second.
    """

    def __init__(self, launch: Launch, step: int, time: int) -> None:
        self._launch, self._origin = launch, step
        self._ends = [(step, time)]
        """The step and time at which the last two entries end. The latest may still be merged with the next."""
        self._first: tuple[int, int] | None = None
        """The step and time at which the first entry ends. That entry is warm-up."""
        self._merged = False
        self.next_step = step + 1
        """The earliest step at which the next entry may end."""
        launch.readings.resolution = 1.0

    def tick(self, step: int, time: int) -> None:
        """Take the time that the clock showed at a step, and end an entry there if the second is new."""
        ends, series = self._ends, self._launch.readings.of("seconds")
        last_step, last_time = ends[-1]
        if time <= last_time or step < self.next_step:
            return
        # A slow step ends anywhere within a second. If quick ones follow, the rest of that second goes with it.
        quick = time - last_time == 1 and step - last_step > 1
        self._merged = quick and not self._merged and len(ends) > 1 and last_time - ends[-2][1] > 1
        if self._merged:
            series.forget_from(last_step)
            self._first = None if ends.pop() == self._first else self._first
            last_step, last_time = ends[-1]
        series.put(step, (time - last_time) / (step - last_step))
        self._ends = [ends[-1], (step, time)]
        self._first = self._first or (step, time)
        self.next_step = step + 1 + (step - self._origin) // _STEPS_WITH_OWN_ENTRY

    def measured(self) -> tuple[float, float]:
        """Return the seconds that a speed would be taken from, and by how many seconds they may be wrong."""
        if self._first is None:
            return 0.0, 0.0
        (first, start), (last, end) = self._first, self._ends[-1]
        if first == last:
            return end - self._ends[0][1], 1.0
        steps = self._launch.readings.steps
        return end - start, min(1.0, (end - start) / (bisect_right(steps, last) - bisect_right(steps, first)))


def seconds_of(clock: str) -> int:
    """Return the seconds of a time that is written as `mm:ss` or `h:mm:ss`."""
    total = 0
    for part in clock.split(":"):
        total = total * 60 + int(part)
    return total
