"""Compares a run with a run of another variant. For speed it gives one value a round, which `sequential` judges."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.values import Tolerance
from pytest_fluxperf.gate import checks
from pytest_fluxperf.gate.against_baseline import check_against_baseline
from pytest_fluxperf.gate.baselines.store import BaselineMatch
from pytest_fluxperf.gate.comparing.sequential import Decision
from pytest_fluxperf.gate.curve import curve_of
from pytest_fluxperf.gate.faults.coverage import coverage_of
from pytest_fluxperf.gate.measured_run import MeasuredRun
from pytest_fluxperf.gate.metric_rules import Rule, rules_for
from pytest_fluxperf.gate.recording.candidate import figures_of
from pytest_fluxperf.gate.verdict import Verdict
from pytest_fluxperf.gate.weights import repeats
from pytest_fluxperf.metrics.measurement import mean
from pytest_fluxperf.metrics.readings import BUILT_IN_SERIES, Series
from pytest_fluxperf.metrics.speed import speed_of

# The series that are no figures of the script's own. The tolerance named `throughput` is for the speed of the steps.
_NOT_THE_SCRIPTS = {*BUILT_IN_SERIES, "throughput"}
_WIDENINGS = (1, 2, 4, 8, 16, 32, 64)


def check_against_run(run: MeasuredRun, other: MeasuredRun, further: Sequence[MeasuredRun] = ()) -> Verdict:
    """Check a sound run's loss, weights, memory and metrics as if the `other` run were its baseline.

    They are compared over the steps that both were meant to have. `further` are more runs of the other variant. They
    show how far it differs from itself, as a script with no seed does.
    """
    case, notes = _without_time_gates(run), []
    if (factor := _loss_noise(case, other, further)) > 1 and (tolerance := case.tolerance_for("loss")):
        wider = _widened(tolerance, 2 * factor)
        case = case.model_copy(update={"tolerance": {**case.tolerance, "loss": wider}})
        notes.append(f"the other side's loss differs from run to run, so its tolerance is widened to {wider}; seed it")
    ours, theirs = _over_common_steps(replace(run, case=case), other)
    match = as_baseline(case, theirs, further)
    assert match.figures
    if match.figures.weights and case.tolerance_for("weights") and not match.figures.weights.repeats:
        notes.append("the other side's weights were not seen to repeat, so only the size of their update is gated")
    coverage = coverage_of(ours, match.figures, shortened=False, speed_only=False)
    if coverage.gaps:
        return Verdict(coverage.gaps, complete=False)
    verdict = check_against_baseline(ours, match, match.figures, resumed=coverage.resumed, confirming=False)
    if (last := ours.measurement.last_step) != run.measurement.last_step:
        note = f"compared at step {last}, where the other side's run ends"
        own = (replace(one, detail=one.detail or note) if one.metric == "final_loss" else one for one in verdict.checks)
        verdict = replace(verdict, checks=tuple(own))
    timed = {"throughput", "wall_seconds", *reported_times(run)}
    # A figure that only this side has is no failure.
    new = [fault.headline.replace("has no baseline for", "the other side does not report") for fault in verdict.faults]
    return Verdict(
        faults=tuple(replace(fault, detail="Report it again, or turn its tolerance off.") for fault in coverage.lacks),
        checks=(*verdict.checks, *checks.own_checks(run.measurement.checks)),
        not_gated={name: why for name, why in verdict.not_gated.items() if name not in timed},
        warnings=(*notes, *coverage.warnings, *verdict.warnings, *new),
    )


def as_baseline(case: Case, other: MeasuredRun, further: Sequence[MeasuredRun] = ()) -> BaselineMatch:
    """Return the figures of the other variant's run in the form of a baseline that holds no times."""
    fingerprint, tolerance = other.fingerprint, case.tolerance_for("weights")
    if fingerprint and tolerance:
        reports = [run.measurement.weight_reports for run in further]
        has_seed = all(repeats(fingerprint, one, tolerance) for one in reports if one)
        # A run that was stopped has no report for its last step.
        end = {} if other.end.succeeded and not other.stop_at else {"final_step": None, "final_updates": ()}
        fingerprint = fingerprint.model_copy(update={"repeats": has_seed, **end})
    figures = figures_of(case, [other.measurement], [other.measurement], None).model_copy(
        update={"throughput": (), "weights": fingerprint, "sampled_memory_bytes": other.sampled_memory_bytes}
    )
    return BaselineMatch(other.lease.platform, figures=figures)


def reported_times(run: MeasuredRun) -> dict[str, Rule]:
    """Return the rules of the times and rates that the script reports itself, and that are gated."""
    measurement = run.measurement
    names = {*measurement.metrics, *measurement.series.keys() - _NOT_THE_SCRIPTS, "wall_seconds"}
    rules = rules_for(run.case, names).items()
    return {
        name: rule for name, rule in rules if rule.metric.kind == "throughput" and (rule.tolerance or rule.declared)
    }


def reported_time(run: MeasuredRun, name: str) -> float | None:
    """Return the value of one of the `reported_times`. That of a series is its mean."""
    series = run.measurement.series.get(name)
    whole_run = run.end.seconds if name == "wall_seconds" else None
    return run.measurement.metrics.get(name, mean(series.values) if series else whole_run)


def log_speed_ratio(
    ours: Sequence[float], theirs: Sequence[float], ours_alone: Sequence[float], theirs_alone: Sequence[float]
) -> float:
    """Return the logarithm of our speed over theirs, from the times of the same steps in a round of turns.

    A step in which the host stalled either side is left out on both. The times of each side's run alone show which
    slow steps are the code's own.
    """
    stalls = _stalls_of_the_host(ours, ours_alone) | _stalls_of_the_host(theirs, theirs_alone)
    here, there = (math.fsum(t for index, t in enumerate(times) if index not in stalls) for times in (ours, theirs))
    return math.log(there / here)


def _stalls_of_the_host(times: Sequence[float], alone: Sequence[float]) -> set[int]:
    """Return the indexes of the steps that the gate would set aside, unless they were slow in the run alone too."""
    speed = speed_of(Series(range(len(times)), times), 1, (0, len(times) - 1))
    usual, usual_alone = median(times), median(alone)
    return {at for at in (speed.set_aside if speed else ()) if alone[at] - usual_alone < (times[at] - usual) / 2}


def speed_tolerance(run: MeasuredRun, name: str) -> float | None:
    """Return by which share `throughput` or a reported time may get worse, or None if the case sets no limit."""
    tolerance = rules_for(run.case, [name])[name].tolerance
    value = run.measurement.throughput if name == "throughput" else reported_time(run, name)
    return None if tolerance is None else tolerance.width(value) / abs(value) if value else tolerance.rel


def is_tolerable(run: MeasuredRun, name: str, decision: Decision) -> bool:
    """Return whether a figure may pass. One that is undecided may if its interval lies within its tolerance."""
    if decision.verdict != "undecided":
        return decision.verdict != "slower"
    allowed = speed_tolerance(run, name)
    return allowed is None or (decision.low is not None and decision.low >= -allowed)


def is_judged_at_its_end(run: MeasuredRun) -> bool:
    """Return whether the run has a gated figure that a run which is stopped early would lack."""
    measurement = run.measurement
    rules = rules_for(run.case, {*measurement.metrics, *measurement.series.keys() - _NOT_THE_SCRIPTS})
    is_gated = any(rule.tolerance for rule in rules.values())
    has_closing_memory = measurement.peak_memory_bytes and "peak_memory_bytes" not in measurement.series
    is_gated |= bool(has_closing_memory and run.case.tolerance_for("memory"))
    return is_gated or bool(measurement.outputs or measurement.item_statuses or reported_times(run))


def _without_time_gates(run: MeasuredRun) -> Case:
    off = dict.fromkeys(("throughput", "wall_seconds", *reported_times(run)))
    return run.case.model_copy(update={"tolerance": {**run.case.tolerance, **off}})


def _over_common_steps(run: MeasuredRun, other: MeasuredRun) -> tuple[MeasuredRun, MeasuredRun]:
    """Cut both runs at the last step of the shorter one, unless ours is the shorter and nothing says it should be."""
    ours, theirs = run.measurement.last_step, other.measurement.last_step
    is_meant = run.case.last_step or run.measurement.total or run.reached_its_stop
    if ours is None or theirs is None or (ours < theirs and not is_meant):
        return run, other
    if ours == theirs and run.end.succeeded and other.end.succeeded:
        return run, other
    whole = run.end.succeeded and other.end.succeeded
    return _first_steps(run, min(ours, theirs), whole), _first_steps(other, min(ours, theirs), whole)


def _first_steps(run: MeasuredRun, last: int, keeps_closing_figures: bool) -> MeasuredRun:
    """Return the run as it would be had it been stopped at this step."""
    measurement = run.measurement
    series = {name: kept for name, whole in measurement.series.items() if (kept := whole.between(0, last))}
    loss, memory = series.get("loss"), series.get("peak_memory_bytes")
    tail = run.case.measure.tail or min(max(last // 10, 1), measurement.tail)
    measurement = replace(
        measurement,
        steps=measurement.steps[: bisect_right(measurement.steps, last)],
        last_step=last,
        series=series,
        tail=tail,
        final_loss=mean(loss.between(loss.steps[-1] - tail + 1, last).values) if loss else None,
        peak_memory_bytes=int(max(memory.values)) if memory else None,
        weight_reports=[report for report in measurement.weight_reports if report.get("step", 0) <= last],
    )
    if not keeps_closing_figures:
        measurement = replace(measurement, metrics={}, outputs={}, checks={}, item_statuses={})
    # The driver's samples are of the whole run, whose evaluation may take more memory than its steps.
    return replace(run, measurement=measurement, stop_at=last, holes=(), device_samples=None)


def _loss_noise(case: Case, other: MeasuredRun, further: Sequence[MeasuredRun]) -> int:
    """Return by which factor the tolerance of the loss must grow for the other variant to agree with itself."""
    tolerance, loss = case.tolerance_for("loss"), other.measurement.series.get("loss")
    curve = curve_of(loss) if loss else None
    if not (tolerance and curve):
        return 1
    losses = [series for run in further if (series := run.measurement.series.get("loss"))]

    def agrees(factor: int) -> bool:
        return all(checks.check_curve("loss", one, curve, _widened(tolerance, factor)).step is None for one in losses)

    # With `exact`, no factor helps. The difference is then a failure, as the case asks.
    return next(filter(agrees, _WIDENINGS), 1)


def _widened(tolerance: Tolerance, factor: float) -> Tolerance:
    return tolerance.model_copy(update={"rel": tolerance.rel * factor, "abs": tolerance.abs * factor})
