"""Reads steps with the user's own regular expressions."""

import re
from collections.abc import Sequence

from pytest_fluxperf.metrics.parsing.groups import RestartingSteps, clock_seconds, values_in, whole_number
from pytest_fluxperf.metrics.readers import Reader, Step


class PatternReader(Reader):
    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._counts_lines = not any("step" in pattern.groupindex for pattern in self._patterns)
        self._last: Step | None = None
        self._steps = RestartingSteps()

    def read(self, line: str) -> Step | None:
        matches = [found for pattern in self._patterns if (found := pattern.search(line))]
        if not matches:
            return None
        texts = {name: text for found in reversed(matches) for name, text in found.groupdict().items() if text}
        values = values_in(texts)
        total, rank, world_size = (whole_number(values.pop(name, None)) for name in ("total", "rank", "world_size"))
        last, epoch = self._last, values.pop("epoch", None)
        if self._counts_lines and matches[0].re is self._patterns[0]:
            step = last.number + 1 if last else 1
        elif "step" not in values and last:
            # This is a further line of the same step.
            step, total = last.number, total or last.total
        elif (printed := whole_number(values.pop("step", None))) is None:
            return None
        else:
            offset = self._steps.offset(epoch or 0, printed, total)
            step, total = offset + printed, total and offset + total
        self._last = Step(
            step, values, total=total, clock=clock_seconds(texts.get("elapsed")), rank=rank, world_size=world_size
        )
        return self._last
