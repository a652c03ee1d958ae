"""The verdict on one attempt."""

from dataclasses import dataclass, replace

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.values import Accelerator
from pytest_fluxperf.gate import checks, faults
from pytest_fluxperf.gate.attempts import Purpose
from pytest_fluxperf.gate.judge import judge
from pytest_fluxperf.gate.store import Reference
from pytest_fluxperf.gate.verdict import Check, Fault, Verdict
from pytest_fluxperf.launch.diagnosis import Cause
from pytest_fluxperf.launch.executor import Run
from pytest_fluxperf.metrics.measurement import Measurement


@dataclass(frozen=True)
class Evidence:
    accelerator: Accelerator
    run: Run
    measurement: Measurement
    stop_at: int | None
    """The step at which the run was to be stopped."""
    cause: Cause | None
    tail: str
    looked_for: str


def assess(
    case: Case, evidence: Evidence, reference: Reference, purpose: Purpose, update: bool
) -> tuple[Verdict, bool]:
    """The verdict, and whether the run was sound."""
    measurement = evidence.measurement
    own = tuple(checks.own_checks(measurement.checks))
    if broken := _faults(case, evidence, reference, purpose):
        return Verdict(broken, _strayed(case, measurement, reference) if not update else ()), False
    if evidence.run.ended_by == "loss" and (strayed := _strayed(case, measurement, reference)):
        return Verdict(checks=tuple(replace(c, detail=f"{c.detail}\n{faults.LET_IT_FINISH}") for c in strayed)), False
    if case.origin.overridden and reference.figures is None and not reference.damaged:
        if update:
            fix = "Write the settings in the case file, and record that."
            return Verdict((Fault("no-baseline", "cannot be recorded with --fluxperf-set", fix),), own), True
        return Verdict(checks=own, not_gated={"all": "--fluxperf-set leaves no baseline that fits"}), True
    unfit = (reference.fault,) if reference.fault and (reference.damaged or not update) else ()
    if update or reference.figures is None:
        return Verdict(unfit, own), True
    verdict = judge(case, measurement, reference.figures, reference.shared)
    if purpose == "confirm":
        speed = tuple(check for check in verdict.checks if check.failure == "throughput")
        return Verdict(verdict.faults if not speed else (), speed), True
    return replace(verdict, faults=unfit or verdict.faults, checks=verdict.checks + own), True


def _faults(case: Case, evidence: Evidence, reference: Reference, purpose: Purpose) -> tuple[Fault, ...]:
    run, measurement, stop_at = evidence.run, evidence.measurement, evidence.stop_at
    # A run that got to where it was to be stopped is complete, whatever it did before the signal reached it.
    arrived = stop_at is not None and (measurement.last_step or 0) >= stop_at
    overran = arrived and run.ended_by != "error" and stop_at != (case.steps or measurement.total)
    found = [
        None if overran else faults.ending_fault(case, run, measurement, evidence.cause, evidence.tail),
        faults.non_finite(measurement, stopped=run.ended_by == "non-finite"),
        faults.wrong_devices(case, evidence.accelerator, measurement.world_size, measurement.device),
    ]
    if any(found) or (run.ended_by == "loss" and _strayed(case, measurement, reference)):
        return tuple(filter(None, found))
    baseline_end = reference.figures.last_step if reference.figures else None
    expected = None if arrived else faults.expected_end(case, measurement, baseline_end)
    shortfall = faults.shortfall(case, measurement, expected, evidence.looked_for)
    if shortfall and shortfall.failure == "incomplete":
        shortfall = replace(shortfall, detail=f"{shortfall.detail}\n\n{evidence.tail}")
    # A confirmation is for speed alone, and is stopped before the run's closing figures.
    if not shortfall and purpose != "confirm":
        shortfall = faults.unreported(case, measurement, stopped=arrived and stop_at != case.steps)
    return (shortfall,) if shortfall else ()


def _strayed(case: Case, measurement: Measurement, reference: Reference) -> tuple[Check, ...]:
    """The check of the loss curve so far, if it has failed for another reason than a NaN."""
    curve = reference.figures.curves.get("loss") if reference.figures else None
    loss, tolerance = measurement.series.get("loss"), case.tolerance_for("loss")
    if not (curve and loss and tolerance):
        return ()
    if measurement.first_non_finite is not None:
        loss = loss.between(0, measurement.first_non_finite - 1)
    check = checks.check_curve("loss", loss, curve, tolerance)
    return (check,) if check.step is not None and len(loss) > 2 else ()
