"""Whether a run is sound at all, before any baseline comes into it."""

import math
import re
from collections.abc import Iterator

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.values import Accelerator, keyword
from pytest_fluxperf.cases.workload import owed_by
from pytest_fluxperf.gate.verdict import Fault
from pytest_fluxperf.launch.diagnosis import Cause
from pytest_fluxperf.launch.executor import Run
from pytest_fluxperf.metrics.measurement import Measurement
from pytest_fluxperf.wording import counted, duration

LET_IT_FINISH = "The run was stopped early. To let it finish, add --fluxperf-no-early-stop."
_BUILT_IN = ("throughput", "loss", "memory")


def ending_fault(case: Case, run: Run, measurement: Measurement, cause: Cause | None, tail: str) -> Fault | None:
    """`cause` is what the log says of a crash, and `tail` is the log's end."""
    where = "" if measurement.last_step is None else f" after step {measurement.last_step}"
    match run.ended_by:
        case "interrupted":
            return Fault("interrupted", f"{run.detail or 'was interrupted'}{where}")
        case "lost" if run.displaced:
            return Fault("no-devices", f"{run.detail}{where}", "That says nothing about the case; run it again.")
        case "error" | "lost":
            return Fault("crash", run.detail, tail)
        case "timeout":
            limit = run.detail or f"its 'timeout' is {duration(case.timeout or 0)}"
            return Fault("timeout", f"timed out{where}: {limit}", tail)
        case "stall":
            quiet = duration(case.stall_timeout or 0)
            return Fault("stall", f"stalled{where}: no new step and no output for {quiet}, its 'stall_timeout'", tail)
    if cause is None:
        return None
    steps = "" if measurement.last_step is None else f"Its last step was {measurement.last_step}.\n\n"
    return Fault(cause.failure, cause.headline, steps + cause.excerpt, cause.transient)


def wrong_devices(case: Case, accelerator: Accelerator, world_size: int | None, device: str | None) -> Fault | None:
    if world_size not in (None, case.devices):
        return Fault(
            "wrong-devices",
            f"ran with a world size of {world_size} on a lease of {counted(case.devices, 'device')}",
            "See that the case has a 'launcher', or that its script starts one process for each of {devices}.",
        )
    kind = re.search("npu|cuda|gpu|cpu|ascend", (device or "").lower())
    if device and (not kind or keyword(kind[0]) != accelerator):
        return Fault(
            "wrong-devices",
            f"ran on '{device}' with a lease on {accelerator}",
            "See that the framework is built for this accelerator and does not fall back to another.",
        )
    return None


def non_finite(measurement: Measurement, stopped: bool) -> Fault | None:
    if (step := measurement.first_non_finite) is not None:
        value = measurement.series["loss"].at(step)
        return Fault("non-finite", f"the loss is {value} at step {step}", LET_IT_FINISH if stopped else "")
    for name, figure in measurement.metrics.items():
        if not math.isfinite(figure):
            return Fault("non-finite", f"the metric {name} is {figure}")
    return None


def shortfall(case: Case, measurement: Measurement, expected: tuple[int, str] | None, looked_for: str) -> Fault | None:
    """How a run that ended well falls short in its steps. `expected` is its last step, and who says so."""
    owed = owed_by(case)
    if measurement.problems:
        return Fault("no-metrics", "reported something that cannot be read", "\n".join(measurement.problems))
    other_work = measurement.metrics or measurement.outputs or measurement.checks or measurement.verdicts
    if measurement.last_step is None:
        if owed.steps and (case.workload or expected or not other_work):
            return Fault("no-metrics", "reported no steps", looked_for)
    elif not (other_work or measurement.series):
        return Fault(
            "no-metrics", "reported steps with no loss and no time", "Report either, so that it can be checked."
        )
    elif expected and not measurement.reached(expected[0]):
        return Fault(
            "incomplete",
            f"ended at step {measurement.last_step} of {expected[0]}",
            f"That number is {expected[1]}. If the run is meant to be shorter, set 'steps' in the case.",
        )
    return None


def unreported(case: Case, measurement: Measurement, stopped: bool) -> Fault | None:
    """What the workload owes, and what the case asks to have checked. A run that was `stopped` owes only steps."""
    lacking = [*(() if stopped else _owing(case, measurement)), *_asked_for(case, measurement)]
    if not lacking:
        return None
    return Fault("no-metrics", f"did not report {', '.join(dict.fromkeys(lacking))}", _how_to_report(case, lacking))


def expected_end(case: Case, measurement: Measurement, baseline_end: int | None) -> tuple[int, str] | None:
    ends = (
        (case.steps, "the case's 'steps'"),
        (measurement.total, "the total that the log announces"),
        (baseline_end, "the baseline's last step"),
    )
    natural = next(((step, source) for step, source in ends if step), None)
    if case.stop_after and (natural is None or case.stop_after < natural[0]):
        return case.stop_after, "the case's 'stop_after'"
    return natural


def _owing(case: Case, measurement: Measurement) -> Iterator[str]:
    owed = owed_by(case)
    yield from (name for name in owed.metrics if name not in measurement.metrics and not name.endswith("*"))
    yield from (
        form for form in ("outputs", "checks", "verdicts") if getattr(owed, form) and not getattr(measurement, form)
    )


def _asked_for(case: Case, measurement: Measurement) -> Iterator[str]:
    for name, tolerance in case.tolerance.items():
        if tolerance and name not in (*_BUILT_IN, *measurement.series, *measurement.metrics):
            yield name
    asked = case.tolerance.get("throughput") or (case.measure.window and case.tolerance_for("throughput"))
    if measurement.last_step is not None and asked and not measurement.speed:
        yield "step times in the window" if case.measure.window else "step times"


def _how_to_report(case: Case, lacking: list[str]) -> str:
    if named := [name for name in lacking if name in case.tolerance]:
        return f"The case gives '{named[0]}' a tolerance. Report it under that name, or remove the tolerance."
    if lacking[-1].startswith("step times"):
        return "Report 'seconds' with each step and check 'measure.window', or set 'tolerance: {throughput: off}'."
    return "Its workload owes these."
