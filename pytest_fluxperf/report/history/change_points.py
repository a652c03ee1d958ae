"""Finds where a series changed its level.

The noise between runs has heavy tails, so the test uses ranks. An extreme night then counts no more than a poor one.
"""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import median
from typing import NamedTuple

from pytest_fluxperf.cases.values import Direction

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
# A change is placed by at most this many nights before it. More would not move it, and would make the time grow
# with the square of the history's length.
_MOST_BEFORE = 180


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


def change_points(values: Sequence[float], better: Direction = "higher") -> list[ChangePoint]:
    """Return the points at which the values changed their level. If `better` is None, both ways count as worse."""
    if not values or not _differs(min(values), max(values), _SMALLEST):
        return []
    alarms = _alarms(values, better)
    stops = [*(index for index, _ in alarms), len(values)][1:]
    points: list[ChangePoint] = []
    for (index, found), stop in zip(alarms, stops, strict=True):
        points.append(_located(values, points[-1].index if points else 0, index, stop, found))
    return points


class _Spread(NamedTuple):
    """The median of some values, and their range without the lowest and the highest tenth."""

    size: int
    median: float
    low: float
    high: float


class _Level:
    """The values since the last change. They are kept sorted, so that no night has to sort them all again."""

    def __init__(self, values: Sequence[float]) -> None:
        self.ordered: list[float] = []
        self.restore(values, values[-_MOST_AFTER:])

    def restore(self, values: Iterable[float], latest: Sequence[float]) -> None:
        """Add many values at once. `latest` holds the level's last values in the order of time."""
        for value in values:
            insort(self.ordered, value)
        self._latest = list(latest)
        self._scores = [_rank_score(self.ordered, value) for value in latest]

    def remove(self, values: Iterable[float]) -> None:
        for value in values:
            del self.ordered[bisect_left(self.ordered, value)]

    def compare_latest(self, count: int) -> tuple[float, int]:
        """Compare the latest `count` values with all the others, as `_compared` does."""
        new = sorted(self._latest[-count:])

        def old_at(rank: int) -> float:
            for value in new:
                rank += value <= self.ordered[rank]
            return self.ordered[rank]

        # The scores of the new values against each other add up to zero, so this is their sum against the old ones.
        rank_sum = sum(self._scores[-count:])
        return _compared(_spread(old_at, len(self.ordered) - count), _spread(new.__getitem__, count), rank_sum)

    def compare_with(self, later: "_Level") -> tuple[float, int]:
        """Compare a later level with this one, as `_compared` does."""
        old, new = (_spread(level.ordered.__getitem__, len(level.ordered)) for level in (self, later))
        return _compared(old, new, sum(_rank_score(self.ordered, value) for value in later.ordered))

    def add(self, value: float) -> None:
        scores = [score + (old > value) - (old < value) for score, old in zip(self._scores, self._latest, strict=True)]
        self._scores = [*scores, _rank_score(self.ordered, value)][-_MOST_AFTER:]
        self._latest = [*self._latest, value][-_MOST_AFTER:]
        insort(self.ordered, value)

    def candidate_counts(self) -> Iterator[int]:
        """Yield each count of latest values that rank apart from the earlier ones, the most likely count first."""
        total, sums = len(self.ordered), [0, *accumulate(reversed(self._scores))]
        counts = range(_FEWEST_AFTER, min(len(self._scores), total - _FEWEST_BEFORE) + 1)
        needed = _EVIDENCE_IF_WORSE**2 * (total + 1) / 3
        strong = [(strength, n) for n in counts if (strength := sums[n] ** 2 / (n * (total - n))) >= needed]
        yield from (count for _, count in sorted(strong, reverse=True))
        if counts and abs(sums[_FEWEST_AFTER]) >= 0.8 * _FEWEST_AFTER * (total - _FEWEST_AFTER):
            yield _FEWEST_AFTER


def _alarms(values: Sequence[float], better: Direction) -> list[tuple[int, int]]:
    """Replay the values night by night. Return the index of each change, with the night that revealed it."""
    alarms = [(0, 0)]
    levels = [_Level([])]
    worse = {"higher": (-1,), "lower": (1,), None: (-1, 1)}[better]
    for night, value in enumerate(values):
        stop, level = night + 1, levels[-1]
        level.add(value)
        for count in level.candidate_counts():
            evidence, direction = level.compare_latest(count)
            if evidence >= (
                _EVIDENCE_IF_WORSE + _EVIDENCE_FOR_FEW / count if direction in worse else _EVIDENCE_OTHERWISE
            ):
                index = _located(values, alarms[-1][0], stop - count, stop, night).index
                alarms.append((index, night))
                level.remove(values[index:stop])
                levels.append(_Level(values[index:stop]))
                break
        else:
            # The nights after an alarm may show that it was chance.
            is_recent = len(alarms) > 1 and night - alarms[-1][1] <= _MOST_AFTER
            if is_recent and levels[-2].compare_with(level)[0] < _EVIDENCE_TO_KEEP:
                alarms.pop()
                levels.pop()
                levels[-1].restore(level.ordered, values[max(alarms[-1][0], stop - _MOST_AFTER) : stop])
    return alarms[1:]


def _compared(old: _Spread, new: _Spread, rank_sum: int) -> tuple[float, int]:
    """Return the evidence that two levels differ, and the sign of the change if it is large (otherwise 0)."""
    if not _differs(old.median, new.median, _SMALLEST):
        return 0.0, 0
    large = abs(new.median - old.median) >= max(_LARGE * abs(old.median), _LARGE_IN_NOISE * (old.high - old.low))
    direction = large * (1 if new.median > old.median else -1)
    # Ranks need many nights, however large the change. A change far beyond all noise needs only a few.
    if max(new.low - old.high, old.low - new.high) > 2 * (old.high - old.low):
        return math.inf, direction
    deviation = math.sqrt(old.size * new.size * (old.size + new.size + 1) / 3)
    return abs(rank_sum) / deviation, direction


def _located(values: Sequence[float], start: int, index: int, stop: int, found: int) -> ChangePoint:
    """Return the change point, with its index moved to where the two levels fit best."""
    start = max(start, index - _MOST_BEFORE)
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


def _spread(at: Callable[[int], float], size: int) -> _Spread:
    """Summarise `size` values. `at` returns the value with a given rank, where the smallest has rank 0."""
    return _Spread(size, (at((size - 1) // 2) + at(size // 2)) / 2, at(size // 10), at(size - 1 - size // 10))


def _differs(old: float, new: float, share: float) -> bool:
    return new != old and abs(new - old) >= share * abs(old)
