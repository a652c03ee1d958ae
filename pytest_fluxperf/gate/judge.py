"""Gives the verdict on one measured run."""

from dataclasses import replace

from pytest_fluxperf.errors import Fault
from pytest_fluxperf.gate import checks
from pytest_fluxperf.gate.against_baseline import check_against_baseline
from pytest_fluxperf.gate.baselines.store import BaselineMatch
from pytest_fluxperf.gate.coverage import gaps_to_baseline
from pytest_fluxperf.gate.measured_run import MeasuredRun
from pytest_fluxperf.gate.soundness import LET_IT_FINISH
from pytest_fluxperf.gate.verdict import Check, Verdict


def judge(run: MeasuredRun, match: BaselineMatch, *, recording: bool, speed_only: bool) -> Verdict:
    """Judge a run by its baseline. A run that is being recorded only has to be complete and pass its own checks."""
    if run.faults:
        return Verdict(run.faults, () if recording else _failed_loss_curve(run, match), complete=False)
    if run.end.ended_by == "loss" and (failed := _failed_loss_curve(run, match)):
        return Verdict(checks=tuple(replace(c, detail=f"{c.detail}\n{LET_IT_FINISH}") for c in failed), complete=False)
    if gaps := gaps_to_baseline(run, match.figures) or run.gaps:
        return Verdict(gaps, () if recording else _failed_loss_curve(run, match), complete=False)
    own = tuple(checks.own_checks(run.measurement.checks))
    if run.case.origin.overridden and match.figures is None and not match.damaged:
        if recording:
            fix = "Write the settings in the case file, and record that."
            return Verdict((Fault("no-baseline", "cannot be recorded with --fluxperf-set", fix),), own)
        return Verdict(checks=own, not_gated={"all": "--fluxperf-set leaves no baseline that fits"})
    unfit = (match.fault,) if match.fault and (match.damaged or not recording) else ()
    if recording or match.figures is None:
        return Verdict(unfit, own)
    verdict = check_against_baseline(run.case, run.measurement, match.figures, match.shared)
    if speed_only:
        speed = tuple(check for check in verdict.checks if check.failure == "throughput")
        return Verdict(() if speed else verdict.faults, speed)
    return replace(verdict, faults=unfit or verdict.faults, checks=verdict.checks + own)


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
