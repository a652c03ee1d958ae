"""The sequential rule: says after each round of a comparison whether the rounds so far give a verdict.

A round's value is the logarithm of our speed over the other side's. The values are taken as independent draws from
one normal distribution whose spread is unknown, so each look is a t-test. The levels are far stricter than those of a
single test, since the rule looks after every round.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean
from typing import Literal

SpeedVerdict = Literal["slower", "faster", "same", "undecided"]

FEWEST_ROUNDS = 3
_LEVEL_FOR_A_CHANGE = 0.0003
# A change of this many times the resolution needs less certainty, so that three rounds can show it.
_LARGE_CHANGE, _LEVEL_FOR_A_LARGE_CHANGE = 5, 0.001
_LEVEL_FOR_THE_INTERVAL = 0.01
# After this many rounds the levels fall, so that a large budget adds few errors.
_USUAL_ROUNDS = 20


@dataclass(frozen=True)
class Decision:
    """A verdict on speed. A change is our speed over the other side's, less 1, so a slowdown is negative."""

    verdict: SpeedVerdict
    change: float | None = None
    low: float | None = None
    high: float | None = None
    """The interval of the change. It is unknown until there are enough rounds."""


def decide(values: Sequence[float], resolve: float, clock_error: float = 0.0) -> Decision:
    """Return the verdict on the rounds so far. `resolve` is the smallest slowdown that must be found.

    `clock_error` is how far a coarse clock may have put all the values off in the same direction.
    """
    count = len(values)
    if count < FEWEST_ROUNDS:
        return Decision("undecided", math.expm1(fmean(values)) if values else None)
    mean = fmean(values)
    error = math.sqrt(fmean((value - mean) ** 2 for value in values) / (count - 1))

    def margin(level: float) -> float:
        return t_quantile(level * min(1, _USUAL_ROUNDS / count), count - 1) * error + clock_error

    change, width = math.expm1(mean), margin(_LEVEL_FOR_THE_INTERVAL)
    low, high = math.expm1(mean - width), math.expm1(min(mean + width, 100))
    verdict: SpeedVerdict = "undecided"
    level = _LEVEL_FOR_A_LARGE_CHANGE if abs(change) >= _LARGE_CHANGE * resolve else _LEVEL_FOR_A_CHANGE
    # A change of less than half of what was asked for is no news, however certain it is.
    if abs(change) >= resolve / 2 and abs(mean) > margin(level):
        verdict = "slower" if change < 0 else "faster"
    elif low > -resolve and (change < resolve / 2 or high < resolve):
        verdict = "same"
    return Decision(verdict, change, low, high)


@cache
def t_quantile(tail: float, freedom: int) -> float:
    """Return the value that Student's t exceeds with the probability `tail`, which is below one half."""
    # With t = sqrt(freedom) * tan(angle), the search is over a bounded range.
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        low, high = (angle, high) if _share_within(angle, freedom) < 1 - 2 * tail else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _share_within(angle: float, freedom: int) -> float:
    """Return the probability that |t| is below sqrt(freedom) * tan(angle).

    In terms of the angle the density is a power of the cosine, and each integral follows from the one two powers below.
    """
    sine, cosine = math.sin(angle), math.cos(angle)
    power = (freedom - 1) % 2
    part, whole = (sine, 1.0) if power else (angle, math.pi / 2)
    while power < freedom - 1:
        power += 2
        part = (cosine ** (power - 1) * sine + (power - 1) * part) / power
        whole *= (power - 1) / power
    return part / whole
