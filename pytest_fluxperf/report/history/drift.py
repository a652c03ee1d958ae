"""Tells a slow drift from steps. To a test for levels, a drift looks like one step after another."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from statistics import linear_regression, median

from pytest_fluxperf.report.history.change_points import ChangePoint

_SHORTEST = 7
_PLACES = 10
# A slope is fitted to at most this many nights on each side of its changes, so a long history costs no more for each.
_MOST_AROUND = 180
# A step names its commits and a drift cannot, so a drift must fit somewhat better than a single step.
_BETTER = 0.96


def with_drifts(values: Sequence[float], points: Sequence[ChangePoint]) -> Iterator[ChangePoint]:
    """Yield the change points, with those that a straight slope explains better merged into one drift."""
    groups = [list(group) for _, group in groupby(points, lambda point: point.after > point.before)]
    for number, group in enumerate(groups):
        start = groups[number - 1][-1].index if number else 0
        stop = groups[number + 1][0].index if number + 1 < len(groups) else len(values)
        start, stop = max(start, group[0].index - _MOST_AROUND), min(stop, group[-1].index + _MOST_AROUND)
        levels = (values[a:b] for a, b in pairwise([start, *(point.index for point in group), stop]))
        as_steps = sum(abs(value - middle) for level in levels for middle in [median(level)] for value in level)
        as_ramp, first, last, before, after = _best_ramp(values[start:stop])
        if as_ramp < as_steps * (_BETTER if len(group) == 1 else 1) and last - first >= _SHORTEST:
            index = start + first + 1
            yield ChangePoint(index, index, start + last, group[-1].found, before, after, drift=True)
        else:
            yield from group


def _best_ramp(values: Sequence[float]) -> tuple[float, int, int, float, float]:
    """Fit a level, then a slope, then a level. Return the error, the slope's first and last index, and the levels."""
    # Medians of three keep steps and slopes, and take out the lone nights that would bend least squares.
    smooth = [values[0], *map(median, zip(values, values[1:], values[2:], strict=False)), values[-1]]

    def fit(first: int, last: int) -> tuple[float, int, int, float, float]:
        way = [0.0] * first + [at / (last - first) for at in range(last - first)] + [1.0] * (len(values) - last)
        rise, level = linear_regression(way, smooth)
        error = sum(abs(value - level - rise * share) for value, share in zip(values, way, strict=True))
        return error, first, last, level, level + rise

    end = len(values) - 1
    stride = max(end // _PLACES, 1)
    places = [*range(0, end, stride), end]
    best = min(fit(first, last) for first in places for last in places if first < last)
    while stride > 1:
        stride = (stride + 1) // 2
        near = ((best[1] + a, best[2] + b) for a in (-stride, 0, stride) for b in (-stride, 0, stride))
        best = min(fit(first, last) for first, last in near if 0 <= first < last <= end)
    return best
