"""Finds where a series changed its level.

The noise between runs has heavy tails, so the test uses ranks. An extreme night then counts no more than a poor one.
"""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import median

# The evidence that a change needs, in standard deviations of the rank sum. A large change for the worse needs less
# than any other, since it matters most. benchmarks/change_points.py measures the false alarms that this causes.
_EVIDENCE_IF_WORSE = 1.85
_EVIDENCE_OTHERWISE = 3.8
# Most false alarms rest on a few nights, so a large change for the worse also needs this, divided by their count.
_EVIDENCE_FOR_FEW = 4.0
# A change is withdrawn if later nights bring its evidence below this.
_EVIDENCE_TO_KEEP = 1.9
# A change is large if it reaches both this share of the level and this share of the usual range of the values.
_LARGE = 0.02
_LARGE_IN_NOISE = 0.35
_SMALLEST = 0.01
_FEWEST_BEFORE = 5
_FEWEST_AFTER = 3
_MOST_AFTER = 30
# A night whose log-likelihood is within this of the best one's may just as well be the first of the new level.
_PLAUSIBLE = 2.5


@dataclass(frozen=True)
class ChangePoint:
    index: int
    """The index of the first value at the new level, or of the first value of a drift."""
    earliest: int
    latest: int
    """With noise, the true index may be anywhere from `earliest` to `latest`. A drift runs up to `latest`."""
    found: int
    """The index of the value that gave enough evidence."""
    before: float
    after: float
    drift: bool = False


def change_points(values: Sequence[float], higher_is_better: bool = True) -> list[ChangePoint]:
    """Return the points at which the values changed their level, oldest first."""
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
        self._scores = [_rank_score(self._ordered, value) for value in self._latest]

    def add(self, value: float) -> None:
        scores = [score + (old > value) - (old < value) for score, old in zip(self._scores, self._latest, strict=True)]
        self._scores = [*scores, _rank_score(self._ordered, value)][-_MOST_AFTER:]
        self._latest = [*self._latest, value][-_MOST_AFTER:]
        insort(self._ordered, value)

    def candidate_counts(self) -> Iterator[int]:
        """Yield each count of latest values that rank apart from the earlier ones, the most likely count first."""
        total, sums = len(self._ordered), [0, *accumulate(reversed(self._scores))]
        counts = range(_FEWEST_AFTER, min(len(self._scores), total - _FEWEST_BEFORE) + 1)
        needed = _EVIDENCE_IF_WORSE**2 * (total + 1) / 3
        strong = [(strength, n) for n in counts if (strength := sums[n] ** 2 / (n * (total - n))) >= needed]
        yield from (count for _, count in sorted(strong, reverse=True))
        if counts and abs(sums[_FEWEST_AFTER]) >= 0.8 * _FEWEST_AFTER * (total - _FEWEST_AFTER):
            yield _FEWEST_AFTER


def _alarms(values: Sequence[float], higher_is_better: bool) -> list[tuple[int, int]]:
    """Replay the values night by night. Return the index of each change, with the night that revealed it."""
    alarms = [(0, 0)]
    level = _Level([])
    for night, value in enumerate(values):
        stop = night + 1
        level.add(value)
        for count in level.candidate_counts():
            start = alarms[-1][0]
            evidence, direction = _compared(values[start : stop - count], values[stop - count : stop])
            worse = direction == (-1 if higher_is_better else 1)
            if evidence >= (_EVIDENCE_IF_WORSE + _EVIDENCE_FOR_FEW / count if worse else _EVIDENCE_OTHERWISE):
                alarms.append((_located(values, start, stop - count, stop, night).index, night))
                level = _Level(values[alarms[-1][0] : stop])
                break
        else:
            # The nights after an alarm may show that it was chance.
            if len(alarms) > 1 and night - alarms[-1][1] <= _MOST_AFTER:
                (start, _), (index, _) = alarms[-2:]
                if _compared(values[start:index], values[index:stop])[0] < _EVIDENCE_TO_KEEP:
                    alarms.pop()
                    level = _Level(values[start:stop])
    return alarms[1:]


def _compared(old: Sequence[float], new: Sequence[float]) -> tuple[float, int]:
    """Return the evidence that two levels differ, and the sign of the change if it is large (otherwise 0)."""
    old, new = sorted(old), sorted(new)
    before, after = median(old), median(new)
    if not _differs(before, after, _SMALLEST):
        return 0.0, 0
    (low, high), (lowest, highest) = _usual_range(old), _usual_range(new)
    large = abs(after - before) >= max(_LARGE * abs(before), _LARGE_IN_NOISE * (high - low))
    direction = large * (1 if after > before else -1)
    # Ranks need many nights, however large the change. A change far beyond all noise needs only a few.
    if max(lowest - high, low - highest) > 2 * (high - low):
        return math.inf, direction
    deviation = math.sqrt(len(old) * len(new) * (len(old) + len(new) + 1) / 3)
    return abs(sum(_rank_score(old, value) for value in new)) / deviation, direction


def _located(values: Sequence[float], start: int, index: int, stop: int, found: int) -> ChangePoint:
    """Return the change point, with its index moved to where the two levels fit best."""
    before, after = median(values[start:index]), median(values[index:stop])
    errors = [abs(values[at] - (before if at < index else after)) for at in range(start, stop)]
    margin = _PLAUSIBLE * median(errors) / math.log(2)
    gains = accumulate(abs(value - before) - abs(value - after) for value in values[start : min(found, stop - 1)])
    costs = dict(enumerate(gains, start + 1))
    best = min(costs, key=lambda at: (costs[at], abs(at - index)))
    plausible = [at for at, cost in costs.items() if cost <= costs[best] + margin]
    return ChangePoint(best, plausible[0], plausible[-1], found, median(values[start:best]), median(values[best:stop]))


def _rank_score(ordered: Sequence[float], value: float) -> int:
    """Return how many values lie below this one, minus how many lie above it."""
    return bisect_left(ordered, value) + bisect_right(ordered, value) - len(ordered)


def _usual_range(ordered: Sequence[float]) -> tuple[float, float]:
    """Return the range of the values without the lowest and the highest tenth."""
    return ordered[len(ordered) // 10], ordered[-1 - len(ordered) // 10]


def _differs(old: float, new: float, share: float) -> bool:
    return new != old and abs(new - old) >= share * abs(old)
