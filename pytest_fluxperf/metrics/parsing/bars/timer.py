"""Works out the step times of one progress bar."""

from statistics import median

from pytest_fluxperf.metrics.parsing.bars.frames import Frame
from pytest_fluxperf.metrics.parsing.clock import Clock, seconds_of
from pytest_fluxperf.metrics.parsing.fields import number
from pytest_fluxperf.metrics.parsing.logged_launch import MOST_ROUNDING, LoggedLaunch

# If the clock's error is a larger share of the time than the first figure, the closing rate is tried instead.
# Above the second figure, that rate is used even if the bar closed a second after its last step.
_LOW_ERROR = 0.01
_HIGH_ERROR = 0.1
# The steps up to a bar's first frame were skipped, if they would have taken this many times as long as they did.
_SKIPPED = 3


class BarTimer:
    """Works out the step times of one bar, from its clock or from its closing rate."""

    def __init__(self, launch: LoggedLaunch, offset: int, start: int | None, first: Frame) -> None:
        """Start at `first`, the frame of the first step. `start` is the opening count, if the log shows it."""
        self._launch, self._offset, self._opened_at, self._first = launch, offset, start, first
        self._pauses: list[tuple[Frame, float | None]] = []
        """For each evaluation, the frame before it and how long it took, if that is known."""
        step, time = int(first[1]), seconds_of(first[3])
        # A bar that jumps ahead after a long wait has resumed from a checkpoint.
        if start is None or (step > start + 1 and time > 1):
            self.start, self.clock = step - 1, Clock(launch, offset + step, time)
        else:
            self.start, self.clock = start, Clock(launch, offset + start, 0)
            self.clock.tick(offset + step, time)

    def restart(self, step: int, time: int) -> None:
        """Forget the times so far, and measure from this step on."""
        self._launch.forget_times_from(self._offset + 1)
        self.clock, self._opened_at = Clock(self._launch, step, time), None

    def pause(self, frame: Frame, seconds: float | None) -> None:
        """Leave out an evaluation that came after this frame. Its duration may follow in a second call."""
        if self._pauses and self._pauses[-1][0][1] == frame[1] and self._pauses[-1][1] is None:
            self._pauses.pop()
        self._pauses.append((frame, seconds))
        if not self._launch.options.is_first_release:
            self.clock.pause(seconds)

    def close(self, last: Frame, highest: int, reached_at: int) -> None:
        """End the timing. `last` is the last frame, and `reached_at` is when the highest count was first shown."""
        # The bar's clock does not include an evaluation that came after its last frame.
        pauses = [(int(frame[1]), seconds) for frame, seconds in self._pauses if frame is not last]
        if is_first_release := self._launch.options.is_first_release:
            if any(count < highest for count, _ in pauses):
                self._launch.warn_of_new_rule("counts the time of evaluations as training")
            pauses = []
        timed_seconds, rounding = self.clock.measured()
        share = rounding / timed_seconds if timed_seconds else 1.0
        # A bar that was closed later than its last step has also timed a save or a validation.
        at_the_end = sum(seconds or 0 for count, seconds in pauses if count == highest)
        is_prompt = seconds_of(last[3]) - reached_at - at_the_end <= (share > _HIGH_ERROR or at_the_end > 0)
        is_complete = last[1] == last[2] == str(highest)
        # An evaluation of unknown length cannot be taken out of the average. If it is a short one after the last
        # step, the average is still better than a clock that gives no speed at all.
        unknown = {count for count, seconds in pauses if seconds is None}
        is_better = share > (MOST_ROUNDING if unknown else _LOW_ERROR) and unknown <= {highest}
        known_seconds = sum(seconds or 0 for _, seconds in pauses)
        if is_better and is_prompt and is_complete and self._use_average(last, share, known_seconds):
            self._launch.includes_evaluation |= bool(unknown)
        elif is_first_release or not self._offset or timed_seconds > 1:
            # A last epoch of a second or two is not counted here, so that it cannot make the whole run too coarse.
            self._launch.add_timing(timed_seconds, rounding)
        if not is_first_release:
            self._correct_first_entry()

    def _correct_first_entry(self) -> None:
        """Do not spread the first entry's time over steps that a resumed run skipped within the bar's first second."""
        series, first = self._launch.readings.of("seconds"), int(self._first[1])
        skipped = first - self.start - 1
        if self._offset or not skipped or len(series) < 2 or series.steps[0] < first:
            return
        if skipped * median(series.values[1:100]) > _SKIPPED * (seconds_of(self._first[3]) + 1):
            steps = series.steps[0] - self.start
            series.values[0] *= steps / (steps - skipped)

    def _use_average(self, last: Frame, share: float, evaluation_seconds: float) -> bool:
        """Replace the step times by their average if that is more precise, and return whether it was.

        The first and the closing rate are not smoothed: each is a count over the time since the bar opened.
        """
        early, whole = self._time_by_rate(self._first), self._time_by_rate(last)
        if not whole or not early:
            return False
        first, final = int(self._first[1]), int(last[1])
        time, rounding = (whole[0] - early[0], whole[1] + early[1]) if final > first else whole
        time -= evaluation_seconds
        if not rounding < time * share:
            return False
        series = self._launch.readings.of("seconds")
        self._launch.forget_times_from(self._offset + 1)
        if self.start == self._opened_at:
            series.put(self._offset + first, early[0] / (first - self.start))
        if final > first:
            series.put(self._offset + final, time / (final - first))
        self._launch.add_timing(time, rounding)
        return True

    def _time_by_rate(self, frame: Frame) -> tuple[float, float] | None:
        """Return a frame's time as its rate gives it, and the possible error. Return None if the clock disagrees."""
        rate = rate_of(frame[4])
        if not rate or self._opened_at is None:
            return None
        time = (int(frame[1]) - self._opened_at) / rate
        # A rate has two decimals, in the unit in which it is above 1.
        rounding = time * 0.005 / max(rate, 1 / rate)
        return (time, rounding) if -rounding <= time - seconds_of(frame[3]) < 1 + rounding else None


def rate_of(printed: str) -> float | None:
    """Return a printed rate, such as `2.00s/it`, in steps a second."""
    value = number(printed)
    return (value if printed.endswith("/s") else 1 / value) if value else None
