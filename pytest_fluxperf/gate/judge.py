"""Gives the verdict on one measured run."""

import math
from dataclasses import replace
from functools import partial
from statistics import median

from pytest_fluxperf.errors import Fault
from pytest_fluxperf.gate import checks
from pytest_fluxperf.gate.against_baseline import check_against_baseline
from pytest_fluxperf.gate.against_reference import check_against_reference, joined
from pytest_fluxperf.gate.baselines.store import BaselineMatch
from pytest_fluxperf.gate.faults.coverage import Coverage, coverage_for_recording, coverage_of, unrecordable_weights
from pytest_fluxperf.gate.faults.soundness import LET_IT_FINISH
from pytest_fluxperf.gate.measured_run import MeasuredRun
from pytest_fluxperf.gate.metric_rules import rules_for
from pytest_fluxperf.gate.recording.candidate import can_be_recorded, figures_of
from pytest_fluxperf.gate.verdict import Check, Verdict
from pytest_fluxperf.metrics.measurement import mean
from pytest_fluxperf.wording import number


def judge(run: MeasuredRun, match: BaselineMatch, *, speed_only: bool) -> Verdict:
    """Judge a run by its baseline, and by its reference if the case names one."""
    verdict = _by_its_baseline(run, match, speed_only)
    if not verdict.complete:
        return verdict
    return joined(verdict, check_against_reference(run, match.reference, speed_only=speed_only))


def _by_its_baseline(run: MeasuredRun, match: BaselineMatch, speed_only: bool) -> Verdict:
    figures, loss_so_far = match.figures, partial(_failed_loss_curve, run, match)
    if run.faults:
        return Verdict(run.faults, loss_so_far(), complete=False)
    if run.end.ended_by == "loss" and (failed := loss_so_far()):
        return Verdict(checks=tuple(replace(c, detail=f"{c.detail}\n{LET_IT_FINISH}") for c in failed), complete=False)
    if figures is None:
        verdict = _without_comparison(run, coverage_for_recording(run, None))
        # With an override there may well be no baseline. One that only shortens the run must not hide a stale one.
        is_stale = run.case.origin.shortened and match.baseline is not None
        if run.case.origin.overridden and verdict.complete and not (match.damaged or is_stale):
            return replace(verdict, not_gated={"all": "--fluxperf-set leaves no baseline that fits"})
        return replace(verdict, faults=verdict.faults or tuple(filter(None, [match.fault])))
    coverage = coverage_of(run, figures, shortened=match.shortened, speed_only=speed_only)
    if coverage.gaps:
        return Verdict(coverage.gaps, () if run.zero_loss else loss_so_far(), complete=False)
    verdict = check_against_baseline(run, match, figures, resumed=coverage.resumed, confirming=speed_only)
    faults = coverage.lacks + verdict.faults
    if speed_only:
        speed = tuple(check for check in verdict.checks if check.failure == "throughput")
        return Verdict(() if speed else faults, speed)
    own = _without_comparison(run, coverage)
    if not (faults or verdict.checks or own.checks):
        faults = (_nothing_was_checked(verdict),)
    shortened = [f"it is judged on the first {figures.last_step} steps of its baseline"] * match.shortened
    return replace(
        verdict,
        faults=(match.fault,) if match.fault else faults,
        checks=verdict.checks + own.checks,
        warnings=(*shortened, *verdict.warnings, *own.warnings),
        partial=coverage.resumed or match.shortened,
    )


def judge_for_recording(run: MeasuredRun, match: BaselineMatch, first: MeasuredRun | None) -> Verdict:
    """Judge whether a run may be recorded. It must cover the `first` run of this recording, or else the baseline."""
    if run.faults:
        return Verdict(run.faults, complete=False)
    figures = figures_of(run.case, [first.measurement], [first.measurement], None) if first else match.figures
    verdict = _without_comparison(run, coverage_for_recording(run, figures))
    slowed = (f"its baseline may be too slow, since {trouble}" for trouble in run.device_troubles)
    verdict = replace(verdict, warnings=(*verdict.warnings, *slowed, *_learning_unchecked(run)))
    if verdict.complete and not first:
        verdict = replace(verdict, warnings=(*verdict.warnings, *_reference_warnings(run, match)))
    if verdict.complete and not first and (fault := unrecordable_weights(run)):
        return replace(verdict, faults=(fault,), complete=False)
    if verdict.complete and match.fault and match.damaged:
        return replace(verdict, faults=(match.fault,))
    if verdict.complete and not can_be_recorded(run.case, match):
        fix = "Write the settings in the case file, and record that."
        return replace(verdict, faults=(Fault("no-baseline", "cannot be recorded with --fluxperf-set", fix),))
    return verdict


def _without_comparison(run: MeasuredRun, coverage: Coverage) -> Verdict:
    """Return the part of a verdict that needs no baseline: the run's gaps, its own checks, and its warnings."""
    if coverage.gaps:
        return Verdict(coverage.gaps, complete=False)
    warnings = (*run.measurement.warnings, *coverage.warnings, *_other_batch_size(run))
    return Verdict(checks=tuple(checks.own_checks(run.measurement.checks)), warnings=warnings)


def _reference_warnings(run: MeasuredRun, match: BaselineMatch) -> list[str]:
    """Return how the gate will fail. A baseline may be recorded before its reference is, or before a port is right."""
    verdict = check_against_reference(run, match.reference)
    failed = [*(fault.headline for fault in verdict.faults), *(c.headline for c in verdict.checks if not c.passed)]
    return [f"it will fail as 'reference': {headline}" for headline in failed]


def _other_batch_size(run: MeasuredRun) -> list[str]:
    case, samples = run.case, run.measurement.series.get("samples")
    if not samples or not (case.origin.written.get("batch_size") or case.measure.samples_per_step):
        return []
    # The last batch of an epoch is often smaller, and a count that is worked out from a rate is a little off.
    usual = median(samples.values)
    if any(math.isclose(count, case.samples_per_step, rel_tol=0.01) for count in (usual, max(samples.values))):
        return []
    return [
        f"it reports {number(usual)} samples a step, and the case says {number(case.samples_per_step)}; "
        "correct 'batch_size', 'grad_accum' or 'measure.samples_per_step'"
    ]


def _learning_unchecked(run: MeasuredRun) -> list[str]:
    """Return a warning if a training that had stopped learning would stay inside every tolerance."""
    case, measurement = run.case, run.measurement
    loss, tolerance = measurement.series.get("loss"), case.tolerance_for("loss")
    if not (loss and tolerance) or len(loss) < 2 or run.fingerprint or measurement.outputs:
        return []
    named = rules_for(case, {*measurement.metrics, *measurement.series} - {"loss"})
    if any(rule.tolerance and rule.portable for rule in named.values()):
        return []
    count = max(len(loss) // 10, 1)
    start, end = mean(loss.values[:count]), mean(loss.values[-count:])
    if abs(end - start) > tolerance.width(end) or tolerance.exact:
        return []
    fix = "tighten that tolerance" if case.instrument else "set 'instrument: true' to gate its weights"
    return [
        f"its loss moves only from {number(start)} to {number(end)}, which is within its tolerance of {tolerance}, "
        f"so a training that has stopped learning would pass; {fix}"
    ]


def _nothing_was_checked(verdict: Verdict) -> Fault:
    reasons = "".join(f"{name}: {why}\n" for name, why in verdict.not_gated.items())
    fix = "Turn a tolerance on, report a loss or step times, or record a baseline for this platform."
    return Fault("no-metrics", "nothing was checked", reasons + fix)


def _failed_loss_curve(run: MeasuredRun, match: BaselineMatch) -> tuple[Check, ...]:
    """Return the check of the loss curve so far, if it has failed for another reason than a NaN."""
    curve = match.figures.curves.get("loss") if match.figures else None
    loss, tolerance = run.measurement.series.get("loss"), run.case.tolerance_for("loss")
    if not (curve and loss and tolerance):
        return ()
    if run.measurement.first_non_finite is not None:
        loss = loss.between(0, run.measurement.first_non_finite - 1)
    check = checks.check_curve("loss", loss, curve, tolerance)
    return (check,) if check.step is not None and len(loss) > 2 else ()
