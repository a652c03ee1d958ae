"""Finds what is missing from a run that did not break: steps, or figures that it must report."""

from collections.abc import Iterator

from pytest_fluxperf.cases.workload import required_reports
from pytest_fluxperf.errors import Fault
from pytest_fluxperf.gate.baselines.model import Figures
from pytest_fluxperf.gate.measured_run import MeasuredRun

_BUILT_IN = ("throughput", "loss", "memory")


def gaps_in(run: MeasuredRun, speed_only: bool) -> tuple[Fault, ...]:
    """Return what the run lacks of all that its case asks for.

    A run that is made for its speed alone may be stopped before its closing figures, so it needs only its steps.
    """
    gap = _missing_steps(run, _expected_end(run)) or (None if speed_only else _missing_figures(run))
    return (gap,) if gap else ()


def gaps_to_baseline(run: MeasuredRun, figures: Figures | None) -> tuple[Fault, ...]:
    """Return a fault if the run ended before its baseline did, where nothing else says how long it should be."""
    if not (figures and figures.last_step) or run.reached_its_stop or _expected_end(run):
        return ()
    gap = _missing_steps(run, (figures.last_step, "the baseline's last step"))
    return (gap,) if gap else ()


def _expected_end(run: MeasuredRun) -> tuple[int, str] | None:
    """Return the step that the run should have reached, and where that number comes from."""
    if run.reached_its_stop:
        return None
    ends = ((run.case.steps, "the case's 'steps'"), (run.measurement.total, "the total that the log announces"))
    natural = next(((step, source) for step, source in ends if step), None)
    if run.case.stop_after and (natural is None or run.case.stop_after < natural[0]):
        return run.case.stop_after, "the case's 'stop_after'"
    return natural


def _missing_steps(run: MeasuredRun, expected: tuple[int, str] | None) -> Fault | None:
    measurement = run.measurement
    if measurement.problems:
        return Fault("no-metrics", "reported something that cannot be read", "\n".join(measurement.problems))
    other_work = measurement.metrics or measurement.outputs or measurement.checks or measurement.item_statuses
    if measurement.last_step is None:
        if required_reports(run.case).steps and (run.case.workload or expected or not other_work):
            return Fault("no-metrics", "reported no steps", run.looked_for)
    elif not (other_work or measurement.series):
        fix = "Report either, so that it can be checked."
        return Fault("no-metrics", "reported steps with no loss and no time", fix)
    elif expected and not measurement.reached(expected[0]):
        fix = f"That number is {expected[1]}. If the run is meant to be shorter, set 'steps' in the case."
        return Fault(
            "incomplete", f"ended at step {measurement.last_step} of {expected[0]}", f"{fix}\n\n{run.log_tail}"
        )
    return None


def _missing_figures(run: MeasuredRun) -> Fault | None:
    was_stopped = run.reached_its_stop and run.stop_at != run.case.steps
    lacking = [*(() if was_stopped else _required_by_workload(run)), *_asked_for_by_case(run)]
    if not lacking:
        return None
    if named := [name for name in lacking if name in run.case.tolerance]:
        fix = f"The case gives '{named[0]}' a tolerance. Report it under that name, or remove the tolerance."
    elif lacking[-1].startswith("step times"):
        fix = "Report 'seconds' with each step and check 'measure.window', or set 'tolerance: {throughput: off}'."
    else:
        fix = "Its workload must report these."
    return Fault("no-metrics", f"did not report {', '.join(dict.fromkeys(lacking))}", fix)


def _required_by_workload(run: MeasuredRun) -> Iterator[str]:
    required, measurement = required_reports(run.case), run.measurement
    yield from (name for name in required.metrics if name not in measurement.metrics and not name.endswith("*"))
    reported = {"outputs": measurement.outputs, "checks": measurement.checks, "verdicts": measurement.item_statuses}
    yield from (kind for kind, values in reported.items() if getattr(required, kind) and not values)


def _asked_for_by_case(run: MeasuredRun) -> Iterator[str]:
    case, measurement = run.case, run.measurement
    for name, tolerance in case.tolerance.items():
        if tolerance and name not in (*_BUILT_IN, *measurement.series, *measurement.metrics):
            yield name
    asked = case.tolerance.get("throughput") or (case.measure.window and case.tolerance_for("throughput"))
    if measurement.last_step is not None and asked and not measurement.speed:
        yield "step times in the window" if case.measure.window else "step times"
