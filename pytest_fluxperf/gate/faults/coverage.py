"""The one place that asks what is missing from a run: it must cover what its case and its baseline cover."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.workload import required_reports
from pytest_fluxperf.errors import Fault
from pytest_fluxperf.gate.baselines.model import Figures
from pytest_fluxperf.gate.faults.holes import Hole, Rhythm, holes_against, own_holes
from pytest_fluxperf.gate.measured_run import MeasuredRun
from pytest_fluxperf.gate.metric_rules import is_turned_off, rules_for
from pytest_fluxperf.gate.weights import can_be_checked, tracking_error, unfit_weights
from pytest_fluxperf.metrics.measurement import Measurement
from pytest_fluxperf.metrics.method import FIRST_RELEASE
from pytest_fluxperf.wording import first_few

BUILT_IN = ("throughput", "loss", "memory", "wall_seconds", "weights")


@dataclass(frozen=True)
class Coverage:
    """How far a run covers its case and its baseline."""

    gaps: tuple[Fault, ...] = ()
    """What makes the run useless, both for a comparison and as a baseline."""
    lacks: tuple[Fault, ...] = ()
    """What the baseline holds and the run does not. That may be meant, so the run can still be accepted."""
    warnings: tuple[str, ...] = ()
    resumed: bool = False
    """The run starts later than its baseline, and its case allows that."""


def gaps_in(run: MeasuredRun, steps_only: bool) -> tuple[Fault, ...]:
    """Return what the run lacks of all that its case asks for.

    A further run of a case may be stopped before its closing figures. With `steps_only` it needs only its steps.
    """
    gap = _missing_steps(run, _expected_end(run)) or (None if steps_only else _missing_figures(run))
    return (gap,) if gap else ()


def holes_in(run: MeasuredRun) -> tuple[Hole, ...]:
    """Return the holes that the gated loss and step times show by themselves."""
    names = (name for name in ("loss", "seconds") if _needs_all_values(run, name))
    return tuple(_that_matter(run, [hole for name in names for hole in own_holes(name, run.measurement)]))


def coverage_for_recording(run: MeasuredRun, figures: Figures | None) -> Coverage:
    """Return whether a run may become the baseline. `figures` are those that it would replace."""
    # The first release numbered the steps of some bars in another way, and took some bars for training that were not.
    renumbered = figures and (figures.method or FIRST_RELEASE).version != run.measurement.method.version
    if figures and renumbered and (run.measurement.has_gaps_by_design or not figures.curves):
        figures = None
    gaps = _ends_early(run, figures) or run.gaps or _starts_late(run, figures) or _unhealthy(run, run.holes)
    return Coverage(gaps or _unsampled_memory(run), warnings=tuple(_warnings(run, figures)))


def unrecordable_weights(run: MeasuredRun) -> Fault | None:
    """Return why a run's weights keep it from being a baseline: they never moved, or are not finite."""
    reports = run.measurement.weight_reports if run.case.tolerance_for("weights") else ()
    return unfit_weights(reports, run.measurement.last_step) if reports else None


def coverage_of(run: MeasuredRun, figures: Figures, *, shortened: bool, speed_only: bool) -> Coverage:
    """Return how far a run covers its baseline. A `shortened` run is not asked for what comes at the end."""
    late = _starts_late(run, figures)
    resumed = bool(late) and _may_resume(run.case)
    if gaps := _ends_early(run, figures) or run.gaps or (() if resumed else late):
        return Coverage(gaps)
    # Samples can be missing by chance. That only warns, once the baseline shows that they are usually there.
    if not (speed_only or figures.sampled_memory_bytes) and (gaps := _unsampled_memory(run)):
        return Coverage(gaps)
    warnings = [f"it resumed at step {run.measurement.first_step}, and is judged on the steps from there"] * resumed
    holes = [] if speed_only else _holes_against(run, figures, resumed)
    ends_in_zero = "loss" in figures.curves and figures.curves["loss"].points[-1][1] == 0
    if (run.zero_loss and not ends_in_zero) or (holes and run.holes):
        return Coverage(_unhealthy(run, holes))
    warnings += [f"{run.zero_loss.headline}, as in its baseline"] if run.zero_loss else []
    lacks: tuple[Fault, ...] = ()
    if lacking := [*map(_describe, holes), *_lacking_figures(run, figures, shortened, resumed)]:
        fix = "Report it again. If it is gone for good, record the baseline again."
        lacks = (Fault("no-metrics", f"lacks {first_few(lacking)}, which its baseline holds", fix),)
    return Coverage((), lacks, (*warnings, *_warnings(run, figures)), resumed)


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
        is_training = required_reports(run.case).steps and (run.case.workload or expected or not other_work)
        if is_training or run.case.instrument:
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


def _ends_early(run: MeasuredRun, figures: Figures | None) -> tuple[Fault, ...]:
    """Return a fault if the run ended before its baseline did, where nothing else says how long it should be."""
    if not (figures and figures.last_step) or run.reached_its_stop or _expected_end(run):
        return ()
    gap = _missing_steps(run, (figures.last_step, "the baseline's last step"))
    return (gap,) if gap else ()


def _starts_late(run: MeasuredRun, figures: Figures | None) -> tuple[Fault, ...]:
    """Return a fault if the run's first report comes later than the baseline's, by more than its logging explains."""
    steps, curve = run.measurement.steps, figures and figures.curves.get("loss")
    if not (figures and steps) or (figures.first_step is None and not curve):
        return ()
    rhythm = Rhythm.of_curve(curve) if curve else Rhythm.even(*figures.timed_steps) if figures.timed_steps else None
    first = round(rhythm.first) if rhythm and figures.first_step is None else figures.first_step or 0
    usual = (rhythm.last - rhythm.first) / max(rhythm.count - 1, 1) if rhythm else 1
    interval = max((later - earlier for earlier, later in pairwise(steps[:3])), default=usual)
    # Each first report stands for the steps before it. A bar's first frame comes at no fixed step.
    slack = interval * (2 if run.measurement.has_gaps_by_design else 0.5)
    if steps[0] <= first or steps[0] - interval <= max(first - min(usual, interval), 0) + slack:
        return ()
    fix = "It may have resumed from a leftover checkpoint. Remove that checkpoint"
    if _may_resume(run.case):
        fix += ": a resumed run can be judged, but cannot replace the baseline of a whole run."
    else:
        fix += ", or set 'resumes: true' in the case."
    fix += "\nIf the training now starts there for good, delete the baseline and record it again."
    return (Fault("incomplete", f"started at step {steps[0]}, and its baseline at step {first}", fix),)


def _may_resume(case: Case) -> bool:
    return case.resumes or required_reports(case).resumes


def _unhealthy(run: MeasuredRun, holes: Sequence[Hole]) -> tuple[Fault, ...]:
    if run.zero_loss or not holes:
        return (run.zero_loss,) if run.zero_loss else ()
    key = "throughput" if holes[0].series == "seconds" else holes[0].series
    fix = (
        "A value that is NaN is often written as null, or left out. Report it at regular steps throughout the run, "
        f"or set 'tolerance: {{{key}: off}}'."
    )
    return (Fault("no-metrics", f"lacks {first_few([*map(_describe, holes)])}", fix),)


def _describe(hole: Hole) -> str:
    what = "the step times" if hole.series == "seconds" else f"the {hole.series}"
    return f"{what} after step {hole.after}" + ("" if hole.is_at_the_end else f" and before step {hole.before}")


def _needs_all_values(run: MeasuredRun, name: str) -> bool:
    tolerance = run.case.tolerance_for("throughput" if name == "seconds" else name)
    return bool(tolerance and name in run.measurement.series and run.measurement.steps)


def _that_matter(run: MeasuredRun, holes: Sequence[Hole]) -> Iterator[Hole]:
    """Leave out the holes in the step times that lie outside the window, or that a coarse clock explains."""
    measurement = run.measurement
    for hole in holes:
        if hole.series == "seconds":
            first, last = run.case.measure.window or (0, hole.before)
            missing = min(hole.before - 1, last) - max(hole.after, first - 1)
            if measurement.resolution or measurement.has_gaps_by_design:
                # Such a clock gives a time only when it ticks, so only a long silence at the end says anything.
                seconds = missing * measurement.series["seconds"].values[-1]
                missing *= hole.is_at_the_end and seconds > 5 and missing > measurement.steps[-1] / 10
            if missing < 2:
                continue
        yield hole


def _holes_against(run: MeasuredRun, figures: Figures, resumed: bool) -> list[Hole]:
    measurement = run.measurement
    rhythms = {name: Rhythm.of_curve(curve) for name, curve in figures.curves.items() if _needs_all_values(run, name)}
    if figures.timed_steps and _needs_all_values(run, "seconds"):
        rhythms.setdefault("seconds", Rhythm.even(*figures.timed_steps))
    holes = [hole for hole in run.holes if hole.series not in rhythms]
    for name, rhythm in rhythms.items():
        holes += holes_against(name, measurement, rhythm, resumed=resumed, stopped=run.reached_its_stop)
    return list(_that_matter(run, holes))


def _lacking_figures(run: MeasuredRun, figures: Figures, shortened: bool, resumed: bool) -> Iterator[str]:
    """Yield the names of the figures that the baseline holds and the run has not reported."""
    case, measurement = run.case, run.measurement
    pairs: dict[str, tuple[object, object]] = {
        # A resumed run may start after the window, and a shortened one may report its memory only at the end.
        "throughput": (measurement.throughput, None if resumed and case.measure.window else figures.median_throughput),
        "peak_memory_bytes": (measurement.peak_memory_bytes, None if shortened else figures.peak_memory_bytes),
        "samples": (measurement.series.get("samples"), figures.samples_per_step),
        "final_loss": (measurement.final_loss, figures.curves.get("loss", figures.final_loss)),
        **{name: (measurement.metrics.get(name), value) for name, value in figures.metrics.items()},
    }
    for name, further in figures.curves.items():
        if name != "loss" and further.points[-1][0] >= (measurement.first_step or 0):
            pairs[name] = measurement.series.get(name), further
    for name, (measured, recorded) in pairs.items():
        if measured is None and recorded is not None and not is_turned_off(case, name):
            yield name
    fingerprint = figures.weights if case.tolerance_for("weights") and not resumed else None
    if fingerprint and not can_be_checked(fingerprint, measurement.weight_reports):
        yield f"the weight update at step {fingerprint.step}"
    yield from (f"the check '{name}'" for name in figures.checks if name not in measurement.checks)
    loss, curve, tolerance = measurement.series.get("loss"), figures.curves.get("loss"), case.tolerance_for("loss")
    is_whole = not (resumed or measurement.has_gaps_by_design or run.reached_its_stop)
    if loss and curve and tolerance and tolerance.exact and is_whole and len(loss) < curve.count:
        yield f"{curve.count - len(loss)} of the {curve.count} losses that must be exact"


def _missing_figures(run: MeasuredRun) -> Fault | None:
    was_stopped = run.reached_its_stop and run.stop_at != run.case.steps
    named = [name for name in _unreported_tolerances(run) if _must_be_reported(run, name)]
    named = [name for name in named if name != "memory" or run.lease.accelerator == "cpu"]
    lacking = [*(() if was_stopped else _required_by_workload(run)), *(name for name in named if name != "throughput")]
    case, measurement = run.case, run.measurement
    window = case.measure.window
    # A run that may resume is judged on the steps that it has, which may all come after the window.
    passed_it = window and _may_resume(case) and (measurement.first_step or 0) > window[1]
    wants_speed = "throughput" in named or (window and case.tolerance_for("throughput") and not passed_it)
    if measurement.steps and wants_speed and not measurement.speed:
        lacking.append("step times in the window" if window else "step times")
    if not lacking:
        return None
    if named := [name for name in lacking if name in case.tolerance]:
        fix = f"The case gives '{named[0]}' a tolerance. Report it under that name, or remove the tolerance."
    elif lacking[-1].startswith("step times"):
        fix = "Report 'seconds' with each step and check 'measure.window', or set 'tolerance: {throughput: off}'."
    else:
        fix = "Its workload must report these."
    return Fault("no-metrics", f"did not report {', '.join(dict.fromkeys(lacking))}", fix)


def _unsampled_memory(run: MeasuredRun) -> tuple[Fault, ...]:
    """Return a fault if the case gates memory, and neither the run nor the samples of its devices show it."""
    if "memory" not in _unreported_tolerances(run) or not _must_be_reported(run, "memory"):
        return ()
    fix = "The case gives 'memory' a tolerance. Report 'peak_memory_bytes', or remove the tolerance."
    headline = "did not report memory, and the driver's samples do not show its peak"
    return (Fault("no-metrics", headline, "\n".join([*run.device_troubles, fix])),)


def _required_by_workload(run: MeasuredRun) -> Iterator[str]:
    required, measurement = required_reports(run.case), run.measurement
    yield from (name for name in required.metrics if name not in measurement.metrics and not name.endswith("*"))
    reported = {"outputs": measurement.outputs, "checks": measurement.checks, "verdicts": measurement.item_statuses}
    yield from (kind for kind, values in reported.items() if getattr(required, kind) and not values)


def _unreported_tolerances(run: MeasuredRun) -> list[str]:
    """Return the names for which the case has a tolerance, and the run has nothing that it would apply to."""
    case, measurement = run.case, run.measurement
    reported = {*measurement.series, *measurement.metrics, "wall_seconds"}
    reported |= {"weights"} if measurement.weight_reports else set()
    reported |= {"throughput"} if measurement.speed else set()
    reported |= {"memory"} if measurement.peak_memory_bytes or run.sampled_memory_bytes else set()
    # A workload's own metrics take the tolerance of their kind.
    reported |= {rule.metric.kind for rule in rules_for(case, measurement.metrics).values() if rule.declared}
    return [name for name, tolerance in case.tolerance.items() if tolerance and name not in reported]


def _must_be_reported(run: MeasuredRun, name: str) -> bool:
    case, measurement = run.case, run.measurement
    if case.inherits_tolerance(name) or (name != "throughput" and case.origin.shortened and run.reached_its_stop):
        return False
    if name == "throughput":
        return not (case.measure.window and _may_resume(case))
    # The first release let these pass, and a night that is judged by its baselines must stay green.
    return name not in BUILT_IN or measurement.method.version > 1


def _warnings(run: MeasuredRun, figures: Figures | None) -> Iterator[str]:
    """Yield what is not checked, though nothing demands it."""
    case, measurement, required = run.case, run.measurement, required_reports(run.case)
    for name in _unreported_tolerances(run):
        if name != "loss" or not _is_training_without_loss(case, measurement):
            yield f"its tolerance for {name} checks nothing, since the run does not report that"
    if _is_training_without_loss(case, measurement) and not (required.outputs or required.verdicts):
        yield "it reports no loss" + ("" if run.fingerprint else ", so nothing checks that it still learns")
    if error := tracking_error(measurement.weight_reports):
        yield f"the instrument could not read its weights: {error}"
    first = measurement.steps[:2]
    if not figures and len(first) == 2 and first[0] > 3 * (first[1] - first[0]) + 10 and not _may_resume(case):
        yield f"it starts at step {first[0]}; if that is due to a leftover checkpoint, remove it and record again"


def _is_training_without_loss(case: Case, measurement: Measurement) -> bool:
    return bool(measurement.steps and "loss" not in measurement.series and case.tolerance_for("loss"))
