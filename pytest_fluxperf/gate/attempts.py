"""From the attempts so far to the next one, and from all of them to one verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Literal

from pytest_fluxperf.gate.store import Reference
from pytest_fluxperf.gate.verdict import Check, Verdict
from pytest_fluxperf.launch.executor import Lease, Run
from pytest_fluxperf.metrics.measurement import Measurement

Purpose = Literal["first", "retry", "confirm", "record"]
"""`retry`: again, after a clash or a lost node. `confirm`: for speed alone. `record`: a further run for a baseline."""


@dataclass(frozen=True)
class Attempt:
    purpose: Purpose
    folder: Path
    lease: Lease
    waited: float
    run: Run
    measurement: Measurement
    reference: Reference
    verdict: Verdict
    sound: bool
    """The run did all that was asked of it, so its figures count."""
    alone: bool = False

    @property
    def transient(self) -> bool:
        """It failed through a neighbour on the host, and in no other way."""
        faults = self.verdict.faults
        return len(faults) == 1 and faults[0].transient and all(check.passed for check in self.verdict.checks)

    @property
    def displaced(self) -> bool:
        """Its nodes were taken from it before it was done."""
        return self.run.displaced and not self.sound


@dataclass(frozen=True)
class Plan:
    purpose: Purpose
    alone: bool = False


def next_plan(attempts: Sequence[Attempt], confirmations: int, recordings: int) -> Plan | None:
    """`recordings` is the number of runs for a baseline, and 0 outside an update."""
    if not attempts:
        return Plan("first")
    # A script that clashed once, with a port written into it, would clash again.
    last, alone = attempts[-1], any(attempt.alone for attempt in attempts)
    again = "retry" if last.purpose == "first" else last.purpose
    if last.transient and not alone:
        return Plan(again, alone=True)
    if last.displaced and not any(attempt.displaced for attempt in attempts[-2:-1]):
        return Plan(again, alone)
    if not last.sound:
        return None
    runs = counting(attempts)
    if recordings:
        return Plan("record", alone) if len(runs) < recordings and not last.verdict.failures else None
    if runs[0].verdict.failures != ["throughput"] or last.verdict.faults:
        return None
    majority = (confirmations + 1) / 2
    undecided = any(
        max(sum(check.passed for check in votes), sum(not check.passed for check in votes)) <= majority
        for votes in _speed_votes(runs).values()
        if not votes[0].passed
    )
    return Plan("confirm", alone) if undecided and len(runs) <= confirmations else None


def counting(attempts: Sequence[Attempt]) -> list[Attempt]:
    """All but those that were tried again."""
    return [attempt for attempt in attempts if attempt is attempts[-1] or not (attempt.transient or attempt.displaced)]


def conclude(attempts: Sequence[Attempt]) -> Verdict:
    """The first run's verdict, with speed judged by the median run. That is the majority, where there is one."""
    first, *later = runs = counting(attempts)
    votes = _speed_votes(runs)
    checks = tuple(
        check.measuring(median(vote.measured or 0.0 for vote in votes[check.metric]))
        if check.metric in votes and not check.passed
        else check
        for check in first.verdict.checks
    )
    # What broke in a further run still broke.
    faults = tuple(
        replace(fault, headline=f"{fault.headline}, in attempt {attempts.index(attempt) + 1}")
        for attempt in later
        for fault in attempt.verdict.faults
    )
    failed = tuple(c for run in later if run.purpose == "record" for c in run.verdict.checks if not c.passed)
    retried = tuple(
        f"attempt {number}: {attempt.verdict.faults[0].headline}, so it was retried"
        if attempt.displaced
        else f"attempt {number} {attempt.verdict.faults[0].headline}, so it was retried alone on the host"
        for number, attempt in enumerate(attempts[:-1], 1)
        if attempt.transient or attempt.displaced
    )
    return replace(
        first.verdict,
        faults=first.verdict.faults + faults,
        checks=checks + failed,
        warnings=retried + first.verdict.warnings,
    )


def slow_runs(attempts: Sequence[Attempt]) -> tuple[int, int]:
    """How many runs were too slow, and how many were timed."""
    timed = [run for run in attempts if any(check.failure == "throughput" for check in run.verdict.checks)]
    return sum("throughput" in run.verdict.failures for run in timed), len(timed)


def _speed_votes(runs: Sequence[Attempt]) -> dict[str, list[Check]]:
    votes: dict[str, list[Check]] = {}
    for run in runs:
        for check in run.verdict.checks:
            if check.failure == "throughput":
                votes.setdefault(check.metric, []).append(check)
    return votes
