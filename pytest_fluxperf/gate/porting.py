"""The porting rule: does a training on one platform have the losses that it had on another?

`fluxperf diff` and a case's `reference` both judge by it. It is pure.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from pytest_fluxperf.gate.baselines.model import Figures
from pytest_fluxperf.gate.verdict import Check
from pytest_fluxperf.metrics.readings import Series
from pytest_fluxperf.wording import number

# A loss that is exactly at its limit passes, whichever way the division is rounded.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Losses:
    series: Series
    weights: Mapping[int, int] = field(default_factory=dict)
    """How many steps a value stands for, where a baseline has kept only some steps of a long run."""

    @classmethod
    def recorded(cls, figures: Figures) -> "Losses":
        """Return the losses of single steps that a baseline holds. Its means would let errors cancel each other."""
        points = figures.curves["loss"].points if "loss" in figures.curves else ()
        values = dict([*filter(None, [figures.first_loss]), *(point[:2] for point in points)])
        return cls(Series(values.keys(), values.values()), {point[0]: point[3] for point in points if len(point) == 4})


class Point(NamedTuple):
    step: int
    reference: float
    measured: float
    scale: float
    """What the error is a share of."""
    weight: int

    @property
    def error(self) -> float:
        error = abs(self.measured - self.reference) / self.scale
        return error if math.isfinite(error) else math.inf


@dataclass(frozen=True)
class LossComparison:
    """The losses of a run beside those of its reference, at the steps that both have. Steps are the reference's."""

    reference: Series
    measured: Series
    points: tuple[Point, ...]
    shift: int
    """What was added to the run's steps, since one side counts from 0 and the other from 1."""

    @property
    def is_too_thin(self) -> bool:
        """Whether the two have no step in common, or only one although there are more."""
        return len(self.points) < min(max(len(self.reference), len(self.measured), 1), 2)

    @cached_property
    def mean_error(self) -> float:
        return _mean_error(self.points)

    @cached_property
    def worst(self) -> Point:
        return max(self.points, key=lambda point: point.error)

    def checks(self, first_loss: float, mean_loss: float) -> tuple[Check, Check]:
        """Return the checks of the first loss and of the mean error, given the share that each may be."""
        first, worst, width = self.points[0], self.worst, first_loss * self.points[0].scale
        first_passed, mean_passed = first.error <= first_loss + _ROUNDING, self.mean_error <= mean_loss + _ROUNDING
        start = "The two differ from the start, so compare their initial weights, first batch and precision."
        where = f"step {worst.step}: {number(worst.measured)} against {number(worst.reference)}"
        return (
            Check(
                "reference_first_loss",
                first.measured,
                first.reference,
                first.reference + math.copysign(width, first.measured - first.reference),
                first_passed,
                "reference",
                allowed=f"±{percent(first_loss)}",
                headline=f"the first loss is {percent(first.error)} from the reference's",
                detail="" if first_passed else start,
            ),
            Check(
                "reference_mean_loss",
                self.mean_error,
                None,
                mean_loss,
                mean_passed,
                "reference",
                allowed=percent(mean_loss),
                headline=f"the loss is {percent(self.mean_error)} from the reference's on average",
                detail="" if mean_passed else f"The largest error is {percent(worst.error)}, at {where}.",
            ),
        )

    def warnings(self, mean_loss: float) -> Iterator[str]:
        """Yield what the two checks do not show."""
        first, last = self.points[0].step, self.points[-1].step
        if first > max(min(self.reference.steps[0], self.measured.steps[0] + self.shift), 1):
            yield f"the first step that both have is {first}, so that is taken for the first loss"
        if (end := self.measured.steps[-1] + self.shift) > self.reference.steps[-1] * 1.1:
            yield f"the reference ends at step {self.reference.steps[-1]}, so the steps up to {end} are not compared"
        late = [point for point in self.points if point.step > last - (last - first) / 10]
        if len(late) > 2 and self.mean_error <= mean_loss < (error := _mean_error(late)):
            yield f"from step {late[0].step} on, the mean error is {percent(error)}, so the two may be diverging"

    @property
    def why_too_thin(self) -> str:
        common = f"only step {self.points[0].step}" if self.points else "no step"
        return f"{common} in common: the reference has {_span(self.reference)}, and the run has {_span(self.measured)}"


def compare_losses(reference: Losses, measured: Losses) -> LossComparison:
    """Pair the losses by step."""
    theirs = dict(zip(reference.series.steps, reference.series.values, strict=True))
    ours, shift = measured.series, 0
    if theirs and ours and (reference.series.steps[0] == 0) != (ours.steps[0] == 0):
        other = 1 if ours.steps[0] == 0 else -1
        shift = max((0, other), key=lambda shift: sum(step + shift in theirs for step in ours.steps))
    smallest = _smallest_scale(reference.series)
    points = tuple(
        Point(
            step + shift,
            theirs[step + shift],
            value,
            max(abs(theirs[step + shift]), smallest),
            max(reference.weights.get(step + shift, 1), measured.weights.get(step, 1)),
        )
        for step, value in zip(ours.steps, ours.values, strict=True)
        if step + shift in theirs
    )
    return LossComparison(reference.series, ours, points, shift)


def stops_short(losses: Series, last_step: int) -> bool:
    """Return whether the losses end well before `last_step`: by a tenth of the run, and by twice their widest gap."""
    widest = max(after - before for before, after in pairwise((0, *losses.steps)))
    return last_step - losses.steps[-1] > max(2 * widest, last_step / 10)


def percent(share: float) -> str:
    if not math.isfinite(share):
        return "not finite"
    return f"{share * 100:.3g}%" if share < 9.99 else f"{share:.0%}"


def _smallest_scale(losses: Series) -> float:
    """Return the least that an error is taken as a share of. Near zero, a tiny difference would be a huge share."""
    values = [value for value in losses.values if math.isfinite(value)] or [0.0]
    typical = sum(abs(value) / len(values) for value in values)
    return max(typical if min(values) < 0 < max(values) else typical / 100, 1e-12)


def _mean_error(points: Sequence[Point]) -> float:
    return sum(point.error * point.weight for point in points) / sum(point.weight for point in points)


def _span(losses: Series) -> str:
    return f"losses for the steps {losses.steps[0]} to {losses.steps[-1]}" if losses else "no loss"
