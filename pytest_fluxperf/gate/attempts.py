"""Decides which attempt comes next, and turns all the attempts of a case into one verdict."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Literal

from pytest_fluxperf.gate.baselines.store import BaselineMatch
from pytest_fluxperf.gate.measured_run import MeasuredRun
from pytest_fluxperf.gate.verdict import Check, Verdict
from pytest_fluxperf.gate.weights import repeats

Purpose = Literal["first", "retry", "confirm", "record", "repeat"]
"""Why an attempt is made. A `retry` follows a port clash or a lost node, a `confirm` measures the speed again, and a
`record` is a further run for a baseline. A `repeat` is a short run that shows whether the weights move in the same way
each time."""
_NOT_SEEDED = (
    "its weights move in another way in each run, so only the size of their update is gated; "
    "seed the script to gate its direction too"
)


@dataclass(frozen=True)
class Attempt:
    """A measured run together with its baseline and its verdict."""

    purpose: Purpose
    run: MeasuredRun
    match: BaselineMatch
    verdict: Verdict
    waited: float
    """The seconds that it waited for its lease."""
    alone: bool = False

    @property
    def transient(self) -> bool:
        """Whether the attempt failed only because of another process on the host."""
        faults = self.verdict.faults
        return len(faults) == 1 and faults[0].transient and all(check.passed for check in self.verdict.checks)

    @property
    def displaced(self) -> bool:
        """Whether the attempt lost its nodes before it was done."""
        return self.run.end.displaced and not self.verdict.complete


@dataclass(frozen=True)
class NextAttempt:
    purpose: Purpose
    alone: bool = False


def next_attempt(attempts: Sequence[Attempt], confirmations: int, recordings: int) -> NextAttempt | None:
    """Return the attempt that is due, or None. `recordings` is the number of runs for a baseline, or else 0."""
    if not attempts:
        return NextAttempt("first")
    # A script with a fixed port would clash again, so once an attempt was alone on the host, all later ones are.
    last, alone = attempts[-1], any(attempt.alone for attempt in attempts)
    again = "retry" if last.purpose == "first" else last.purpose
    if last.transient and not alone:
        return NextAttempt(again, alone=True)
    if last.displaced and not any(attempt.displaced for attempt in attempts[-2:-1]):
        return NextAttempt(again, alone)
    if not last.verdict.complete:
        return None
    runs = counted_attempts(attempts)
    if recordings:
        if last.verdict.failures:
            return None
        if len(runs) < recordings:
            return NextAttempt("record", alone)
        is_unknown = runs[0].run.fingerprint and weights_repeat(attempts) is None and last.purpose != "repeat"
        return NextAttempt("repeat", alone) if is_unknown else None
    failed = [check for check in runs[0].verdict.checks if not check.passed]
    if runs[0].verdict.faults or not failed or not all(map(is_speed, failed)) or last.verdict.faults:
        return None
    majority = (confirmations + 1) / 2
    undecided = any(
        max(sum(check.passed for check in votes), sum(not check.passed for check in votes)) <= majority
        for votes in _speed_votes(runs).values()
        if not votes[0].passed
    )
    return NextAttempt("confirm", alone) if undecided and len(runs) <= confirmations else None


def counted_attempts(attempts: Sequence[Attempt]) -> list[Attempt]:
    """Return the attempts whose figures count: all but those that were retried, and a `repeat`."""
    return [attempt for attempt in _not_retried(attempts) if attempt.purpose != "repeat"]


def weights_repeat(attempts: Sequence[Attempt]) -> bool | None:
    """Return whether the weights move in the same way in each run, or None if the attempts do not show that."""
    first, *later = _not_retried(attempts)
    fingerprint, tolerance = first.run.fingerprint, first.run.case.tolerance_for("weights")
    if not (fingerprint and tolerance):
        return None
    further = [one.run.measurement for one in later if one.purpose != "confirm"]
    if further:
        return all(repeats(fingerprint, run.weight_reports, tolerance) for run in further)
    # A run that moved as the baseline's did has repeated it, which saves the further run.
    recorded = first.match.figures.weights if first.match.figures else None
    return True if recorded and repeats(recorded, first.run.measurement.weight_reports, tolerance) else None


def final_verdict(attempts: Sequence[Attempt]) -> Verdict:
    """Return the first run's verdict, with its speed judged by the median run.

    The median run agrees with the majority of the runs, where there is a majority.
    """
    first, *later = _not_retried(attempts)
    votes = _speed_votes(counted_attempts(attempts))
    checks = tuple(
        check.with_measured(median(vote.measured or 0.0 for vote in votes[key]))
        if key in votes and not check.passed
        else check
        for key, check in _numbered(first.verdict.checks)
    )
    troubles = tuple(
        f"attempt {number}: {trouble}" if len(attempts) > 1 else trouble
        for number, attempt in enumerate(attempts, 1)
        if "throughput" in attempt.verdict.failures
        for trouble in attempt.run.device_troubles
    )
    if troubles and (slow := next((c for c in checks if c.failure == "throughput" and not c.passed), None)):
        checks = tuple(replace(check, detail="\n".join(troubles)) if check is slow else check for check in checks)
    # A fault in a later run fails the case too.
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
    unseeded = [_NOT_SEEDED] if weights_repeat(attempts) is False else []
    return replace(
        first.verdict,
        faults=first.verdict.faults + faults,
        checks=checks + failed,
        warnings=(*retried, *first.verdict.warnings, *troubles, *unseeded),
    )


def confirmation_end(first: Attempt) -> int | None:
    """Return the step at which a confirmation may stop. It may not if a metric, such as a latency, was too slow."""
    speed, failed = first.run.measurement.speed, {check.metric for check in first.verdict.checks if not check.passed}
    is_the_steps = failed and failed <= {"throughput", "reference_throughput"}
    return (first.run.case.measure.window or speed.window)[1] if speed and is_the_steps else None


def is_speed(check: Check) -> bool:
    """Return whether a check is of a speed, so that its failure needs confirming."""
    return check.failure == "throughput" or check.metric == "reference_throughput"


def slow_runs(attempts: Sequence[Attempt]) -> tuple[int, int]:
    """Return how many runs were too slow, and how many were timed."""
    timed = [run for run in attempts if any(check.failure == "throughput" for check in run.verdict.checks)]
    return sum("throughput" in run.verdict.failures for run in timed), len(timed)


def _not_retried(attempts: Sequence[Attempt]) -> list[Attempt]:
    return [attempt for attempt in attempts if attempt is attempts[-1] or not (attempt.transient or attempt.displaced)]


def _speed_votes(runs: Sequence[Attempt]) -> dict[tuple[str, int], list[Check]]:
    votes: dict[tuple[str, int], list[Check]] = {}
    for run in runs:
        for key, check in _numbered(run.verdict.checks):
            if is_speed(check):
                votes.setdefault(key, []).append(check)
    return votes


def _numbered(checks: Sequence[Check]) -> Iterator[tuple[tuple[str, int], Check]]:
    """Yield each check with a key of its own. A program may report a metric that is named `throughput` too."""
    seen = Counter[str]()
    for check in checks:
        seen[check.metric] += 1
        yield (check.metric, seen[check.metric]), check
