"""The readers of the dialects in which a line does not say all about its step."""

import math
import re
from dataclasses import replace

from pytest_fluxperf.metrics.parsing.clock import timestamp_in
from pytest_fluxperf.metrics.parsing.epochs import RestartingSteps
from pytest_fluxperf.metrics.parsing.fields import loose_fields, number, series_of
from pytest_fluxperf.metrics.parsing.figure_names import mentions_evaluation
from pytest_fluxperf.metrics.parsing.logged_launch import ReadOptions
from pytest_fluxperf.metrics.readers._base import Step
from pytest_fluxperf.metrics.readers.dialects.row import Dialect, DialectReader

_OTHER_RANK = re.compile(r"(?i)\brank[ :=]{0,3}0*[1-9]|\[default0*[1-9]")


class MindSporeReader(DialectReader):
    """LossMonitor does not give the length of an epoch, and TimeMonitor prints the time on a later line."""

    def __init__(self, dialect: Dialect, options: ReadOptions) -> None:
        super().__init__(dialect, options)
        self._steps = RestartingSteps()
        self._epoch = self._step = self._first = self._interval = 0
        """The epoch and step of the line before, the first step of that epoch, and the steps between two lines."""
        self._is_timed = False

    def step_on(self, line: str, found: re.Match[str]) -> Step | None:
        if "ms" in found.re.groupindex:
            # A clock of whole seconds cannot be mixed with these times.
            if not self.last or isinstance(self.last.clock, int):
                return None
            self._is_timed = True
            return replace(self.last, values={"seconds": (number(found["ms"]) or 0) / 1000 or None}, clock=None)
        if "batch" in found.re.groupindex:
            step = super().step_on(line, found)
            return step and replace(step, clock=None if self._is_timed else step.clock)
        epoch, printed = int(found["epoch"]), int(found["step"])
        if not self.last or epoch < self._epoch:
            self.warning = f"the log starts in epoch {epoch}, and its steps are counted from there" * (epoch > 1)
        self._note_length(epoch, printed)
        offset = self._steps.offset(epoch, printed, None)
        values = self.values_of(line[found.end() :])
        return Step(offset + printed, values, clock=None if self._is_timed else timestamp_in(line))

    def _note_length(self, epoch: int, step: int) -> None:
        """Tell the counter the length of the epoch that has ended. The interval runs on from one epoch to the next."""
        if epoch == self._epoch + 1 and step != self._first and 0 < step < self._interval:
            self._steps.offset(self._epoch, self._step, self._step + self._interval - step)
        if epoch != self._epoch:
            self._interval, self._first = self._interval if epoch > self._epoch > 0 else step, step
        elif step > self._step:
            self._interval = step - self._step
        self._epoch, self._step = epoch, step


class PaddleNlpReader(DialectReader):
    """The Trainer's rate has three decimals, which is too few for slow steps. The interval's time has more."""

    def step_on(self, line: str, found: re.Match[str]) -> Step | None:
        step = super().step_on(line, found)
        if step is None:
            return None
        values = self.values_of(line[found.start() :])
        runtime, steps = values.pop("interval_runtime", None), step.number - (self.last.number if self.last else 0)
        # The rate shows whether the interval is that since the line before. After a resume it is not.
        if runtime and steps > 0 and math.isclose(runtime / steps, values.get("seconds") or math.inf, rel_tol=0.25):
            values["seconds"] = runtime / steps
        return replace(step, values=values)


class Detectron2Reader(DialectReader):
    """Its `time` is the mean of all steps so far, which would hide a slowdown late in the run."""

    _UNTIMED_STEPS, _ROUNDING, _MOST_ERROR = 3, 0.00005, 0.05

    def __init__(self, dialect: Dialect, options: ReadOptions) -> None:
        super().__init__(dialect, options)
        self._start: int | None = None
        self._timed = (0, 0.0)
        """The steps that the line before had timed, and their mean."""

    def step_on(self, line: str, found: re.Match[str]) -> Step | None:
        if "start" in found.re.groupindex:
            self._start, self._timed = int(found["start"]), (0, 0.0)
            return None
        step = super().step_on(line, found)
        if not step or self._start is None or not (mean := step.values.get("seconds")):
            return step
        (earlier, earlier_mean), count = self._timed, step.number - self._start - self._UNTIMED_STEPS
        self._timed = count, mean
        if 0 < earlier < count:
            seconds = (mean * count - earlier_mean * earlier) / (count - earlier)
            if self._ROUNDING * (count + earlier) / (count - earlier) < self._MOST_ERROR * min(seconds, mean):
                return replace(step, values={**step.values, "seconds": seconds})
        return step


class NemoReader(DialectReader):
    """NeMo's bar shows each count first with the values of the step before. DLLogger gives them with more digits."""

    _DLL = re.compile(r"DLL [\d :.-]{10,30} - (\d{1,15}) (?=.*reduced_train_loss)")

    def __init__(self, dialect: Dialect, options: ReadOptions) -> None:
        super().__init__(dialect, options)
        self._postfix: str | None = None

    def read(self, line: str) -> Step | None:
        precise = self._DLL.search(line)
        step = super().read(line[: precise.start()] if precise else line)
        number_ = int(precise[1]) + 1 if precise else 0
        # Beside a bar, a line that a buffer delivered late would look like a new launch.
        if precise and (self._postfix is None or (self.last and self.last.number == number_)):
            return Step(number_, self.values_of(line[precise.end() :]), total=self.last.total if self.last else None)
        return step

    def step_on(self, line: str, found: re.Match[str]) -> Step | None:
        if "last" in found.re.groupindex:
            return Step(int(found["step"]) + 1, self.values_of(line[found.start() :]), total=int(found["last"]) + 1)
        before, self._postfix = self._postfix, line[found.end() :].partition("]")[0]
        if self._postfix == before or not (step := int(found["step"])):
            return None
        return Step(step, self.values_of(self._postfix), total=int(found["total"]))


class DeepSpeedReader(DialectReader):
    """The engine prints no loss. A step gets the first loss that the script itself prints after the engine's line."""

    is_last_resort = True

    def __init__(self, dialect: Dialect, options: ReadOptions) -> None:
        super().__init__(dialect, options)
        self._has_loss = False
        self._latest: float | None = None
        """The last loss that the script has printed since the engine's line."""

    def read(self, line: str) -> Step | None:
        if any(map(line.__contains__, self.clues)):
            before, self.reads_every_line = self.last, True
            step = super().read(line)
            if step and not (before and before.number == step.number):
                self._has_loss, self._latest = "loss" in step.values, None
            return step
        if self.last is None or (loss := _loss_in(line)) is None:
            return None
        self._latest, is_first = loss, not self._has_loss
        self._has_loss = True
        return Step(self.last.number, {"loss": loss}) if is_first or not math.isfinite(loss) else None

    def finish(self, cut_short: bool) -> Step | None:
        # The run's last loss goes to its last step. How many more losses a stopped run prints is chance.
        if self.last is None or self._latest is None or cut_short:
            return None
        return Step(self.last.number, {"loss": self._latest})


def _loss_in(line: str) -> float | None:
    """Return the training loss of the first rank, or a loss of any rank that is not finite."""
    if "oss" not in line or "%|" in line or "train_runtime" in line or mentions_evaluation(line):
        return None
    loss = series_of(loose_fields(line)).get("loss")
    return None if loss is not None and math.isfinite(loss) and _OTHER_RANK.search(line) else loss
