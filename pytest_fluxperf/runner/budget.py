"""How finely a comparison must measure, and how much it may spend."""

import math
from contextlib import suppress
from dataclasses import dataclass

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.values import folded, fraction, seconds
from pytest_fluxperf.errors import FluxperfError

RESOLVE = 0.02


@dataclass(frozen=True)
class Budget:
    """The most that one comparison may spend: so many rounds, or else so many seconds."""

    rounds: int | None = 20
    seconds: float = math.inf

    def allows_another(self, rounds: int, seconds: float, last_round_seconds: float) -> bool:
        return rounds < self.rounds if self.rounds else not rounds or seconds + last_round_seconds <= self.seconds

    def most_rounds(self, case: Case) -> int:
        """Return for how many rounds a lease needs time, if each run takes as long as the case allows."""
        return self.rounds or math.ceil(self.seconds / 2 / (case.timeout or math.inf))


def parse_resolve(text: str | None) -> float:
    """Return the share that `--fluxperf-resolve` gives, or else the default."""
    if text is None:
        return RESOLVE
    with suppress(ValueError):
        if 0 < (share := float(fraction(text))) < 1:
            return share
    raise FluxperfError(f"--fluxperf-resolve cannot be '{text}'; write a percentage between 0 and 100, such as 2%")


def parse_budget(text: str | None) -> Budget:
    """Return the budget that `--fluxperf-budget` gives, or else the default."""
    if text is None:
        return Budget()
    with suppress(ValueError):
        if (word := folded(text)).isdecimal():
            if int(word):
                return Budget(rounds=int(word))
        elif word[-1:].isalpha() and (limit := float(seconds(text))) > 0:
            return Budget(rounds=None, seconds=limit)
    raise FluxperfError(
        f"--fluxperf-budget cannot be '{text}'; write a number of rounds such as 20, or a time such as 30m"
    )
