"""Makes a baseline from a file that another run has left: a log, a table, a steps file, or another project's."""

from contextlib import suppress
from pathlib import Path

from pytest_fluxperf.cases.reader_choice import ReaderChoice
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.gate.baselines.listing import CaseByAccelerator, cases_on
from pytest_fluxperf.gate.faults.dead_run import dead_gradients, zero_loss
from pytest_fluxperf.gate.recording.candidate import Candidate, candidate_for
from pytest_fluxperf.gate.recording.golden import is_golden, read_golden
from pytest_fluxperf.launch.crashes.diagnosis import without_exit_status
from pytest_fluxperf.launch.environment import redactor_for
from pytest_fluxperf.metrics.measurement import Measurement, measure
from pytest_fluxperf.metrics.parsing.logged_launch import ReadOptions
from pytest_fluxperf.metrics.sources.saved import Saved, read_saved
from pytest_fluxperf.wording import shown


def imported_candidate(path: Path, forms: CaseByAccelerator, platform: str) -> Candidate:
    """Return the baseline that a file gives for a case. Raise an error unless it shows a whole, sound run."""
    case = cases_on(platform, forms)[0]
    saved = _read(path, case)
    readings = saved.readings.redacted(redactor_for(case))
    run = measure(readings, case.measure, case.samples_per_step, case.last_step)
    if reason := _why_not_sound(saved, run, case):
        raise FluxperfError(f"{shown(path)}: {reason}; import a sound run of this case")
    end = case.last_step or run.total
    if end and not run.reached(end):
        source = "the case runs" if case.last_step else "the run was to go"
        raise case.origin.place.error(
            f"{source} to step {end}, and the file ends at step {run.last_step}; set 'stop_after: {run.last_step}'"
        )
    if readings.counts in ("epochs", "summary") and case.reader.reads_the_log:
        fix = "reader: summary" if readings.counts == "summary" else "reader: {file: GLOB}"
        raise case.origin.place.error(f"{shown(path)} has no steps to compare a log's with; give the case '{fix}'")
    return candidate_for(case, platform, [run], [run], duration=None)


def _read(path: Path, case: Case) -> Saved:
    if is_golden(path):
        return Saved("golden", read_golden(path))
    options = ReadOptions.for_case(case)
    try:
        return read_saved(path, case.reader, options)
    except FluxperfError:
        # The file may come from another program than the case runs, such as the one that was ported.
        with suppress(FluxperfError):
            if case.reader != ReaderChoice():
                return read_saved(path, ReaderChoice(), options)
        if path.suffix == ".json":
            # This says where golden values are damaged.
            read_golden(path)
        raise


def _why_not_sound(saved: Saved, run: Measurement, case: Case) -> str | None:
    # What a run did after the case's `stop_after` does not matter.
    if saved.crash and not (case.stop_after and (saved.readings.last_step or 0) > case.stop_after):
        return f"the run crashed ({without_exit_status(saved.crash)})"
    if run.non_finite_loss:
        return f"the loss is not finite at step {run.first_non_finite}"
    if dead := dead_gradients(case, run) or zero_loss(case, run):
        return dead.headline
    if failed := [name for name, check in run.checks.items() if not check.passed]:
        return f"the check '{failed[0]}' failed"
    if run.world_size not in (None, case.devices):
        return f"the run had a world size of {run.world_size}, and the case has 'devices: {case.devices}'"
    if not (run.speed or run.final_loss is not None or run.metrics or run.problems):
        return "it gives neither a loss nor a speed for the case's steps"
    return next(iter(run.problems), None)
