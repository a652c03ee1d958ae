"""Takes a trace: one further short run of a variant, which counts toward no figure."""

import json
import os
import time
from dataclasses import replace
from pathlib import Path

from pytest_fluxperf.atomic import writing
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.errors import CaseError, FluxperfError
from pytest_fluxperf.explain.collecting import Record, records_of, trace_of, with_noise
from pytest_fluxperf.explain.trace import Trace
from pytest_fluxperf.gate.measured_run import MeasuredRun
from pytest_fluxperf.instrument.tracing.tracer import TracePlan, file_name
from pytest_fluxperf.launch.environment import redactor_for
from pytest_fluxperf.launch.executor import Stop
from pytest_fluxperf.launch.following import create_for_nodes, current_status
from pytest_fluxperf.metrics.readings import Readings
from pytest_fluxperf.metrics.sources.instrument import InstrumentSource
from pytest_fluxperf.report.files import remove_weights
from pytest_fluxperf.runner.lease_runner import LeaseRunner, RunControl
from pytest_fluxperf.runner.variant import Variant
from pytest_fluxperf.wording import shown

# Fingerprints slow a step down, and the profiler takes a while to write its file.
_SLOWER, _FURTHER_SECONDS = 2, 300.0
# A NaN may stay on one rank. The others get this long to report one that came before it.
_SECONDS_AFTER_A_NAN = 2.0


def traced_case(case: Case) -> Case:
    """Return the case as it is when it is traced. Ask for a lease with it, once for each traced run."""
    limits = {
        name: limit * _SLOWER + _FURTHER_SECONDS
        for name in ("timeout", "stall_timeout")
        if (limit := getattr(case, name))
    }
    return case.model_copy(update={**limits, "stop_after": None})


def take_trace(
    runner: LeaseRunner, variant: Variant, folder: Path, *, runs: int = 1, until_step: int | None = None
) -> Trace:
    """Trace the variant, with the run's files going to `folder`. Raise FluxperfError if that gives no trace.

    The side that another is compared with should have two `runs`, since the second gives its noise. With `until_step`
    the run looks for the first NaN, up to that step of the case, and measures no time.
    """
    trace = _traced_run(runner, variant, folder, until_step)
    for number in range(2, runs + 1):
        trace = with_noise(trace, _traced_run(runner, variant, folder / f"run-{number}", until_step))
    return trace


def _traced_run(runner: LeaseRunner, variant: Variant, folder: Path, until_step: int | None) -> Trace:
    case, plan = variant.case, TracePlan(str(folder.absolute()), finds_non_finite=until_step is not None)
    ranks = _Ranks(folder, case.devices, until_step)
    traced = replace(variant, case=traced_case(case)).instrumented(FLUXPERF_TRACE=json.dumps(plan._asdict()))
    run = runner.run(traced, folder, RunControl(steps_only=True, early_stop=ranks.reason_to_stop, title="tracing: "))
    remove_weights(folder)
    if run.end.ended_by == "interrupted":
        raise CaseError("interrupted", "the traced run was interrupted")
    trace = trace_of(ranks.read(), case=case.id, platform=runner.lease.platform, precision=case.precision)
    redact = redactor_for(case)
    problems = [redact(problem) for problem in trace.problems]
    if not (trace.steps or trace.non_finite):
        raise FluxperfError(_why_no_trace(run, problems))
    if not trace.framework and until_step is None:
        problems.append(f"the traced run {run.faults[0].headline if run.faults else 'ended early'}")
    return trace.model_copy(update={"problems": tuple(problems)})


class _Ranks:
    """The files to which the ranks write their parts of a trace."""

    def __init__(self, folder: Path, count: int, until_step: int | None) -> None:
        self._paths, self._until_step = [folder / file_name(rank) for rank in range(count)], until_step
        self._first_done_at: float | None = None
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            for path in self._paths:
                path.unlink(missing_ok=True)
                create_for_nodes(path)

    def reason_to_stop(self, readings: Readings) -> Stop | None:
        done = [self._is_done(path) for path in self._paths if (status := current_status(path)) and status.st_size]
        if any(done):
            self._first_done_at = self._first_done_at or time.monotonic()
        if done and all(done):
            return "window"
        if self._until_step is None:
            # The instrument may not have reached the training, whose steps then come from its log.
            return "window" if not done and len(readings.steps) > 200 else None
        has_waited = self._first_done_at and time.monotonic() > self._first_done_at + _SECONDS_AFTER_A_NAN
        return "window" if has_waited or (not any(done) and (readings.last_step or 0) > self._until_step + 1) else None

    def read(self) -> list[list[Record]]:
        """Return each rank's records, and remove the files, which are large."""
        with writing(self._paths[0]):
            records = [records_of(path.read_bytes()) if path.exists() else [] for path in self._paths]
            for path in self._paths:
                path.unlink(missing_ok=True)
        return records

    @staticmethod
    def _is_done(path: Path) -> bool:
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 100, 0))
            return b', "done": ' in file.read()


def _why_no_trace(run: MeasuredRun, problems: list[str]) -> str:
    if problems:
        return problems[0]
    if run.faults:
        return f"the traced run {run.faults[0].headline}; see {shown(run.folder)}"
    source = InstrumentSource(run.case, run.folder)
    source.finish()
    return f"the traced run gave no step. {source.why_no_steps}"
