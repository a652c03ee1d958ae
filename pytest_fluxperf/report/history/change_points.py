"""Finds where a series changed its level.

The noise between runs has heavy tails, so the test is on ranks: one wild night weighs no more than a poor one.
"""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import median

# The evidence that a change needs, in standard deviations of the rank sum. Few false alarms can be afforded, and
# they are spent on changes that matter: large ones, for the worse. benchmarks/change_points.py measures the outcome.
_IF_IT_MATTERS = 1.85
_OTHERWISE = 3.8
# Most false alarms rest on a few nights, so this is added to the first, divided by their count.
_FOR_HASTE = 4.0
_TO_STAND = 1.9
# A large change is this share of the level, and on a noisy host this share of the usual range too.
_LARGE = 0.02
_LARGE_IN_NOISE = 0.35
_SMALLEST = 0.01
_FEWEST_BEFORE = 5
_FEWEST_AFTER = 3
_MOST_AFTER = 30
# A night whose log-likelihood is within this of the best one's may be the first just as well.
_PLAUSIBLE = 2.5


@dataclass(frozen=True)
class ChangePoint:
    index: int
    """The first value at the new level, or the first of a drift."""
    earliest: int
    latest: int
    """Noise may leave the index in doubt between these two. A drift runs up to `latest`."""
    found: int
    """The value with which there was enough evidence."""
    before: float
    after: float
    drift: bool = False


def change_points(values: Sequence[float], higher_is_better: bool = True) -> list[ChangePoint]:
    if not values or not _differs(min(values), max(values), _SMALLEST):
        return []
    alarms = _alarms(values, higher_is_better)
    stops = [*(index for index, _ in alarms), len(values)][1:]
    points: list[ChangePoint] = []
    for (index, found), stop in zip(alarms, stops, strict=True):
        points.append(_located(values, points[-1].index if points else 0, index, stop, found))
    return points


class _Level:
    """The values since the last change."""

    def __init__(self, values: Sequence[float]) -> None:
        self._ordered, self._latest = sorted(values), list(values[-_MOST_AFTER:])
        self._scores = [_score(self._ordered, value) for value in self._latest]

    def add(self, value: float) -> None:
        scores = [score + (old > value) - (old < value) for score, old in zip(self._scores, self._latest, strict=True)]
        self._scores = [*scores, _score(self._ordered, value)][-_MOST_AFTER:]
        self._latest = [*self._latest, value][-_MOST_AFTER:]
        insort(self._ordered, value)

    def suspects(self) -> Iterator[int]:
        """How many of the latest values rank apart from the others, the likeliest count first."""
        total, sums = len(self._ordered), [0, *accumulate(reversed(self._scores))]
        counts = range(_FEWEST_AFTER, min(len(self._scores), total - _FEWEST_BEFORE) + 1)
        needed = _IF_IT_MATTERS**2 * (total + 1) / 3
        strong = [(strength, n) for n in counts if (strength := sums[n] ** 2 / (n * (total - n))) >= needed]
        yield from (count for _, count in sorted(strong, reverse=True))
        if counts and abs(sums[_FEWEST_AFTER]) >= 0.8 * _FEWEST_AFTER * (total - _FEWEST_AFTER):
            yield _FEWEST_AFTER


def _alarms(values: Sequence[float], higher_is_better: bool) -> list[tuple[int, int]]:
    """Goes night by night, as the history grew. Gives each change's index, and the night that showed it."""
    alarms = [(0, 0)]
    level = _Level([])
    for night, value in enumerate(values):
        stop = night + 1
        level.add(value)
        for count in level.suspects():
            start = alarms[-1][0]
            evidence, direction = _compared(values[start : stop - count], values[stop - count : stop])
            matters = direction == (-1 if higher_is_better else 1)
            if evidence >= (_IF_IT_MATTERS + _FOR_HASTE / count if matters else _OTHERWISE):
                alarms.append((_located(values, start, stop - count, stop, night).index, night))
                level = _Level(values[alarms[-1][0] : stop])
                break
        else:
            # The nights after an alarm may show that it was chance.
            if len(alarms) > 1 and night - alarms[-1][1] <= _MOST_AFTER:
                (start, _), (index, _) = alarms[-2:]
                if _compared(values[start:index], values[index:stop])[0] < _TO_STAND:
                    alarms.pop()
                    level = _Level(values[start:stop])
    return alarms[1:]


def _compared(old: Sequence[float], new: Sequence[float]) -> tuple[float, int]:
    """The evidence that the two differ by enough to count, and the sign of the change if it is large, else 0."""
    old, new = sorted(old), sorted(new)
    before, after = median(old), median(new)
    if not _differs(before, after, _SMALLEST):
        return 0.0, 0
    (low, high), (lowest, highest) = _bulk(old), _bulk(new)
    large = abs(after - before) >= max(_LARGE * abs(before), _LARGE_IN_NOISE * (high - low))
    direction = large * (1 if after > before else -1)
    # Ranks need many nights, however large the change. One far beyond all noise needs only a few.
    if max(lowest - high, low - highest) > 2 * (high - low):
        return math.inf, direction
    deviation = math.sqrt(len(old) * len(new) * (len(old) + len(new) + 1) / 3)
    return abs(sum(_score(old, value) for value in new)) / deviation, direction


def _located(values: Sequence[float], start: int, index: int, stop: int, found: int) -> ChangePoint:
    """Moves the index to where the two levels fit best."""
    before, after = median(values[start:index]), median(values[index:stop])
    errors = [abs(values[at] - (before if at < index else after)) for at in range(start, stop)]
    margin = _PLAUSIBLE * median(errors) / math.log(2)
    gains = accumulate(abs(value - before) - abs(value - after) for value in values[start : min(found, stop - 1)])
    costs = dict(enumerate(gains, start + 1))
    best = min(costs, key=lambda at: (costs[at], abs(at - index)))
    plausible = [at for at, cost in costs.items() if cost <= costs[best] + margin]
    return ChangePoint(best, plausible[0], plausible[-1], found, median(values[start:best]), median(values[best:stop]))


def _score(ordered: Sequence[float], value: float) -> int:
    """How many values lie below this one, less how many lie above."""
    return bisect_left(ordered, value) + bisect_right(ordered, value) - len(ordered)


def _bulk(ordered: Sequence[float]) -> tuple[float, float]:
    """The range without the outer tenths."""
    return ordered[len(ordered) // 10], ordered[-1 - len(ordered) // 10]


def _differs(old: float, new: float, share: float) -> bool:
    return new != old and abs(new - old) >= share * abs(old)
