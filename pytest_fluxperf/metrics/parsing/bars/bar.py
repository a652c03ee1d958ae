"""Turns the frames of one progress bar into steps, losses and step times."""

from collections.abc import Callable, Iterable

from pytest_fluxperf.metrics.parsing.bars import postfix as postfixes
from pytest_fluxperf.metrics.parsing.bars.frames import Frame, is_opening
from pytest_fluxperf.metrics.parsing.bars.timer import BarTimer, rate_of
from pytest_fluxperf.metrics.parsing.clock import seconds_of
from pytest_fluxperf.metrics.parsing.logged_launch import LoggedLaunch

NO_STEP = "the log's last launch opened its bar and reported no step; see the end of the log for why"
OnFirstStep = Callable[[], tuple[LoggedLaunch, int]]
"""A function that returns the launch that a bar belongs to, and the number of steps in the epochs before the bar."""


class Bar:
    """One progress bar, from the frame that opens it to its last frame.

    A step has several frames, and which of them shows its loss depends on the script. Most scripts count a step and
    then show its loss, so the step's first frame may repeat the loss of the step before. A loop over `tqdm(loader)`
    shows the loss first and then counts the step.
    """

    def __init__(self, on_first_step: OnFirstStep, rates: int) -> None:
        self.launch: LoggedLaunch | None = None
        self.start = self.highest = self.offset = 0
        """The count before the first step, the highest count since, and the steps of earlier epochs."""
        self.loss_first: bool | None = None
        """Whether the script shows a step's loss before it counts the step. None until that is known."""
        self.last: Frame = ()
        self._on_first_step, self._rates = on_first_step, rates
        self._timer: BarTimer | None = None
        self._opened = self._looks_for_loss = False
        self._count = self._elapsed = self._postfix = ""
        self._step, self._loss_text = 0, ""
        """The step whose frames are being read, and the postfix that has its loss so far."""
        self._is_stale = self._redraws = self._is_late = False
        """Whether that postfix is still the one of the step before, whether the script draws a step again to show
        its loss, and whether the step came out of order."""
        self._early_losses = self._fresh_frames = 0
        self._early_text = ""
        self._steps: list[int] = []
        self._loss_texts: list[str] = []
        """The postfixes of `_steps`. Both wait here until `flush` parses them together, which is quicker."""

    @property
    def seconds(self) -> int:
        return seconds_of(self._elapsed) if self._elapsed else 0

    def take(self, frames: Iterable[Frame]) -> Frame | None:
        """Read frames until one belongs to a new bar, and return that one."""
        rest = iter(frames)
        while self._timer is None or self.launch is None:
            if (frame := next(rest, None)) is None:
                return None
            self._take_first_frames(frame)
            self._postfix, self.last = frame[5], frame
            if self._rates:
                self._keep_rate(frame[4])
        return self._take_steps(rest, self.launch, self._timer)

    def _take_steps(self, frames: Iterable[Frame], launch: LoggedLaunch, timer: BarTimer) -> Frame | None:
        """Read the frames after the first step. This loop runs millions of times."""
        steps = launch.readings.steps
        for frame in frames:
            _, count, _, elapsed, rate, postfix, _ = frame
            if elapsed == "00:00" and is_opening(frame):
                return frame
            if count == self._count:
                self._fresh_frames += 1
                if self._is_stale and not self.loss_first:
                    self._loss_text, self._is_stale, self._redraws = postfix, False, True
                elif postfix != self._postfix and (not self._loss_text or postfixes.is_non_finite(postfix)):
                    self._loss_text = postfix
            elif (step := int(count)) > self.highest:
                if self.loss_first is None or self._is_late or self._looks_for_loss:
                    self._end_step(step)
                else:
                    self._steps.append(self._step)
                    self._loss_texts.append(self._loss_text)
                self.highest, self._count = step, count
                self._step = step = self.offset + step
                self._loss_text = self._postfix if self.loss_first else postfix
                self._is_stale = postfix == self._postfix
                if self.loss_first and not self._is_stale:
                    self._note_loss(postfix)
                if step > steps[-1]:
                    steps.append(step)
                else:
                    launch.add_step(step)
                if elapsed != self._elapsed:
                    self._elapsed = elapsed
                    if step >= timer.clock.next_step:
                        timer.clock.tick(step, seconds_of(elapsed))
            elif (step <= 1 and self.highest > 3) or seconds_of(elapsed) < self.seconds // 2 - 5:
                return frame
            elif step > self.start:
                # The frame is out of order, as happens when two processes write to one file.
                self._end_step(step)
                self._count, self._step, self._is_late = count, self.offset + step, True
                self._note_loss(postfix)
                self._loss_text = self._postfix if self.loss_first else postfix
                self._is_stale = postfix == self._postfix
            self._postfix, self.last = postfix, frame
            if self._rates:
                self._keep_rate(rate)
        return None

    def pause(self, seconds: float | None = None) -> None:
        """Leave an evaluation out of the step times. `seconds` is how long it took, if the log says that."""
        if self._timer:
            self._timer.pause(self.last, seconds)

    def follow_evaluation(self, frames: Iterable[Frame]) -> None:
        """Estimate how long an evaluation takes from the frames of its own bar."""
        estimates = self._timer.clock.estimates if self._timer else []
        for frame in frames:
            if is_opening(frame):
                estimates.append(0.0)
            elif estimates and (rate := rate_of(frame[4])):
                estimates[-1] = int(frame[2] or frame[1]) / rate

    def flush(self) -> None:
        """Write the steps that have ended to the launch."""
        if self.launch:
            postfixes.record(self.launch, self._steps, self._loss_texts)
            self._steps, self._loss_texts = [], []
            self.launch.add_announced_samples()

    def close(self, cut_short: bool = False) -> None:
        """Write the last step and the step times to the launch."""
        if not (self.launch and self._timer):
            return
        self.flush()
        # Later frames of the last step may show a micro-batch of a step that never ended. So the step keeps its own
        # loss if the run was cut short. Otherwise the last frame has the final loss.
        keeps_own = cut_short or self._is_late or postfixes.is_non_finite(self._loss_text)
        value = self._loss_text if keeps_own else self._postfix
        has_no_loss = self._is_stale and self._redraws and not self.loss_first
        self.launch.put(self._step, {} if has_no_loss else postfixes.values_of(value))
        self._timer.close(self.last, self.highest, self.seconds)
        self._timer = None

    def _take_first_frames(self, frame: Frame) -> None:
        """Read a frame that comes before the first step, or the frame of the first step."""
        _, count, _, elapsed, _, postfix, _ = frame
        step = int(count)
        if is_opening(frame) or step == 0 or (self._opened and step <= self.start):
            # A loss in the very first frame is a placeholder.
            self._early_losses += self._opened and "loss" in postfix.lower()
            self.start, self._opened = step, True
            return
        self.launch, self.offset = self._on_first_step()
        self._timer = BarTimer(self.launch, self.offset, self.start if self._opened else None, frame)
        self.start, self.launch.readings.has_gaps_by_design = self._timer.start, True
        if self.loss_first is None and not (self._early_losses and step == self.start + 1):
            self.loss_first = bool(self._early_losses)
        self.highest, self._count, self._step, self._elapsed = step, count, self.offset + step, elapsed
        self._early_text, self._is_stale = self._postfix, postfix == self._postfix
        self._loss_text = self._postfix if self.loss_first else postfix
        self._fresh_frames = not self._is_stale
        self._note_loss("" if self._is_stale else postfix)
        self._looks_for_loss = not self.launch.has_loss
        self.launch.add_step(self._step)

    def _end_step(self, following: int) -> None:
        """End the current step in the rare cases that need more than storing its postfix."""
        assert self.launch
        assert self._timer
        if self.loss_first is None:
            # With accumulation a loss shows before the first step too, but once less than in each later step.
            self.loss_first = following > self.highest + 1 or self._fresh_frames <= self._early_losses
            self._note_loss("" if self._loss_text == self._early_text else self._loss_text)
            self._loss_text = self._early_text if self.loss_first else self._loss_text
        if self._looks_for_loss and self._loss_text:
            self._looks_for_loss = False
            if len(self.launch.readings.steps) > 2 and "loss" in postfixes.values_of(self._loss_text):
                # A script that resumes may count through the steps that it skips.
                self._timer.restart(self._step, self.seconds)
        if self._is_late:
            self.flush()
            self.launch.put(self._step, postfixes.values_of(self._loss_text))
            self._is_late = False
        else:
            self._steps.append(self._step)
            self._loss_texts.append(self._loss_text)

    def _note_loss(self, postfix: str) -> None:
        """Remember a loss that is not finite, from a frame that may not become the loss of any step."""
        if self.launch and postfixes.is_non_finite(postfix):
            # If the loss turns out to be this step's own, it is noted again for this step, and the earlier step counts.
            self.launch.note_loss(self._step + 1, postfixes.values_of(postfix).get("loss") or 0)

    def _keep_rate(self, printed: str) -> None:
        if self.launch and (rate := rate_of(printed)):
            rates = self.launch.readings.printed_rates
            if len(rates) < self._rates:
                rates.append(rate)
            else:
                self._rates = 0
