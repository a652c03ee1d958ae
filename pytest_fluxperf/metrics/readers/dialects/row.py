"""Reads the lines of a dialect that is described by a row of the table."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pytest_fluxperf.metrics.parsing.clock import timestamp_in
from pytest_fluxperf.metrics.parsing.epochs import Epochs
from pytest_fluxperf.metrics.parsing.fields import loose_fields, series_of
from pytest_fluxperf.metrics.parsing.figure_names import names_evaluation
from pytest_fluxperf.metrics.parsing.groups import values_in
from pytest_fluxperf.metrics.parsing.logged_launch import ReadOptions
from pytest_fluxperf.metrics.readers._base import Step
from pytest_fluxperf.metrics.readers._built_in import BuiltInReader

Values = dict[str, float | None]
_EVALUATION_HEADING = re.compile(r"(?<![a-z])(?:e?val|valid|test)[a-z]*\W{0,3}$", re.IGNORECASE)
_BYTES = {"bytes": 1, "megabytes": 2**20, "gigabytes": 2**30}
_MEANINGS = ("seconds", "ms", "rate", "samples", *_BYTES)


@dataclass(frozen=True)
class Dialect:
    example: str
    clues: Sequence[str]
    """Each line that is read contains one of these texts. The quickest have a letter that a plain bar lacks."""
    lines: Sequence[str]
    """The patterns of its lines. A step has the groups `step` and `total`, or `epoch`, `epochs`, `batch` and `length`.
    Its `key: value` fields follow the match. A line with `total` alone announces the run's last step."""
    keys: Mapping[str, str] = field(default_factory=dict)
    """For a printed key in lower case, what it gives: `seconds`, `ms`, `rate`, `samples`, the peak memory in `bytes`,
    `megabytes` or `gigabytes`, the name of a series, or nothing. Other keys become series under their own names."""
    counts_from: int | None = 1
    """The number of the first step or batch, or None if scripts differ in that."""
    first_epoch: int | None = 1
    counts_batches: bool = False
    """Whether it prints micro-batches, of which `grad_accum` make a step."""
    times_run_on: bool = False
    """Whether its step times include an evaluation that came before the step."""
    seconds: Callable[[Values], float | None] | None = None
    """Works out the step time from the other values, where no key gives it well."""
    reader: "type[DialectReader] | None" = None
    """A subclass for a dialect that needs more than this row."""

    @cached_property
    def patterns(self) -> list[re.Pattern[str]]:
        return [re.compile(line, re.ASCII) for line in self.lines]

    def new_reader(self, options: ReadOptions) -> "DialectReader":
        return (self.reader or DialectReader)(self, options)


class DialectReader(BuiltInReader):
    def __init__(self, dialect: Dialect, options: ReadOptions) -> None:
        self.dialect, self.options = dialect, options
        self.clues, self.example, self.times_run_on = dialect.clues, dialect.example, dialect.times_run_on
        self.batches_per_step = options.grad_accum if dialect.counts_batches else 1
        self.shows_batches = dialect.counts_batches and options.grad_accum == 1
        self.epochs = Epochs(dialect.first_epoch, self.batches_per_step)
        self.total: int | None = None
        self.last: Step | None = None
        self._counts_from = dialect.counts_from

    def read(self, line: str) -> Step | None:
        for pattern in self.dialect.patterns:
            if found := pattern.search(line):
                step = self.step_on(line, found)
                self.last = step or self.last
                return step
        return None

    def step_on(self, line: str, found: re.Match[str]) -> Step | None:
        """Return the step on a line that one of the dialect's patterns has matched."""
        if "resumed" in found.re.groupindex:
            self.epochs = self.epochs if self.last else Epochs(0, self.batches_per_step)
            return None
        groups = {name: int(text.replace(",", "")) for name, text in found.groupdict().items() if text}
        if "step" not in groups and "batch" not in groups:
            self.total = groups.get("total")
            return None
        if "batch" in groups and _EVALUATION_HEADING.search(line, max(found.start() - 16, 0), found.start()):
            return None
        values = self.values_of(line[found.end() :])
        if seconds := values.get("seconds"):
            values["seconds"] = seconds * self.batches_per_step
        step, total = self._position(groups, values)
        return Step(step, values, total=total, clock=None if "seconds" in values else timestamp_in(line))

    def values_of(self, text: str) -> Values:
        keys = self.dialect.keys
        printed = {keys.get(key, key): value for key, value in loose_fields(text).items() if not names_evaluation(key)}
        values = values_in({name: printed.pop(name) for name in _MEANINGS if name in printed})
        for unit, size in _BYTES.items():
            if memory := values.pop(unit, None):
                values["peak_memory_bytes"] = memory * size
        # A key that was mapped to nothing is dropped here.
        values = series_of(printed) | values
        if self.dialect.seconds and (seconds := self.dialect.seconds(values)):
            values["seconds"] = seconds
        return values

    def _position(self, groups: Mapping[str, int], values: Values) -> tuple[int, int | None]:
        index = groups.get("step", groups.get("batch", 0))
        if self._counts_from is None or (index == 0 and self.dialect.counts_from is None):
            # Scripts print every tenth batch or so, as 0, 10, 20 or as 1, 11, 21.
            self._counts_from = int(index % 5 == 1 or index == groups.get("length"))
        count = index + 1 - self._counts_from
        if "batch" not in groups:
            return count, groups.get("total", self.total)
        length, epoch = max(groups["length"], 1), groups.get("epoch", self.dialect.first_epoch or 0)
        step, total = self.epochs.step_and_total(epoch, min(count, length), length, groups.get("epochs"))
        earlier = self.last and self.last.values.get("seconds")
        if count == 1 and self.last and earlier and (gap := step - self.last.number) > 1 and values.get("seconds"):
            # An epoch's first batch waits for the data loader, so its time does not stand for the steps before it.
            values["seconds"] = ((values["seconds"] or 0) + earlier * (gap - 1)) / gap
        return step, step if self.epochs.is_last_line(step, total) else total
