"""What has been read of a run so far, from its steps file or its log."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

BUILT_IN_SERIES = ("loss", "seconds", "samples", "peak_memory_bytes")
"""The series that fluxperf itself gives a meaning."""


class Series:
    """Values by ascending step, in arrays: a million of them take 16 MB."""

    __slots__ = ("steps", "values")

    def __init__(self, steps: Iterable[int] = (), values: Iterable[float] = ()) -> None:
        self.steps, self.values = array("q", steps), array("d", values)

    def __len__(self) -> int:
        return len(self.steps)

    def put(self, step: int, value: float) -> None:
        """Set the value of a step, and forget the values of later steps."""
        if self.steps and step <= self.steps[-1]:
            self.forget_from(step)
        self.steps.append(step)
        self.values.append(value)

    def forget_from(self, step: int) -> None:
        start = bisect_left(self.steps, step)
        del self.steps[start:], self.values[start:]

    def at(self, step: int) -> float | None:
        index = bisect_left(self.steps, step)
        return self.values[index] if index < len(self.steps) and self.steps[index] == step else None

    def between(self, first: float, last: float) -> "Series":
        """Return the values from step `first` to step `last`, both included."""
        start, stop = bisect_left(self.steps, first), bisect_right(self.steps, last)
        if start == 0 and stop == len(self.steps):
            return self
        return Series(self.steps[start:stop], self.values[start:stop])


@dataclass(frozen=True)
class SelfCheck:
    """A check that the program made itself."""

    passed: bool
    detail: str = ""


@dataclass(frozen=True)
class ItemStatus:
    """The status that a program gives to one item that it tried, with `Probe.verdict`. Only `pass` is a pass."""

    value: str
    failed: bool
    detail: str = ""


@dataclass
class Readings:
    """All that has been read of a run.

    Each series has its own steps, since a log may give the loss at other steps than the time. `seconds` at a step is
    the mean time of the steps since the entry before it. `samples` is for one step over all devices.
    """

    steps: "array[int]" = field(default_factory=lambda: array("q"))
    series: dict[str, Series] = field(default_factory=dict)
    total: int | None = None
    """The number of steps that the log announces."""
    world_size: int | None = None
    device: str | None = None
    uuids: tuple[str, ...] = ()
    """The UUIDs of the GPUs that the program sees."""
    resolution: float = 0.0
    """The tick of the clock that `seconds` was taken from, where it is coarse."""
    printed_rates: list[float] = field(default_factory=list)
    """The first rates as printed, in steps a second, for the estimator `mean-rate`."""
    metrics: dict[str, float] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    checks: dict[str, SelfCheck] = field(default_factory=dict)
    item_statuses: dict[str, ItemStatus] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    """Input that could not be understood, each with its place and fix."""
    rewinds: int = 0
    """Counts the times that steps already read were given up."""
    unreadable_loss: int | None = None
    """The last step whose loss was printed as something that is no number, such as `-`."""
    non_finite_loss: tuple[int, float] | None = None
    """The earliest step whose loss was NaN or infinite, and that loss. No later report or restart erases it."""
    reader: str | None = None
    """The name of the reader that found the steps, or `steps` for the steps file."""
    has_gaps_by_design: bool = False
    """Which steps are shown depends on timing, as in a bar that is redrawn at most ten times a second."""
    counts: Literal["steps", "batches", "epochs", "summary"] = "steps"
    """What the step numbers count. Batches are steps unless the run accumulates gradients."""
    warnings: list[str] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    """The versions that the training process really imported, where the instrument has seen them."""
    weight_reports: list[dict[str, Any]] = field(default_factory=list)
    """What the instrument has reported of the weights, from all ranks."""

    @property
    def last_step(self) -> int | None:
        return self.steps[-1] if self.steps else None

    @property
    def last_loss(self) -> float | None:
        """The last loss that was printed, or None if that was not a number."""
        loss = self.series.get("loss")
        return loss.values[-1] if loss and loss.steps[-1] >= (self.unreadable_loss or 0) else None

    def add(self, step: int, values: Mapping[str, float]) -> None:
        """Add the values of a step.

        A step that comes again adds to its values. An earlier step replaces the steps from there on, as a resumed run
        does.
        """
        if self.steps and step < self.steps[-1]:
            self.forget_from(step)
        if not self.steps or step > self.steps[-1]:
            self.steps.append(step)
        for name, value in values.items():
            self.of(name).put(step, value)
        self.note_loss(step, values.get("loss", 0.0))

    def note_loss(self, step: int, loss: float) -> None:
        """Remember a loss that is not finite, unless one at an earlier step is known."""
        if not math.isfinite(loss) and (self.non_finite_loss is None or step < self.non_finite_loss[0]):
            self.non_finite_loss = step, loss

    def of(self, name: str) -> Series:
        """Return the series of this name, and create it if it is new."""
        if name not in self.series:
            self.series[name] = Series()
        return self.series[name]

    def forget_from(self, step: int) -> None:
        self.rewinds += 1
        del self.steps[bisect_left(self.steps, step) :]
        for series in self.series.values():
            series.forget_from(step)

    def redacted(self, redact: Callable[[str], str]) -> "Readings":
        """Return the readings without secrets in their names and values, which go into results and baselines."""
        statuses = self.item_statuses.items()
        return replace(
            self,
            series={redact(name): series for name, series in self.series.items()},
            metrics={redact(name): value for name, value in self.metrics.items()},
            outputs={redact(name): redact(value) for name, value in self.outputs.items()},
            checks={redact(name): check for name, check in self.checks.items()},
            item_statuses={redact(name): replace(one, value=redact(one.value)) for name, one in statuses},
        )
