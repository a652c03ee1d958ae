"""One attempt, from its first step to its verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_fluxperf.atomic import cannot_write
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.errors import CaseError
from pytest_fluxperf.gate.assess import Evidence, assess
from pytest_fluxperf.gate.attempts import Attempt, Plan, counting
from pytest_fluxperf.gate.store import Reference
from pytest_fluxperf.gate.watch import Watch
from pytest_fluxperf.launch import blame, diagnosis
from pytest_fluxperf.launch.command import STEPS, log_name
from pytest_fluxperf.launch.environment import redactor_for
from pytest_fluxperf.launch.executor import Lease, Run, Stop
from pytest_fluxperf.launch.supervisor.output import scrub
from pytest_fluxperf.metrics.measurement import measure
from pytest_fluxperf.metrics.progress import progress_text
from pytest_fluxperf.metrics.readings import Readings
from pytest_fluxperf.metrics.source import Source
from pytest_fluxperf.observer import Observer


@dataclass
class Trial:
    case: Case
    plan: Plan
    earlier: Sequence[Attempt]
    lease: Lease
    reference: Reference
    folder: Path
    update: bool
    early_stop: bool
    observer: Observer

    def __post_init__(self) -> None:
        case, confirming = self.case, self.plan.purpose == "confirm"
        if self.plan.purpose in ("confirm", "record"):
            _refuse_other_platform(counting(self.earlier)[0].reference.platform, self.reference.platform)
        window_end = _window_end(case, counting(self.earlier)[0]) if confirming else None
        figures = None if confirming else self.reference.figures
        self._stop_at = min(filter(None, (window_end, case.stop_after)), default=None)
        self._watch = Watch(case, self.lease.accelerator, figures, window_end, self.early_stop and not self.update)
        self._logs = [self.folder / log_name(rank) for rank in range(len(self.lease.nodes))]
        rates = (case.measure.window or (0, 0))[1]
        self._sources = [Source(case.reader, self.folder / STEPS, log, case.devices, rates) for log in self._logs]
        self.source = self._sources[0]

    def watch(self) -> Stop | None:
        readings, figures = self._look(), self.reference.figures
        whole = self.case.steps or readings.total or (figures.last_step if figures else None)
        end = min(filter(None, (whole, self._stop_at)), default=None)
        attempt = f"attempt {len(self.earlier) + 1}: " if self.earlier else ""
        self.observer.show("running", attempt + progress_text(self.case, readings, end))
        return "interrupted" if self.observer.cancelled() else self._watch(readings)

    def finish(self, run: Run, waited: float) -> Attempt:
        if len(self._sources) > 1:
            self.source = next((one for one in self._sources if one.look(None).steps), self._sources[0])
        case, source, plan = self.case, self.source, self.plan
        log = self._logs[self._sources.index(source)]
        well = run.ended_by == "exit" and run.exit_code == 0
        redactor = redactor_for(case)
        readings = source.finish(cut_short=not well).redacted(redactor)
        try:
            scrub(str(self.folder / STEPS), redactor.names)
        except OSError as error:
            raise cannot_write(self.folder / STEPS, error) from error
        measurement = measure(readings, case.measure, case.samples_per_step, self._stop_at)
        cause = None
        if well:
            cause = diagnosis.hidden_crash(log, source.went_on) or blame.crash_hidden_on_a_node(self.folder, self.lease)
        elif run.ended_by == "exit":
            cause = blame.cause_of_crash(self.folder, self.lease, run)
        tail = diagnosis.last_words(log)
        evidence = Evidence(self.lease.accelerator, run, measurement, self._stop_at, cause, tail, source.looked_for)
        verdict, sound = assess(case, evidence, self.reference, plan.purpose, self.update)
        return Attempt(
            plan.purpose, self.folder, self.lease, waited, run, measurement, self.reference, verdict, sound, plan.alone
        )

    def _look(self) -> Readings:
        """At the first node that shows steps. Megatron prints them on its last rank."""
        for source in self._sources:
            if (readings := source.look()).steps:
                self.source = source
                return readings
        return self.source.readings


def _window_end(case: Case, first: Attempt) -> int | None:
    """Where a confirmation may stop. A metric, such as a latency, is reported only at the end."""
    speed, failed = first.measurement.speed, {check.metric for check in first.verdict.checks if not check.passed}
    return (case.measure.window or speed.window)[1] if speed and failed == {"throughput"} else None


def _refuse_other_platform(first: str, now: str) -> None:
    """A run on faster hardware would outvote a slow one."""
    if now != first:
        fix = "Keep the pool to devices of one model."
        raise CaseError("no-devices", f"its first run was on {first}, and the next was given {now}\n{fix}")
