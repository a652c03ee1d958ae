"""Turns trials into evidence about points, and verifies a suspect on fresh runs.

A gauge places each point on a scale: its level is 0 if it does as the good end does, and 1 if it does as the bad end.
"""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from pytest_fluxperf.bisection.trials import Lab, Purpose, Question, Symptom, Trial, Undecided, Unsteady, Verification
from pytest_fluxperf.gate.comparing.sequential import FEWEST_ROUNDS, Decision, decide

# Two levels that are this close count as a repeat of one result.
_REPEATED = 0.02
# The evidence of an answer that is not in doubt. A failure outweighs any number of passes.
_CERTAIN_PASS, _CERTAIN_FAILURE = -30.0, 60.0
# How often a suspect must fail, while the point before it never does. If both fail as often as each other, 3 pairs of
# runs mislead at most once in 64, and 8 failures in any number of pairs once in 256.
_STEADY_FAILURES, _FLAKY_FAILURES = 3, 8
_PASSES_OF_A_FLUKE = 8
# Rounds are taken to follow Student's t with so many degrees of freedom, so that one disturbed round proves little.
_FREEDOM = 4
# A level is known well enough once its standard error is this small.
_LEVEL_ERROR = 0.2


@dataclass(frozen=True)
class Search:
    """What stays the same throughout the search for one symptom."""

    lab: Lab
    symptom: Symptom
    budget: int
    """The most rounds for one comparison."""
    unseeded: bool = False

    def ask(self, purpose: Purpose, point: str, reference: str) -> Trial:
        return self.lab(
            Question(purpose=purpose, point=point, reference=reference, symptom=self.symptom, unseeded=self.unseeded)
        )


class Gauge(ABC):
    """Measures points beside the `good` end. The `bad` end is known to be worse."""

    def __init__(self, search: Search, good: str, bad: str) -> None:
        self.search, self.good, self.bad = search, good, bad
        self.broken: dict[str, str] = {}
        """The points that cannot be judged, each with the reason."""

    @abstractmethod
    def measure(self, point: str) -> None:
        """Make one more trial of the point."""

    @abstractmethod
    def evidence(self) -> dict[str, float]:
        """Return, for each measured point, the logarithm of how much better `bad` fits its trials than `good`."""

    @abstractmethod
    def level(self, point: str) -> float | None:
        """Return the point's level, after as many trials as that takes. It is None if the point is broken."""

    @abstractmethod
    def verify(self, before: str, suspect: str) -> Verification:
        """Compare a suspect with the point before it, on fresh runs alone."""

    @abstractmethod
    def between(self, good: str, bad: str, share: float) -> "Gauge | None":
        """Return a gauge for two other ends, if they differ by about this share of the change or more."""

    def _ask(self, purpose: Purpose, point: str, reference: str) -> Trial | None:
        """Return a trial, or None if one of the two points broke."""
        trial = self.search.ask(purpose, point, reference)
        if trial.broken is None:
            return trial
        self.broken[trial.broken] = trial.remark
        if trial.broken in (self.good, self.bad):
            raise Undecided(f"an end of the search ran at first, and then {trial.remark}")
        return None


class RunGauge(Gauge):
    """For a symptom that one run shows. It trusts each answer, until a point gives two different ones.

    From then on it takes the failure for one that shows only now and then, and never at a good point.
    """

    def __init__(self, search: Search, good: str, bad: str, size: float) -> None:
        super().__init__(search, good, bad)
        self._whole = size or 1.0
        self._levels: dict[str, list[float]] = defaultdict(list, {good: [0.0], bad: [1.0]})

    def measure(self, point: str) -> None:
        level = self._run("search", point)
        # A run that is like neither end may be noise, and then every point would look bad.
        if level is not None and min(abs(level), abs(level - 1)) > _REPEATED and len(self._levels[self.good]) == 1:
            self._run("confirm", self.good)

    def evidence(self) -> dict[str, float]:
        of_failed = [level >= 0.5 for levels in self._levels.values() if max(levels) >= 0.5 for level in levels]
        of_a_pass = math.log((of_failed.count(False) + 1) / (len(of_failed) + 2))
        of_a_pass = of_a_pass if self._is_flaky else _CERTAIN_PASS
        return {
            point: _CERTAIN_FAILURE if max(levels) >= 0.5 else max(of_a_pass * len(levels), _CERTAIN_PASS)
            for point, levels in self._levels.items()
            if point not in self.broken
        }

    def level(self, point: str) -> float | None:
        if point not in self._levels and point not in self.broken:
            self.measure(point)
        return None if point in self.broken else max(self._levels[point])

    def verify(self, before: str, suspect: str) -> Verification:
        ours, theirs = list[float](), list[float]()
        while len(ours) < max(self.search.budget, _FLAKY_FAILURES):
            if (level := self._run("verify", suspect)) is None:
                return Verification("broken")
            ours.append(level)
            if max(ours) < 0.5 and len(ours) == _PASSES_OF_A_FLUKE:
                return self._fluke(suspect)
            # The point before needs as many runs, but only once there is a failure to compare with.
            while level >= 0.5 and len(theirs) < len(ours):
                if (other := self._run("verify", before)) is None:
                    return Verification("broken")
                if other >= 0.5:
                    return Verification("same")
                theirs.append(other)
            failed = [one for one in ours if one >= 0.5]
            if len(failed) >= self._failures_needed(before, suspect):
                share = fmean(failed) - fmean(theirs)
                size = share * self._whole if self.search.symptom.kind == "figure" else None
                return Verification("worse", share, abs(share - 1) < 0.1, size=size, repeats=len(ours))
        return Verification("undecided")

    def between(self, good: str, bad: str, share: float) -> Gauge | None:
        for _ in range(_PASSES_OF_A_FLUKE if self._is_flaky else 1):
            if not (trial := self._ask("confirm", bad, good)):
                return None
            if self._level_of(trial) >= share / 2 and (trial.symptoms or self.search.symptom.kind == "figure"):
                return RunGauge(self.search, good, bad, trial.size)
        return None

    @property
    def _is_flaky(self) -> bool:
        return any(min(levels) < 0.5 <= max(levels) for levels in self._levels.values())

    def _run(self, purpose: Purpose, point: str) -> float | None:
        if not (trial := self._ask(purpose, point, self.good)):
            return None
        level = self._level_of(trial)
        if point == self.good and (level >= 0.5 or trial.symptoms):
            raise Unsteady("the good end differs in the same way from an earlier run of its own")
        self._levels[point].append(level)
        return level

    def _level_of(self, trial: Trial) -> float:
        """Return a trial's level. Only a figure counts as bad while it is still within its tolerance."""
        level = trial.size / self._whole
        return level if trial.symptoms or self.search.symptom.kind == "figure" else min(level, 0.49)

    def _failures_needed(self, before: str, suspect: str) -> int:
        ours, theirs = self._levels[suspect], self._levels[before]
        if self._is_flaky:
            return _FLAKY_FAILURES
        # Noise does not give the same numbers twice, at both points.
        is_repeated = all(len(levels) > 1 and max(levels) - min(levels) <= _REPEATED for levels in (ours, theirs))
        return 1 if is_repeated and self.search.symptom.has_size else _STEADY_FAILURES

    def _fluke(self, point: str) -> Verification:
        self.broken[point] = f"failed at first, and then passed {_PASSES_OF_A_FLUKE} times"
        if point == self.bad:
            raise Unsteady(f"the bad end {self.broken[point]}")
        return Verification("broken")


class RoundValues:
    """The rounds of one point beside a reference."""

    def __init__(self) -> None:
        self.values: list[float] = []
        self._clock_error = 0.0

    def add(self, trial: Trial) -> None:
        self.values.append(trial.size)
        self._clock_error = max(self._clock_error, trial.clock_error)

    def decision(self, resolve: float) -> Decision:
        return decide(self.values, resolve, self._clock_error)

    def is_settled(self, resolve: float) -> bool:
        """Return whether there is a verdict. A slowdown must also be known well enough to size a search by it.

        Raise `Undecided` if no number of rounds could give one.
        """
        verdict = self.decision(resolve).verdict
        is_hidden = len(self.values) >= FEWEST_ROUNDS and self._clock_error > max(resolve, abs(fmean(self.values)))
        if verdict == "undecided" and is_hidden:
            raise Undecided(
                f"the log's clock is too coarse for so short a run, and may put the speed {self._clock_error:.0%} off; "
                "more rounds would not help, so give the case more steps, or have it report its step times"
            )
        if verdict != "slower":
            return verdict != "undecided"
        return (
            _squares(self.values) / (len(self.values) - 1) / len(self.values)
            <= (_LEVEL_ERROR * fmean(self.values)) ** 2
        )


class SpeedGauge(Gauge):
    """For a slowdown. No one round is trusted: each adds to the evidence, by how far it stands out from the noise."""

    def __init__(self, search: Search, good: str, bad: str, ends: RoundValues) -> None:
        super().__init__(search, good, bad)
        self._whole = fmean(ends.values)
        self._rounds: dict[str, list[float]] = defaultdict(list, {bad: list(ends.values)})
        self._verifications: list[list[float]] = []
        self._sought = 0.0, 1.0
        """The levels before and after the step that is looked for."""

    def measure(self, point: str) -> None:
        if trial := self._ask("search", point, self.good):
            self._rounds[point].append(trial.size)

    def evidence(self) -> dict[str, float]:
        (low, high), spread = self._sought, _FREEDOM * self._noise**2

        def of_round(value: float) -> float:
            # A point that is faster than the good end, or slower than the bad one, has another change in it too.
            level = min(max(value / self._whole, low), high)
            return (_FREEDOM + 1) / 2 * math.log((spread + (level - low) ** 2) / (spread + (level - high) ** 2))

        return {point: sum(map(of_round, values)) for point, values in self._rounds.items() if point not in self.broken}

    def level(self, point: str) -> float | None:
        if point == self.good:
            return 0.0
        needed = min(max(math.ceil((self._noise / _LEVEL_ERROR) ** 2), 2), self.search.budget)
        while point not in self.broken and len(self._rounds.get(point, ())) < needed:
            self.measure(point)
        return None if point in self.broken else fmean(self._rounds[point]) / self._whole

    def verify(self, before: str, suspect: str) -> Verification:
        low, high = self._sought
        # Half of the step that is sought: a suspect may explain only a part of it.
        resolve, rounds = -math.expm1(self._whole * (high - low) / 2), RoundValues()
        while (decision := rounds.decision(resolve)).verdict == "undecided" and len(rounds.values) < self.search.budget:
            if not (trial := self._ask("verify", suspect, before)):
                return Verification("broken")
            rounds.add(trial)
        self._verifications.append(rounds.values)
        share, repeats = fmean(rounds.values) / self._whole, len(rounds.values)
        error = self._noise * math.sqrt(1 / repeats + 1 / len(self._rounds[self.bad]))
        verified = Verification("undecided", share, abs(share - 1) < max(0.15, 3 * error), decision, repeats=repeats)
        if decision.verdict in ("same", "faster"):
            self._look_past_a_plateau(before, suspect)
            return replace(verified, verdict="same")
        return replace(verified, verdict="worse") if decision.verdict == "slower" else verified

    def between(self, good: str, bad: str, share: float) -> Gauge | None:
        resolve, rounds = -math.expm1(self._whole * share * 0.75), RoundValues()
        while not rounds.is_settled(resolve) and len(rounds.values) < self.search.budget:
            if not (trial := self._ask("confirm", bad, good)):
                return None
            rounds.add(trial)
        if (verdict := rounds.decision(resolve).verdict) == "undecided":
            raise Undecided(f"{self.search.budget} rounds do not show whether the branch is slower")
        return SpeedGauge(self.search, good, bad, rounds) if verdict == "slower" else None

    @property
    def _noise(self) -> float:
        """The standard deviation of one round's level, from all the comparisons that have several rounds."""
        groups = [values for values in (*self._rounds.values(), *self._verifications) if len(values) > 1]
        pooled = sum(map(_squares, groups)) / sum(len(one) - 1 for one in groups)
        # A few rounds may agree by chance, and the commits between the ends are never quite alike.
        return max(math.sqrt(pooled) / abs(self._whole), 0.05)

    def _look_past_a_plateau(self, *alike: str) -> None:
        """If two alike points are halfway between good and bad, the change came in steps. Seek the larger half."""
        levels = [level for point in alike if (level := self.level(point)) is not None]
        low, high = self._sought
        if levels and abs((middle := fmean(levels)) - (low + high) / 2) < (high - low) / 4:
            self._sought = (low, middle) if middle - low >= high - middle else (middle, high)


def _squares(values: Sequence[float]) -> float:
    """Return the sum of the squared distances from the mean."""
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values)
