"""Reads steps with the user's own regular expressions."""

import re
from collections.abc import Sequence

from pytest_fluxperf.metrics.parsing.epochs import RestartingSteps
from pytest_fluxperf.metrics.parsing.groups import clock_seconds, values_in, whole_number
from pytest_fluxperf.metrics.parsing.logged_launch import ReadOptions
from pytest_fluxperf.metrics.readers import Reader, Step
from pytest_fluxperf.metrics.sources.line_follower import LineFollower

_EPOCH = re.compile(r"(?<![a-z])epoch\W{0,4}(\d{1,9})(?![\d.]\d)", re.IGNORECASE)
_ADD_THE_EPOCH = (
    r"if the step starts again in each epoch, add a group (?P<epoch>\d+), on its line or in another pattern"
)


class PatternFollower(LineFollower):
    def __init__(self, patterns: Sequence[str], options: ReadOptions) -> None:
        self._own = _PatternReader(patterns, finds_epochs=not options.is_first_release)
        super().__init__(self._own, options)

    def finish(self, cut_short: bool) -> None:
        """Say so if the steps went back for no reason that the log shows, since only the last launch counts."""
        super().finish(cut_short)
        restarts, launch = self.steps.restarts, self.launch
        if not (launch and restarts) or self._own.has_epochs:
            return
        if restarts == 1 or self.options.is_first_release:
            launch.warn(f"the pattern's step starts again, and only the steps after that count; {_ADD_THE_EPOCH}")
        else:
            problem = f"the pattern's step starts again {restarts} times, with no crash before it; {_ADD_THE_EPOCH}"
            launch.readings.problems.append(problem)


class _PatternReader(Reader):
    def __init__(self, patterns: Sequence[str], finds_epochs: bool) -> None:
        """`finds_epochs` allows taking the epoch from words such as `Epoch 3`, if no pattern has a group for it."""
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._counts_lines = not any("step" in pattern.groupindex for pattern in self._patterns)
        self.has_epochs = any("epoch" in pattern.groupindex for pattern in self._patterns)
        self._finds_epochs = finds_epochs and not (self.has_epochs or self._counts_lines)
        self._last: Step | None = None
        self._steps, self._epoch = RestartingSteps(), 0.0
        self._named_epoch = 0
        self._first = self._printed = -1
        """The first and the last step of this epoch, as they are printed."""

    def read(self, line: str) -> Step | None:
        if self._finds_epochs and (word := _EPOCH.search(line)):
            self._named_epoch = int(word[1])
        matches = [found for pattern in self._patterns if (found := pattern.search(line))]
        if not matches:
            return None
        texts = {name: text for found in reversed(matches) for name, text in found.groupdict().items() if text}
        values = values_in(texts)
        total, rank, world_size = (whole_number(values.pop(name, None)) for name in ("total", "rank", "world_size"))
        if (epoch := values.pop("epoch", None)) is not None:
            self._epoch = epoch
        last = self._last
        if self._counts_lines and matches[0].re is self._patterns[0]:
            step = last.number + 1 if last else 1
        elif "step" not in values and last:
            # This is a further line of the same step.
            step, total = last.number, total or last.total
        elif (printed := whole_number(values.pop("step", None))) is None:
            return None
        else:
            self._follow_epochs(printed)
            offset = self._steps.offset(self._epoch, printed, total)
            step, total = offset + printed, total and offset + total
        self._last = Step(
            step, values, total=total, clock=clock_seconds(texts.get("elapsed")), rank=rank, world_size=world_size
        )
        return self._last

    def _follow_epochs(self, step: int) -> None:
        """Take the epoch that the log named last, if the steps start again. Other lines may name any epoch."""
        if self._finds_epochs and (self._first < 0 or (step <= self._first and step <= self._printed)):
            self._epoch, self._first = self._named_epoch, step
        self._printed = step
