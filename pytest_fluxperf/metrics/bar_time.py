"""The times of a bar's steps: from its clock, or in a short run from its closing average."""

from pytest_fluxperf.metrics.clock import Clock, seconds_of
from pytest_fluxperf.metrics.fields import number
from pytest_fluxperf.metrics.frames import Frame
from pytest_fluxperf.metrics.track import Track

# A clock that is off by no more than this share needs no help.
_GOOD = 0.01
_POOR = 0.1


class BarTime:
    def __init__(self, track: Track, offset: int, start: int | None, first: Frame) -> None:
        """`start` is the count that the bar opened with, if the log shows that. `first` is its first step."""
        self._track, self._offset, self._opened_at, self._first = track, offset, start, first
        step, time = int(first[1]), seconds_of(first[3])
        # A bar that leaps after a long wait has resumed from a checkpoint.
        if start is None or (step > start + 1 and time > 1):
            self.start, self.clock = step - 1, Clock(track, offset + step, time)
        else:
            self.start, self.clock = start, Clock(track, offset + start, 0)
            self.clock.tick(offset + step, time)

    def start_over(self, step: int, time: int) -> None:
        self._track.readings.of("seconds").forget_from(self._offset + 1)
        self.clock, self._opened_at = Clock(self._track, step, time), None

    def close(self, last: Frame, furthest: int, reached_at: int) -> None:
        timed, rounding = self.clock.measured()
        share = rounding / timed if timed else 1.0
        # A bar that was closed later than its last step has also timed a save or a validation.
        prompt = seconds_of(last[3]) - reached_at <= (share > _POOR)
        if not (share > _GOOD and prompt and last[1] == last[2] == str(furthest) and self._use_average(last, share)):
            self.clock.close()

    def _use_average(self, last: Frame, share: float) -> bool:
        """The first and the closing rate are not smoothed: each is a count over the time since the bar opened."""
        early, whole = self._exact(self._first), self._exact(last)
        if not whole or not early:
            return False
        first, final = int(self._first[1]), int(last[1])
        time, rounding = (whole[0] - early[0], whole[1] + early[1]) if final > first else whole
        if not rounding < time * share:
            return False
        series = self._track.readings.of("seconds")
        series.forget_from(self._offset + 1)
        if self.start == self._opened_at:
            series.put(self._offset + first, early[0] / (first - self.start))
        if final > first:
            series.put(self._offset + final, time / (final - first))
        self._track.timed += time
        self._track.rounding += rounding
        return True

    def _exact(self, frame: Frame) -> tuple[float, float] | None:
        """The time of a frame by its rate, and by how much that may be off. None if the clock says otherwise."""
        rate = rate_of(frame[4])
        if not rate or self._opened_at is None:
            return None
        time = (int(frame[1]) - self._opened_at) / rate
        # A rate has two decimals, in the unit in which it is above 1.
        rounding = time * 0.005 / max(rate, 1 / rate)
        return (time, rounding) if -rounding <= time - seconds_of(frame[3]) < 1 + rounding else None


def rate_of(printed: str) -> float | None:
    """In steps a second."""
    value = number(printed)
    return (value if printed.endswith("/s") else 1 / value) if value else None
