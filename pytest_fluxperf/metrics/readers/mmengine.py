"""Reads MMEngine, and the MMCV runners before it."""

import re

from pytest_fluxperf.metrics.parsing.fields import fields, series_of
from pytest_fluxperf.metrics.readers import Reader, Step, number

_STEP = re.compile(r"(?:Epoch(?:\(train\))? +\[ *(\d{1,9})\]|Iter(?:\(train\))? +)\[ *(\d{1,9})/(\d{1,9})\]")
_EPOCHS = re.compile(r"\bmax_epochs=(\d{1,9})\b")


class MMEngineReader(Reader):
    clues = ("data_time: ", "max_epochs=")
    example = "Epoch(train) [2][ 50/60676]  time: 0.3922  data_time: 0.0178  loss: 1.5132"

    def __init__(self) -> None:
        self._announced: set[int] = set()
        self._epochs: int | None = None
        self._index = self._interval = 0

    def read(self, line: str) -> Step | None:
        found = _STEP.search(line)
        if not found:
            self._announced.update(map(int, _EPOCHS.findall(line) if len(self._announced) < 2 else ()))
            return None
        if self._announced:
            self._epochs = self._announced.pop() if len(self._announced) == 1 else None
            self._announced.clear()
        printed = fields(line[found.end() :])
        seconds, memory = number(printed.pop("time", "")), number(printed.pop("memory", ""))
        values = series_of(printed) | {"seconds": seconds, "peak_memory_bytes": memory and memory * 2**20}
        index, length = int(found[2]), int(found[3])
        if not found[1]:
            return Step(index, values, total=length)
        epoch = int(found[1])
        step = (epoch - 1) * length + index
        if index != self._index or not self._interval:
            self._interval, self._index = index - self._index if index > self._index else index, index
        # The steps at an epoch's end that do not fill an interval get no line.
        is_last = epoch == self._epochs and index + self._interval > length
        return Step(step, values, total=step if is_last else self._epochs and self._epochs * length)


reader = MMEngineReader
