"""Reads Megatron-LM and its descendants, such as Megatron-DeepSpeed and MindSpeed."""

import math
import re

from pytest_fluxperf.metrics.parsing.fields import series_of
from pytest_fluxperf.metrics.readers import Reader, Step, number

_STEP = re.compile(r"iteration:? +(\d{1,15}) ?/ *(\d{1,15}) *\|")
_MEMORY = re.compile(r"memory \(MB\) \|.{0,80}?max allocated: (\d{1,12}\.?\d*)")
_TIMES = {"elapsed time per iteration (ms)": 1000, "elapsed time per iteration (s)": 1}
_COUNTERS = ("consumed", "number of", "elapsed time", "global batch size")


class MegatronReader(Reader):
    clues = ("elapsed time per iteration", "max allocated: ")
    example = "iteration 2/ 10 | elapsed time per iteration (ms): 821.2 | lm loss: 1.1E+01 |"

    def __init__(self) -> None:
        self._peak = 0.0
        self._first: float | None = None
        """The step time on the line before, if that line was step 1."""

    def read(self, line: str) -> Step | None:
        if memory := _MEMORY.search(line):
            self._peak = max(self._peak, float(memory[1]) * 2**20)
        found = _STEP.search(line)
        if not found:
            return None
        step, total = int(found[1]), int(found[2])
        cells = [cell.strip().partition(":") for cell in line[found.end() :].split("|")]
        # Other output may follow the last `|` on the same line.
        cells = cells if cells[-1][0] in ("lm loss", "loss", *_TIMES) else cells[:-1]
        printed = {key.strip(): value.strip() for key, _, value in reversed(cells)}
        values = series_of({key: value for key, value in printed.items() if not key.startswith(_COUNTERS)})
        # The loss on a line is the mean of the other iterations since the line before, so it does not show the NaN.
        if number(printed.get("number of nan iterations", "")):
            values["loss"] = math.nan
        values["samples"] = number(printed.get("global batch size", ""))
        seconds = next((time / unit for key, unit in _TIMES.items() if (time := number(printed.get(key, "")))), None)
        # Newer versions do not reset the timer after step 1, so the second time may be a mean that includes it.
        first, self._first = self._first, seconds if step == 1 else None
        is_last = 2 * step - 1 > total
        if not (first and seconds and step > 1 and first / step < seconds < first * 0.9) or is_last:
            values["seconds"] = seconds
        values["peak_memory_bytes"], self._peak = self._peak or None, 0.0
        return Step(step, values, total=total)


reader = MegatronReader
