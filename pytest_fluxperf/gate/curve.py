"""Compares a series with the baseline's curve, step by step."""

import hashlib
import itertools
import math
import sys
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

from pytest_fluxperf.cases.values import Tolerance
from pytest_fluxperf.gate.baselines.model import Curve, Point
from pytest_fluxperf.metrics.measurement import LONGEST_TAIL, mean
from pytest_fluxperf.metrics.readings import Series

_MOST_POINTS = 200
# A point this many band widths from the baseline weighs no more than that, so no one step can fail a run.
_FAR_OUT = 3.0
_NARROWEST = 1e-6


def curve_of(series: Series) -> Curve | None:
    """Reduce a series to a curve of at most 200 points.

    The last 20 points are single steps. The others are means, and end on round step numbers where they can.
    """
    pairs = zip(series.steps, series.values, strict=True)
    if not all(map(math.isfinite, series.values)):
        # Such as the gradient norm of a step that the loss scaler skipped.
        kept = [pair for pair in pairs if math.isfinite(pair[1])]
        return curve_of(Series((step for step, _ in kept), (value for _, value in kept)))
    steps, values = series.steps, series.values
    head = len(steps) - LONGEST_TAIL if len(steps) > _MOST_POINTS else 0
    points: list[Point] = []
    start = 0
    stride = _stride(steps[head - 1] - steps[0]) if head else 1
    while start < head:
        stop = bisect_right(steps, -(-steps[start] // stride) * stride, start, head)
        last = steps[stop - 1], values[stop - 1]
        points.append(last if stop - start == 1 else (*last, _rounded_mean(values[start:stop]), stop - start))
        start = stop
    points += itertools.islice(pairs, head, None)
    return Curve(count=len(steps), digest=digest_of(series), points=tuple(points)) if points else None


def digest_of(series: Series) -> str:
    """Return a digest of every step and value of a series."""
    digest = hashlib.sha256()
    # Adding 0.0 makes -0.0 and 0.0 one value.
    for column in (array("q", series.steps), array("d", (value + 0.0 for value in series.values))):
        if sys.byteorder == "big":
            column.byteswap()
        digest.update(column)
    return f"sha256-{digest.hexdigest()[:16]}"


@dataclass(frozen=True)
class Band:
    """How far from the baseline a value may lie."""

    tolerance: Tolerance
    smallest: float
    """A value nearer to zero than this gets the band of this one. A relative tolerance is too strict when the loss is
    near zero: 2% of 0.0001 is only 0.000002."""

    @classmethod
    def around(cls, curve: Curve | None, tolerance: Tolerance) -> "Band":
        values = [level(point) for point in curve.points] if curve else [0.0]
        typical = mean([abs(value) for value in values])
        return cls(tolerance, typical if min(values) < 0 < max(values) else typical / 10)

    def distance(self, measured: float, baseline: float) -> float:
        """Return how far a value is from the baseline's. A change for the better is no distance at all."""
        gain = {"higher": measured - baseline, "lower": baseline - measured, None: 0.0}[self.tolerance.direction()]
        return 0.0 if 0 < gain < math.inf else abs(measured - baseline)

    def width(self, baseline: float) -> float:
        if self.tolerance.abs or self.tolerance.exact:
            return self.tolerance.width(baseline)
        return max(self.tolerance.width(max(abs(baseline), self.smallest)), _NARROWEST)


@dataclass(frozen=True)
class Pair:
    """A value of the run, and the baseline's value at the same step."""

    first: int
    step: int
    """The values are the means of the steps from `first` to this one."""
    measured: float
    baseline: float


class CurveComparison:
    """Compares a series with the baseline's points in order, during the run and after it.

    Each point outside the band adds its distance in band widths to a score, and each point inside takes one off. The
    curve fails when the score passes a limit, or when many scattered points are far outside.
    """

    def __init__(self, curve: Curve, band: Band) -> None:
        self._points, self._band = curve.points, band
        self._limit = min(max(len(curve.points) / 25, _FAR_OUT), 8.0)
        self._next = 0
        self._score = 0.0
        self._excursion: Pair | None = None
        self._far_out: list[Pair] = []
        self.outside: list[Pair] = []
        """The latest points, for as far back as they are all outside the band."""
        self.matched = 0
        self.left_at: Pair | None = None
        """Where the curve left the band, once that is a failure."""

    def follow(self, series: Series, up_to: float = math.inf) -> None:
        """Compare the baseline's points that are new, as far as step `up_to`."""
        for pair in self._pairs(series, up_to):
            self.take(pair)

    def take(self, pair: Pair) -> None:
        """Add one pair of values to the score."""
        self.matched += 1
        width, distance = self._band.width(pair.baseline), self._band.distance(pair.measured, pair.baseline)
        if distance <= width:
            self._score, self.outside = max(self._score - 1, 0.0), []
            self._excursion = self._excursion if self._score else None
            return
        # Written so that NaN is far out.
        widths = distance / width if distance < width * _FAR_OUT else _FAR_OUT
        self._score += widths
        self._excursion = self._excursion or pair
        self.outside.append(pair)
        self._far_out += [pair] if widths == _FAR_OUT else []
        if self._score > self._limit or self._band.tolerance.exact:
            self.left_at = self.left_at or self._excursion
        elif len(self._far_out) >= max(3, len(self._points) // 20):
            self.left_at = self.left_at or self._far_out[0]

    def _pairs(self, series: Series, up_to: float) -> Iterator[Pair]:
        while self._next < len(self._points) and (point := self._points[self._next])[0] <= up_to:
            before = self._points[self._next - 1][0] if self._next else -1
            self._next += 1
            if len(point) == 4 and len(since := series.between(before + 1, point[0])) == point[3]:
                yield Pair(since.steps[0], point[0], _rounded_mean(since.values), point[2])
            # Where the run logs other steps than the baseline did, means would not be of the same steps.
            elif (value := series.at(point[0])) is not None:
                yield Pair(point[0], point[0], value, point[1])


def level(point: Point) -> float:
    """Return the value that a point is compared by: its mean if it has one."""
    return point[2] if len(point) == 4 else point[1]


def _rounded_mean(values: "array[float]") -> float:
    return float(f"{mean(values):.10g}")


def _stride(span: int) -> int:
    strides: Iterator[int] = (factor * 10**power for power in itertools.count() for factor in (1, 2, 3, 4, 5, 6, 8))
    return next(stride for stride in strides if span // stride + 2 <= _MOST_POINTS - LONGEST_TAIL)
