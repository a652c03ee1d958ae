"""Searches a row of points, from a good one to a bad one, for the step that makes it bad.

Each step has a probability of being that one, which follows from the evidence about all the measured points. The next
trial goes where it splits the probability most evenly, so a point is measured again for as long as it is in doubt.
Once a step is all but certain, fresh runs must confirm it.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from pytest_fluxperf.bisection.gauges import Gauge
from pytest_fluxperf.bisection.trials import Verification

_CERTAIN = 0.97
_MOST_VERIFICATIONS = 6
# After this many broken points, those between two broken ones are no longer tried.
_MOST_BROKEN = 16
# A point that has not run yet costs a checkout and may be broken, so one that has run is preferred.
_WORTH_OF_A_NEW_POINT = 0.8


@dataclass(frozen=True)
class Stretch:
    """The part of a row that holds the change. The points inside it, if any, are broken or in doubt."""

    before: int
    after: int
    verified: Verification | None = None
    """What the fresh runs showed. It is None if the search ended with no verdict."""


def probes_needed(steps: int) -> int:
    """Return how many answers single out one of so many steps, if none is wrong."""
    return math.ceil(math.log2(steps))


def search_chain(points: Sequence[str], gauge: Gauge) -> Stretch:
    """Return the verified step, or else the stretch that the trials point to. `points` starts with the good end."""
    cleared: set[int] = set()
    trials, verifications = gauge.search.budget * (probes_needed(len(points) - 1) + 1), 0
    while True:
        evidence = gauge.evidence()
        below = _probability_below(points, evidence, cleared)
        usable = _usable(points, gauge.broken, evidence)
        before, after = max(pairwise(usable), key=lambda pair: below[pair[1]] - below[pair[0]])
        if below[after] - below[before] >= _CERTAIN:
            verified = gauge.verify(points[before], points[after])
            if verified.verdict == "worse":
                return Stretch(before, after, verified)
            verifications += verified.verdict != "broken"
            cleared.update(range(before + 1, after + 1) if verified.verdict == "same" else ())
            if verified.verdict == "undecided":
                return Stretch(before, after)
            if verifications == _MOST_VERIFICATIONS or len(cleared) == len(points) - 1:
                return Stretch(0, len(points) - 1)
        elif trials:
            point = points[_next_probe(points, usable, below, gauge.broken, evidence)]
            gauge.measure(point)
            trials -= point not in gauge.broken
        else:
            return Stretch(bisect_left(below, 0.005) - 1, bisect_left(below, 0.995))


def search_lasting(points: Sequence[str], gauge: Gauge, undoers: Callable[[Stretch], Iterable[int]]) -> Stretch:
    """Search as `search_chain` does, but pass over a change that a later point took back.

    `undoers` gives the later points that look as if they take a step back, without running any.
    """
    start = 0
    while True:
        found = search_chain(points[start:], gauge)
        found = Stretch(start + found.before, start + found.after, found.verified)
        if not found.verified:
            return found
        again = next((later for later in undoers(found) if _is_good(gauge.level(points[later]))), None)
        if not (again := again or (None if found.verified.is_whole else _good_again(points, found.after, gauge))):
            return found
        start = again


def _is_good(level: float | None) -> bool:
    return level is not None and level < 0.35


def _good_again(points: Sequence[str], culprit: int, gauge: Gauge) -> int | None:
    """Return a later point that is good, if one lies where the culprit's level gives way to the bad end's."""
    own = gauge.level(points[culprit])
    if own is None or abs(own - 1) < 0.1:
        return None
    left = list(range(culprit + 1, len(points) - 1))
    while left and len(gauge.broken) < _MOST_BROKEN:
        middle = len(left) // 2
        if (level := gauge.level(points[left[middle]])) is None:
            del left[middle]
        elif _is_good(level):
            return left[middle]
        else:
            left = left[:middle] if abs(level - 1) < abs(level - own) else left[middle + 1 :]
    return None


def _probability_below(points: Sequence[str], evidence: Mapping[str, float], cleared: Collection[int]) -> list[float]:
    """Return, for each point, the probability that it is bad: that the step to it, or an earlier one, did it."""
    # If a step did it, then the point that it leads to is bad, and so are all the later ones.
    fits = list(accumulate(evidence.get(point, 0.0) for point in reversed(points[1:])))[::-1]
    fits = [-math.inf if index in cleared else fit for index, fit in enumerate(fits, 1)]
    best = max(fits)
    sums = list(accumulate((math.exp(fit - best) for fit in fits), initial=0.0))
    return [part / sums[-1] for part in sums]


def _usable(points: Sequence[str], broken: Collection[str], measured: Collection[str]) -> list[int]:
    """Return the places of the points that may be run, with the two ends."""
    last, gaps = len(points) - 1, set[int]()
    tried = [index for index, point in enumerate(points) if point in broken or point in measured]
    if len(broken) >= _MOST_BROKEN:
        for first, second in pairwise(tried):
            gaps.update(range(first, second) if points[first] in broken and points[second] in broken else ())
    return [0, *(index for index in range(1, last) if points[index] not in broken and index not in gaps), last]


def _next_probe(
    points: Sequence[str], usable: Sequence[int], below: Sequence[float], broken: Collection[str], ran: Collection[str]
) -> int:
    places = [index for index, point in enumerate(points) if point in broken]

    def worth(index: int) -> float:
        split = min(below[index], 1 - below[index])
        if points[index] in ran:
            return split
        # A broken commit often stays broken for some more.
        distance = min((abs(index - place) for place in places), default=math.inf)
        return split * _WORTH_OF_A_NEW_POINT * (1 - 1 / (distance + 1))

    return max(usable[1:-1], key=worth)
