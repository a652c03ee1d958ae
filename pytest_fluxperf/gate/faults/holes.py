"""Finds the stretches of steps for which a series has no values.

A series may be sparse and still whole: many scripts log every tenth step, or log the first steps more often than the
later ones. A hole is a distance between two values that the series' own rhythm does not explain.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_low

from pytest_fluxperf.gate.baselines.model import Curve
from pytest_fluxperf.metrics.measurement import Measurement

# A distance of this many usual ones lacks three values or more.
_WIDE = 3.5
_FEWEST_MISSING = 3
# A loss scaler may halve its scale from 2**32 down to 1, and skips a step each time.
_MOST_OVERFLOWS = 40
MOST_LAST_OVERFLOWS = 4
"""So many overflows in a row at the very end of a run may still be chance."""
# A bar is redrawn far more often than this.
_LONGEST_BAR_SILENCE = 2.0


@dataclass(frozen=True)
class Hole:
    series: str
    after: int
    before: int
    """The series has no value between these two steps."""
    is_at_the_end: bool


@dataclass(frozen=True)
class Rhythm:
    """Where a baseline has values: stretches of steps, each as the step before it, its last step and its count."""

    stretches: Sequence[tuple[float, int, int]]

    @classmethod
    def of_curve(cls, curve: Curve) -> "Rhythm":
        counts = [point[3] if len(point) == 4 else 1 for point in curve.points]
        steps = [point[0] for point in curve.points]
        interval = (steps[1] - steps[0]) / counts[1] if len(steps) > 1 else 1
        starts = [steps[0] - counts[0] * interval, *steps[:-1]]
        return cls([(s if n > 1 else step - 1, step, n) for s, step, n in zip(starts, steps, counts, strict=True)])

    @classmethod
    def even(cls, first: int, last: int, count: int) -> "Rhythm":
        return cls([(first - 1, first, 1), *([(first, last, count - 1)] if count > 1 else [])])

    @property
    def first(self) -> float:
        start, step, count = self.stretches[0]
        return max(start + (step - start) / count, 0)

    @property
    def last(self) -> int:
        return self.stretches[-1][1]

    @property
    def count(self) -> int:
        return sum(count for _, _, count in self.stretches)

    def values_between(self, after: float, before: float) -> float:
        """Return about how many values lie between two steps, without those two."""
        return sum(
            count * max(min(last, before - 1) - max(start, after), 0) / (last - start)
            for start, last, count in self.stretches
        )


def own_holes(name: str, run: Measurement) -> list[Hole]:
    """Return the holes that a series shows by itself, with no baseline."""
    return _without_harmless(name, run, _own_holes(run.series[name].steps, run))


def holes_against(name: str, run: Measurement, rhythm: Rhythm, *, resumed: bool, stopped: bool) -> list[Hole]:
    """Return the holes in a series where the baseline has values.

    A `resumed` run need not have the first values. A `stopped` one may have been ended just before its last.
    """
    steps = run.series[name].steps
    if (len(steps), steps[-1]) == (rhythm.count, rhythm.last):
        return []
    return _without_harmless(name, run, _holes_against(steps, rhythm, resumed, stopped))


def _own_holes(steps: Sequence[int], run: Measurement) -> Iterator[tuple[int, int]]:
    first, last = run.steps[0], run.steps[-1]
    gaps = [later - earlier for earlier, later in pairwise(steps)]
    # Many scripts leave their first few steps out.
    if gaps and steps[0] - first > max(_WIDE * max(gaps[:3]), 10, (last - first) / 4):
        yield first - 1, steps[0]
    shortest = min(gaps, default=0)
    for index in (index for index, gap in enumerate(gaps) if gap > _WIDE * shortest):
        earlier, later = gaps[max(index - 3, 0) : index], gaps[index + 1 : index + 4]
        usual = max(median_low(earlier), median_low(later)) if earlier and later else max(earlier + later)
        # A script that logs steps 0 and 200 of each epoch of 232 steps has long and short distances in turn.
        if gaps[index] in (*earlier[-3:-1], *later[1:]):
            continue
        # A last long distance may be the first of a sparser rhythm, unless steps were reported within it.
        if gaps[index] > _WIDE * usual and (later or _has_reports(run, steps[index], steps[index + 1])):
            yield steps[index], steps[index + 1]
    if list(steps[:3]) == [first, last] and len(run.steps) > 20:
        yield first, last
    recent = gaps[-3:] or [steps[0] - first + 1 if steps[0] > first else max(first, 1)]
    if last - steps[-1] > max(recent) * (1 if len(set(recent)) == 1 else 1.5):
        yield steps[-1], last + 1


def _holes_against(steps: Sequence[int], rhythm: Rhythm, resumed: bool, stopped: bool) -> Iterator[tuple[int, int]]:
    span = rhythm.last - rhythm.first + 1
    gaps = [later - earlier for earlier, later in pairwise(steps)]
    usual = median_low(gaps) if gaps else span / rhythm.count

    def is_hole(after: float, before: int) -> bool:
        # However regular a run is, it must have a value in each third of its baseline.
        if before - after > min(_WIDE * usual, span / 3) and rhythm.values_between(after, before) >= _FEWEST_MISSING:
            return True
        # Where values are few, one is a long stretch.
        return before - after >= usual + max(0.9 * usual, span / 10) and rhythm.values_between(after, before) >= 1

    start = round(rhythm.first - min(usual, span / rhythm.count))
    if not resumed and is_hole(start, steps[0]):
        yield max(start, 0), steps[0]
    narrowest = min(1.9 * usual, span / 3)
    yield from ((a, b) for a, b in pairwise(steps) if b - a >= narrowest and is_hole(a, b))
    beyond = rhythm.last - steps[-1]
    if beyond >= max(usual, 1) + (stopped or usual <= 1) or is_hole(steps[-1], rhythm.last + 1):
        yield steps[-1], rhythm.last + 1


def _without_harmless(name: str, run: Measurement, found: Iterator[tuple[int, int]]) -> list[Hole]:
    holes = (Hole(name, after, before, before > run.series[name].steps[-1]) for after, before in found)
    return [hole for hole in holes if not (_is_overflow(hole, run) or _is_between_redraws(hole, run))]


def _has_reports(run: Measurement, after: int, before: int) -> bool:
    return bisect_left(run.steps, before) > bisect_right(run.steps, after)


def _is_overflow(hole: Hole, run: Measurement) -> bool:
    """Return whether the loss scaler skipped these steps. Megatron-LM prints no loss for such a step."""
    if hole.series == "seconds" or "loss_scale" not in run.series:
        return False
    scales = run.series["loss_scale"].between(hole.after, hole.before).values
    most = MOST_LAST_OVERFLOWS if hole.is_at_the_end else _MOST_OVERFLOWS
    skipped = len(run.series["loss_scale"].between(hole.after + 1, hole.before - 1))
    return 0 < skipped <= most and 1 < min(scales) < max(scales)


def _is_between_redraws(hole: Hole, run: Measurement) -> bool:
    """Return whether a progress bar simply was not redrawn during these steps."""
    if not run.has_gaps_by_design or _has_reports(run, hole.after, hole.before):
        return False
    seconds = run.series["seconds"].between(hole.after + 1, float("inf")).values[:1] if "seconds" in run.series else ()
    return not seconds or seconds[0] * (hole.before - hole.after) < _LONGEST_BAR_SILENCE or _is_usual(hole, run)


def _is_usual(hole: Hole, run: Measurement) -> bool:
    gaps = [later - earlier for earlier, later in pairwise(run.steps)]
    return not gaps or hole.before - hole.after <= _WIDE * median_low(gaps)
