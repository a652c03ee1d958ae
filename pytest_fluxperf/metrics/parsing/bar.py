"""From the frames of one bar to its steps."""

from collections.abc import Callable, Iterable

from pytest_fluxperf.metrics.parsing import postfix as postfixes
from pytest_fluxperf.metrics.parsing.clock import Clock, seconds_of
from pytest_fluxperf.metrics.parsing.fields import number
from pytest_fluxperf.metrics.parsing.frames import Frame, is_opening
from pytest_fluxperf.metrics.parsing.track import Track

NO_STEP = "the log's last launch opened its bar and reported no step; see the end of the log for why"
Begin = Callable[[], tuple[Track, int]]
"""Called at a bar's first step. It gives the track, and the steps of the epochs before this bar."""
# A clock that is off by no more than this share needs no help.
_GOOD = 0.01
_POOR = 0.1


class Bar:
    """A step has several frames, and which of them shows its loss depends on the script.

    Most count a step and then show its loss, so the step's first frame may repeat the loss before. A loop over
    `tqdm(loader)` shows the loss and then counts the step: there the loss leads.
    """

    def __init__(self, begin: Begin, rates: int) -> None:
        self.track: Track | None = None
        self.start = self.furthest = self.offset = 0
        """The count before its first step, and the highest since."""
        self.leads: bool | None = None
        self.last: Frame = ()
        self._begin, self._rates = begin, rates
        self._time: BarTime | None = None
        self._opened = self._looks_for_loss = False
        self._count = self._elapsed = self._shown = ""
        self._step, self._value = 0, ""
        """The step whose frames still come, and its postfix so far."""
        self._repeats = self._doubles = self._is_late = False
        self._early_losses = self._fresh_frames = 0
        self._early_value = ""
        self._steps: list[int] = []
        self._values: list[str] = []

    @property
    def seconds(self) -> int:
        return seconds_of(self._elapsed) if self._elapsed else 0

    def take(self, frames: Iterable[Frame]) -> Frame | None:
        """Stops at a frame that belongs to a new bar, and returns it. This loop runs millions of times."""
        for frame in frames:
            _, count, _, elapsed, rate, postfix, _ = frame
            if self.track is None or self._time is None:
                self._before_steps(frame)
            elif elapsed == "00:00" and is_opening(frame):
                return frame
            elif count == self._count:
                self._fresh_frames += 1
                if self._repeats and not self.leads:
                    self._value, self._repeats, self._doubles = postfix, False, True
                elif postfix != self._shown and (not self._value or postfixes.is_non_finite(postfix)):
                    self._value = postfix
            elif (step := int(count)) > self.furthest:
                if self.leads is None or self._is_late or self._looks_for_loss:
                    self._leave_step(step)
                else:
                    self._steps.append(self._step)
                    self._values.append(self._value)
                self.furthest, self._count, self._step = step, count, self.offset + step
                self._value, self._repeats = self._shown if self.leads else postfix, postfix == self._shown
                self.track.reach(self._step)
                if elapsed != self._elapsed:
                    self._elapsed = elapsed
                    if self._step >= self._time.clock.due:
                        self._time.clock.tick(self._step, seconds_of(elapsed))
            elif (step <= 1 and self.furthest > 3) or seconds_of(elapsed) < self.seconds // 2 - 5:
                return frame
            elif step > self.start:
                # Out of order, as when two processes write to one file.
                self._leave_step(step)
                self._count, self._step, self._is_late = count, self.offset + step, True
                self._value, self._repeats = self._shown if self.leads else postfix, postfix == self._shown
            self._shown, self.last = postfix, frame
            if self._rates:
                self._keep_rate(rate)
        return None

    def flush(self) -> None:
        if self.track:
            postfixes.record(self.track, self._steps, self._values)
            self._steps, self._values = [], []
            self.track.settle()

    def close(self, cut_short: bool = False) -> None:
        if not (self.track and self._time):
            return
        self.flush()
        # A frame after the step's own shows a part of the next step. In a run that died, that is the last word.
        value = self._value if cut_short or self._is_late or postfixes.is_non_finite(self._value) else self._shown
        is_stale = self._repeats and self._doubles and not self.leads
        self.track.put(self._step, {} if is_stale else postfixes.values_of(value))
        self._time.close(self.last, self.furthest, self.seconds)
        self._time = None

    def _before_steps(self, frame: Frame) -> None:
        _, count, _, elapsed, _, postfix, _ = frame
        step = int(count)
        if is_opening(frame) or step == 0 or (self._opened and step <= self.start):
            # A loss in the very first frame is a placeholder.
            self._early_losses += self._opened and "loss" in postfix.lower()
            self.start, self._opened = step, True
            return
        self.track, self.offset = self._begin()
        self._time = BarTime(self.track, self.offset, self.start if self._opened else None, frame)
        self.start = self._time.start
        if self.leads is None and not (self._early_losses and step == self.start + 1):
            self.leads = bool(self._early_losses)
        self.furthest, self._count, self._step, self._elapsed = step, count, self.offset + step, elapsed
        self._early_value, self._repeats = self._shown, postfix == self._shown
        self._value = self._shown if self.leads else postfix
        self._fresh_frames = not self._repeats
        self._looks_for_loss = not self.track.has_loss
        self.track.reach(self._step)

    def _leave_step(self, following: int) -> None:
        """What is done for few steps only."""
        assert self.track
        assert self._time
        if self.leads is None:
            # With accumulation a loss shows before the first step too, but once less than in each later step.
            self.leads = following > self.furthest + 1 or self._fresh_frames <= self._early_losses
            self._value = self._early_value if self.leads else self._value
        if self._looks_for_loss and self._value:
            self._looks_for_loss = False
            if len(self.track.readings.steps) > 2 and "loss" in postfixes.values_of(self._value):
                # A script that resumes may count through the steps that it skips.
                self._time.start_over(self._step, self.seconds)
        if self._is_late:
            self.flush()
            self.track.put(self._step, postfixes.values_of(self._value))
            self._is_late = False
        else:
            self._steps.append(self._step)
            self._values.append(self._value)

    def _keep_rate(self, printed: str) -> None:
        if self.track and (rate := rate_of(printed)):
            rates = self.track.readings.printed_rates
            if len(rates) < self._rates:
                rates.append(rate)
            else:
                self._rates = 0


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
