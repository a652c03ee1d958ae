"""Reads steps with the user's own regular expression."""

import re

from pytest_fluxperf.metrics.parsing.clock import seconds_of
from pytest_fluxperf.metrics.readers import Reader, Step, number

_CLOCK = re.compile(r"((?:\d{1,6}:){1,2}\d\d)(\.\d+)?")
_IN_MS = re.compile(r"\d ?ms\b")


class PatternReader(Reader):
    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(pattern)
        self._last: Step | None = None
        self._previous: tuple[float, int, int | None] | None = None
        """The epoch, step and total of the line before."""
        self._offset = 0

    def read(self, line: str) -> Step | None:
        found = self._pattern.search(line)
        if not found:
            return None
        texts = {name: text for name, text in found.groupdict().items() if text}
        values = {name: number(text) for name, text in texts.items() if name != "elapsed"}
        if (seconds := values.get("seconds")) and _IN_MS.search(texts["seconds"]):
            values["seconds"] = seconds / 1000
        if (ms := values.pop("ms", None)) is not None:
            values.setdefault("seconds", ms / 1000)
        if rate := values.pop("rate", None):
            values.setdefault("seconds", 1 / rate)
        total, rank, world_size = (_whole_number(values.pop(name, None)) for name in ("total", "rank", "world_size"))
        last, epoch = self._last, values.pop("epoch", None)
        if "step" not in self._pattern.groupindex:
            step = last.number + 1 if last else 1
        elif "step" not in values and last:
            # One branch of the pattern matched a further line of the same step.
            step, total = last.number, total or last.total
        elif (printed := _whole_number(values.pop("step", None))) is None:
            return None
        else:
            self._count_epochs(epoch or 0, printed, total)
            step, total = self._offset + printed, total and self._offset + total
        self._last = Step(
            step, values, total=total, clock=_clock_seconds(texts.get("elapsed")), rank=rank, world_size=world_size
        )
        return self._last

    def _count_epochs(self, epoch: float, step: int, total: int | None) -> None:
        """Add the steps of an epoch to the offset when the step numbers start again in the next epoch."""
        if self._previous:
            last_epoch, last_step, length = self._previous
            if epoch > last_epoch and step <= last_step:
                self._offset += max(length or 0, last_step + (step == 0))
            elif epoch < last_epoch:
                self._offset = 0
        self._previous = epoch, step, total


def _whole_number(value: float | None) -> int | None:
    return int(value) if value is not None and value.is_integer() and value >= 0 else None


def _clock_seconds(text: str | None) -> float | None:
    """Return the seconds that a clock shows. They are an int if the clock counts whole seconds."""
    if text is None:
        return None
    if found := _CLOCK.match(text):
        return seconds_of(found[1]) + (float(found[2]) if found[2] else 0)
    value = number(text)
    return value if "." in text else _whole_number(value)
