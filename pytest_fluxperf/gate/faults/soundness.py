"""Decides whether a run is sound, which needs no baseline."""

import math
import re
from dataclasses import replace

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.values import keyword
from pytest_fluxperf.errors import Fault
from pytest_fluxperf.gate.faults.coverage import gaps_in, holes_in
from pytest_fluxperf.gate.faults.dead_run import dead_gradients, zero_loss
from pytest_fluxperf.gate.measured_run import MeasuredRun
from pytest_fluxperf.launch.executor import Lease
from pytest_fluxperf.metrics.measurement import Measurement
from pytest_fluxperf.metrics.readings import Readings
from pytest_fluxperf.wording import counted, duration

LET_IT_FINISH = "The run was stopped early. To let it finish, add --fluxperf-no-early-stop."


def with_soundness(
    run: MeasuredRun, crash: Fault | None, steps_only: bool, in_a_file: Fault | None = None
) -> MeasuredRun:
    """Return the run with its faults, or else its gaps.

    `crash` is what its own output says about a crash, and `in_a_file` what its other output files do.
    """
    case, measurement = run.case, run.measurement
    # A run that got to where it was to be stopped is complete, whatever it did before the signal reached it.
    overran = run.reached_its_stop and run.end.ended_by != "error" and run.stop_at != (case.steps or measurement.total)
    found = (
        in_a_file,
        None if overran or (in_a_file and run.end.ended_by == "exit") else _bad_ending(run, crash),
        _non_finite(run) or dead_gradients(case, measurement),
        wrong_devices(case, run.lease, measurement),
    )
    if faults := tuple(filter(None, found)):
        return replace(run, faults=faults)
    holes = () if steps_only else holes_in(run)
    return replace(run, gaps=gaps_in(run, steps_only), holes=holes, zero_loss=zero_loss(case, measurement))


def wrong_devices(case: Case, lease: Lease, reported: Readings | Measurement) -> Fault | None:
    """Return a fault if the world size or the device that a run reports is not that of its lease."""
    accelerator, world_size, device = lease.accelerator, reported.world_size, reported.device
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
    leased = {uuid.removeprefix("GPU-") for node in lease.nodes for uuid in node.uuids}
    if leased and (others := [uuid for uuid in reported.uuids if uuid.removeprefix("GPU-") not in leased]):
        return Fault(
            "wrong-devices",
            f"saw the GPU {others[0]}, which is not in its lease",
            "See that the script sets neither CUDA_VISIBLE_DEVICES nor CUDA_DEVICE_ORDER itself.",
        )
    return None


def _bad_ending(run: MeasuredRun, crash: Fault | None) -> Fault | None:
    end, last_step, tail = run.end, run.measurement.last_step, run.log_tail
    where = "" if last_step is None else f" after step {last_step}"
    match end.ended_by:
        case "interrupted":
            return Fault("interrupted", f"{end.detail or 'was interrupted'}{where}")
        case "lost" if end.displaced:
            return Fault("no-devices", f"{end.detail}{where}", "That says nothing about the case; run it again.")
        case "error" | "lost":
            return Fault("crash", end.detail, tail)
        case "timeout":
            limit = end.detail or f"its 'timeout' is {duration(run.case.timeout or 0)}"
            return Fault("timeout", f"timed out{where}: {limit}", tail)
        case "stall":
            quiet = duration(run.case.stall_timeout or 0)
            return Fault("stall", f"stalled{where}: no new step and no output for {quiet}, its 'stall_timeout'", tail)
    if crash is None:
        return None
    steps = "" if last_step is None else f"Its last step was {last_step}.\n\n"
    return replace(crash, detail=steps + crash.detail)


def _non_finite(run: MeasuredRun) -> Fault | None:
    measurement = run.measurement
    if measurement.non_finite_loss:
        step, loss = measurement.non_finite_loss
        advice = LET_IT_FINISH if run.end.ended_by == "non-finite" else ""
        return Fault("non-finite", f"the loss is {loss} at step {step}", advice)
    for name, figure in measurement.metrics.items():
        if not math.isfinite(figure):
            return Fault("non-finite", f"the metric {name} is {figure}")
    return None
