"""The readers of the bars that Keras and ultralytics draw for each epoch. Their losses are means over the epoch."""

import math
import re

from pytest_fluxperf.metrics.parsing.bars.timer import rate_of
from pytest_fluxperf.metrics.parsing.epochs import Epochs
from pytest_fluxperf.metrics.parsing.fields import number, total_of
from pytest_fluxperf.metrics.parsing.groups import clock_seconds
from pytest_fluxperf.metrics.parsing.logged_launch import MOST_ROUNDING, ReadOptions
from pytest_fluxperf.metrics.readers._base import Step
from pytest_fluxperf.metrics.readers.dialects.row import Dialect, DialectReader, Values

_UNITS = {"s": 1, "ms": 1e-3, "us": 1e-6}
_EPOCH_TIME = re.compile(r"(?<![\w:])(\d{1,9})s\b(?!/)")
_STEP_TIME = re.compile(r"\b(\d{1,9})(s|ms|us)/step")
_COUNTS_SAMPLES = "this Keras counts samples and not steps; give `fit` a data set or `steps_per_epoch`"
_OVERWRITTEN = "the frames of Keras's bar have overwritten each other; read the run's own output, or use verbose=2"
_NO_HEADINGS = "it has the bars of several epochs, but no lines such as `Epoch 2/10`; keep those in the log"
# A bar whose first counts are all multiples of a number this large counts samples.
_SMALLEST_BATCH, _FRAMES_TO_DECIDE = 8, 6
_QUICKEST_MICROSECONDS = 200
# A clock of whole seconds times at least this long a stretch of steps.
_SHORTEST_INTERVAL = 10


class KerasReader(DialectReader):
    has_gaps_by_design = True

    def __init__(self, dialect: Dialect, options: ReadOptions) -> None:
        super().__init__(dialect, options)
        self._epoch: tuple[int, int] | None = None
        """The epoch that has begun and not ended, and the number of epochs. A bar outside an epoch is an evaluation."""
        self._counts: list[int] = []
        self._length = self._count = 0
        self._has_epochs = self._counts_samples = False
        self.reads_every_line = options.is_named

    def read(self, line: str) -> Step | None:
        # Lightning's frames have a clue too, and there may be millions of them.
        is_possible = "%|" not in line and ("- loss: " in line or "Epoch " in line or "Train on " in line)
        return super().read(line) if is_possible else None

    def step_on(self, line: str, found: re.Match[str]) -> Step | None:
        if "samples" in found.re.groupindex:
            self._counts_samples = True
            return None
        if "epoch" in found.re.groupindex:
            self._begin(int(found["epoch"]), int(found["epochs"]), rest=line[found.end() :])
            return None
        count, length, rest = int(found["batch"]), int(found["length"]), line[found.end() :]
        # With one epoch, `fit` prints no heading, and its bar looks like that of `evaluate`.
        if not (self._has_epochs or self._epoch) and (self.options.is_named or " val_loss: " in rest):
            self._begin(1, 1)
        elif not self._epoch and " val_loss: " in rest and self.last and self.last.total == length:
            self.refusal = _NO_HEADINGS
        if not self._epoch or not 0 < count <= length or length != (self._length or length):
            return None
        self._check(count, rest)
        self._length, self._count = length, count
        step, total = self.epochs.step_and_total(self._epoch[0], count, length, self._epoch[1])
        values = self.values_of(rest)
        # Keras 3 draws the full bar once before the evaluation. Only the line that ends the epoch has its time.
        if count == length and "ETA" not in rest and (" val_" in rest or not re.search(r"\b0s \d", rest)):
            values["seconds"], self._epoch = self._seconds(rest, length), None
        elif count == length and "ETA" not in rest:
            values["seconds"] = self._seconds(rest, length)
        return Step(step, values, total=total)

    def _begin(self, epoch: int, epochs: int, rest: str = "") -> None:
        if epoch == 1:
            self.refusal, self._counts = "", []
        if self._counts_samples or "==" in rest:
            self.refusal = _COUNTS_SAMPLES if self._counts_samples else _OVERWRITTEN
        self._epoch, self._length, self._count = (epoch, epochs), 0, 0
        self._has_epochs, self._counts_samples, self.reads_every_line = True, False, True

    def _check(self, count: int, rest: str) -> None:
        if count < self._count < self._length:
            self.refusal = _OVERWRITTEN
        if len(self._counts) < _FRAMES_TO_DECIDE and count != self._length and ("ETA" in rest):
            self._counts.append(count)
        is_in_batches = len(self._counts) == _FRAMES_TO_DECIDE and math.gcd(*self._counts) >= _SMALLEST_BATCH
        # Keras 2.2 and older call a sample a step. They also shorten `accuracy`, and no real step is that quick.
        quick = re.search(r"\b(\d{1,3})us/step", rest)
        is_a_sample = "s/sample" in rest or (quick and (int(quick[1]) < _QUICKEST_MICROSECONDS or " - acc: " in rest))
        if is_a_sample or (is_in_batches and self._counts[0] == math.gcd(*self._counts)):
            self.refusal = _COUNTS_SAMPLES

    def _seconds(self, rest: str, length: int) -> float | None:
        """Return the more precise of the epoch's time and the step's. Both are rounded to whole units."""
        whole, each = _EPOCH_TIME.search(rest), _STEP_TIME.search(rest)
        times = [(int(whole[1]), 1 / length)] if whole else []
        times += [(int(each[1]), _UNITS[each[2]])] if each else []
        count, unit = max(times, default=(0, 0))
        if count * MOST_ROUNDING < 0.5:
            return None
        if count < 25:
            self.warning = "Keras rounds its times by more than 2%; for a closer figure, train for longer epochs"
        return count * unit * self.batches_per_step


class UltralyticsReader(DialectReader):
    """The bar's label has the epoch, the memory, the parts of the loss, the number of objects and the image size."""

    has_gaps_by_design = True

    def __init__(self, dialect: Dialect, options: ReadOptions) -> None:
        super().__init__(dialect, options)
        self._first_epoch = 1
        self._epoch = self._count = 0
        self._timed = self._shown = (0, 0.0)
        """The count and the time up to which this epoch has been timed, and those of its latest new second."""

    def step_on(self, line: str, found: re.Match[str]) -> Step | None:
        if "epoch" not in found.re.groupindex or found["epoch"] == "0":
            # YOLOv5 counts from 0, and shows the last epoch's number in place of the count.
            if self._first_epoch:
                self._first_epoch, self.epochs = 0, Epochs(0, self.batches_per_step)
            if "epoch" not in found.re.groupindex:
                return None
        epoch, count, length = int(found["epoch"]), int(found["batch"]), int(found["length"])
        if epoch != self._epoch or count < self._count:
            self._epoch, self._count, self._timed, self._shown = epoch, 0, (0, 0.0), (0, 0.0)
        loss = _loss(found["values"].split()[:-2])
        # The label changes before the count does, so a later frame of one count has the loss of the next batch.
        is_new, self._count = count > self._count, count
        values: Values = {"loss": loss} if is_new else {}
        if not (is_new or math.isfinite(loss or 0)):
            count, values = min(count + 1, length), {"loss": loss}
        if not (0 < count <= length and (values or count == length)):
            return None
        values["peak_memory_bytes"] = (number(found["memory"]) or 0) * 1e9 or None
        values["seconds"] = self._seconds(line[found.end() :], count, length)
        epochs = int(found["epochs"]) + 1 - self._first_epoch
        step, total = self.epochs.step_and_total(epoch, count, length, epochs)
        return Step(step, values, total=total)

    def _seconds(self, rest: str, count: int, length: int) -> float | None:
        """Return the mean time of the steps since the last that had one, where the clock allows that."""
        clock = re.search(r"(?<![\w.])((?:\d{1,5}:){1,2}\d\d|\d{1,2}\.\ds)(?![\w/])", rest)
        time = clock_seconds(clock[1]) if clock else None
        if time is None or count <= self._timed[0]:
            return None
        (start, started), is_new_second = self._timed, time > self._shown[1]
        self._shown = count, time
        if count < length:
            if not (is_new_second and time - started >= _SHORTEST_INTERVAL):
                return None
            self._timed = count, time
        elif isinstance(time, int):
            # The closing frame's rate is that of the whole epoch.
            printed = re.search(r"[\d.]{1,12}(?:it/s|s/it)", rest)
            whole = length / ((printed and rate_of(printed[0])) or math.inf)
            if time <= whole < time + 1:
                time = whole
            elif time * MOST_ROUNDING < 1:
                return None
        return (time - started) / (count - start) * self.batches_per_step if time > started else None


def _loss(parts: list[str]) -> float | None:
    """Return the sum of the parts. Older versions print that sum after them."""
    whole, others = total_of(parts), total_of(parts[:-1])
    return whole / 2 if len(parts) > 3 and whole and others and math.isclose(whole, 2 * others, rel_tol=1e-3) else whole
