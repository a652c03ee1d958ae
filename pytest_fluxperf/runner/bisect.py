"""The policy of `fluxperf bisect`: makes the runs and the rounds that the search in `bisection/` asks for."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from pytest_fluxperf.atomic import made_folder
from pytest_fluxperf.bisection.symptoms import GoodRun, Ran, fault_of, signature
from pytest_fluxperf.bisection.trials import Finding, MadeRun, Question, Symptom, Trial
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.errors import CaseError, Fault, FluxperfError
from pytest_fluxperf.explain.explanation import Explanation, can_explain, explain
from pytest_fluxperf.explain.trace import Trace
from pytest_fluxperf.gate.comparing.paired import as_baseline
from pytest_fluxperf.gate.early_stop import EarlyStop
from pytest_fluxperf.gate.measured_run import MeasuredRun
from pytest_fluxperf.launch.environment import redactor_for
from pytest_fluxperf.launch.executor import Executor
from pytest_fluxperf.metrics.sources.instrument import InstrumentSource
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.report.files import remove_weights
from pytest_fluxperf.runner.bisecting.points import BrokenPoint, OpenPoint, OpenPoints, Points
from pytest_fluxperf.runner.bisecting.renewed_lease import RenewedLease, stop_if_cancelled
from pytest_fluxperf.runner.comparing.rounds import Rounds, SideFailed
from pytest_fluxperf.runner.comparing.sides import shared_code
from pytest_fluxperf.runner.lease_runner import LeaseRunner, RunControl
from pytest_fluxperf.runner.traced import take_trace
from pytest_fluxperf.runner.variant import Variant
from pytest_fluxperf.runner.warm_program import SHUTDOWN_SECONDS, WarmProgram
from pytest_fluxperf.wording import printable, shown

# Two traced runs take about as long as this many others.
_TRACED_RUNS = 5


class DeviceLab:
    """Answers a bisection's questions on the devices of a pool. Close it, to give back the lease and the checkouts."""

    def __init__(
        self,
        case: Case,
        part: str | None,
        points: Points,
        executor: Executor,
        observer: Observer,
        output: Path,
        cache: Path,
    ) -> None:
        self._case, self._part, self._observer, self._output = case, part, observer, output
        self._points = OpenPoints(points, executor.accelerator, observer, output / "prepare", cache)
        self._lease = RenewedLease(executor, observer, case)
        self._rounds: dict[tuple[LeaseRunner, OpenPoint, OpenPoint], Rounds] = {}
        self._sound: dict[tuple[str, int | None], MeasuredRun] = {}
        """A sound run of each reference, and of each point that plays rounds, by the step at which it was stopped."""
        self._repeats: dict[str, MeasuredRun] = {}
        self._made: list[MadeRun] = []
        self.versions: dict[str, dict[str, str]] = {}
        """The versions of the software that each point has run with."""

    def __call__(self, question: Question) -> Trial:
        self._made = []
        try:
            trial = self._answer(question)
        except BrokenPoint as error:
            trial = Trial(broken=error.point, remark=error.fault.headline)
        # The signal may have ended a run or a git command, and that must not be held against the point.
        stop_if_cancelled(self._observer)
        redact = redactor_for(self._case)
        symptoms = [one.model_copy(update={"headline": printable(redact(one.headline))}) for one in trial.symptoms]
        remark = printable(redact(trial.remark))
        return trial.model_copy(update={"runs": tuple(self._made), "symptoms": tuple(symptoms), "remark": remark})

    def explain(self, finding: Finding, runs: Sequence[MadeRun]) -> Explanation | None:
        """Trace the culprit and the point before it. Return None where a trace could say nothing."""
        before, after, symptom, verified = finding.before, finding.after, finding.symptom, finding.verified
        if not (before and after and symptom and verified and can_explain([symptom.failure])) or self._part is not None:
            return None
        last = next(run for run in reversed(runs) if run.point == after)
        instrument = InstrumentSource(self._case, Path(last.folder))
        instrument.finish()
        if not instrument.has_steps:
            return None

        def trace(point: str, **options: Any) -> Trace:
            ready = self._points.get(point)
            folder = self._new_folder(f"{ready.side.name}-traced")
            return self._lease.use(lambda runner: take_trace(runner, ready.variant, folder, **options), _TRACED_RUNS)

        try:
            # One pair of runs was enough only if the numbers repeat, and then there is no noise to measure.
            good = trace(before, runs=1 if verified.repeats == 1 else 2)
            bad = trace(after, until_step=last.last_step if symptom.failure == "non-finite" else None)
        except BrokenPoint as error:
            return Explanation(problem=error.fault.headline)
        except FluxperfError as error:
            return Explanation(problem=str(error))
        return explain(good, bad, [symptom.failure], is_paired=True)

    def close(self) -> None:
        with closing(self._points):
            self._lease.close()

    def _answer(self, question: Question) -> Trial:
        point, symptom = question.point, question.symptom
        if symptom is None:
            return self._survey(question)
        reference = self._reference(question.reference, self._stop_for(symptom), question.unseeded)
        if symptom.kind == "speed":
            return self._round(question, symptom, reference)
        trial = reference.observe(symptom, self._run(point, RunControl(window_end=symptom.until)))
        return trial.model_copy(update={"broken": point}) if trial.remark else trial

    def _survey(self, question: Question) -> Trial:
        """Run both ends, and return how they differ."""
        good, bad = question.reference, question.point
        for end in (good, bad):
            self._points.require(end)
        first = self._sound.get((good, None)) or self._run(good, RunControl())
        if fault := fault_of(first):
            return self._without_a_good_end(question, first, fault)
        assert isinstance(first, MeasuredRun)
        self._sound[good, None] = first
        reference, control = self._reference(good, None, question.unseeded), RunControl()
        if not question.unseeded:
            early_stop = EarlyStop(self._case, first.lease, as_baseline(self._case, first).figures)
            control = RunControl(early_stop=early_stop)
        ran = self._run(bad, control)
        trial = reference.survey(ran)
        if self._part is not None:
            # A part shares its program with others, and rounds are played between whole runs.
            trial = trial.model_copy(update={"symptoms": tuple(one for one in trial.symptoms if one.kind != "speed")})
        if isinstance(ran, MeasuredRun) and not fault_of(ran) and ran.end.ended_by != "loss":
            self._sound[bad, None] = ran
        return trial.model_copy(update={"remark": self._shared_code(question, ran, first)})

    def _without_a_good_end(self, question: Question, first: Ran, fault: Fault) -> Trial:
        ran = self._run(question.point, RunControl())
        log = f"\n  log: {shown(first.folder / 'train.log')}" if isinstance(first, MeasuredRun) else f"\n{fault.detail}"
        if not ((own := fault_of(ran)) and signature(own) == signature(fault)):
            remark = f"The good end does not run, so name another: {fault.headline}{log}"
            return Trial(broken=question.reference, remark=remark.strip())
        if shared := self._shared_code(question, ran, first):
            return Trial(broken=question.reference, remark=f"Both ends fail in the same way. {shared}")
        symptom = Symptom(kind="fault", failure=fault.failure, name=signature(fault), headline=fault.headline)
        remark = f"Both ends fail in the same way: {fault.headline}{log}"
        return Trial(broken=question.reference, remark=remark.strip(), symptoms=(symptom,))

    def _shared_code(self, question: Question, ours: Ran, theirs: Ran) -> str:
        """Return why the two ends may have run the same code, or an empty string."""
        if isinstance(ours, Fault) or isinstance(theirs, Fault):
            return ""
        fault = shared_code(
            self._points.get(question.point).side, ours, self._points.get(question.reference).side, theirs
        )
        return f"The ends cannot be told apart: {fault.headline}\n{fault.detail}".strip() if fault else ""

    def _round(self, question: Question, symptom: Symptom, reference: GoodRun) -> Trial:
        point, other = question.point, question.reference
        alone = self._sound_run(point, self._stop_for(symptom))
        if remark := reference.observe(symptom, alone).remark:
            return Trial(broken=point, remark=remark)

        def play(runner: LeaseRunner) -> Trial:
            theirs, ours = self._points.get(other), self._points.get(point)
            if (key := (runner, ours, theirs)) not in self._rounds:
                folder = self._new_folder(f"{ours.side.name}-beside-{theirs.side.name}")
                self._rounds[key] = Rounds(runner, ours.variant, theirs.variant, folder, alone, reference.run)
            try:
                played = self._rounds[key].play(f"{ours.side.name}: ")
            except SideFailed as failure:
                self._note(point if failure.is_ours else other, failure.run)
                return Trial(broken=point if failure.is_ours else other, remark=str(failure))
            self._note(point, played.ours)
            self._note(other, played.theirs)
            if (value := played.values.get(symptom.name)) is None:
                return Trial(broken=point, remark=f"gives no {symptom.name} to compare")
            return Trial(size=value, clock_error=played.clock_error)

        # Both have run soundly before, so a failure may be a chance one.
        trial = self._lease.use(play, 2)
        return self._lease.use(play, 2) if trial.broken else trial

    def _stop_for(self, symptom: Symptom) -> int | None:
        window = self._case.measure.window
        if symptom.kind == "speed":
            return window[1] if window and symptom.name == "throughput" else None
        # The reference of a loss or of the weights is a whole run, since its band and its step depend on all of it.
        return symptom.until if symptom.kind == "fault" else None

    def _reference(self, point: str, stop: int | None, unseeded: bool) -> GoodRun:
        run = self._sound_run(point, stop)
        if unseeded and point not in self._repeats:
            self._repeats[point] = self._checked(point, self._run(point, RunControl(window_end=stop)))
        return GoodRun(run, [self._repeats[point]] if unseeded else [])

    def _sound_run(self, point: str, stop: int | None) -> MeasuredRun:
        """Return an earlier sound run of a point that went at least as far as `stop`, or else make one."""
        if run := self._sound.get((point, None)) or self._sound.get((point, stop)):
            return run
        self._sound[point, stop] = run = self._checked(point, self._run(point, RunControl(window_end=stop)))
        return run

    @staticmethod
    def _checked(point: str, ran: Ran) -> MeasuredRun:
        if fault := fault_of(ran):
            raise BrokenPoint(point, fault)
        assert isinstance(ran, MeasuredRun)
        return ran

    def _run(self, point: str, control: RunControl) -> Ran:
        try:
            ready = self._points.get(point)
        except BrokenPoint as error:
            return error.fault
        control = replace(control, steps_only=control.window_end is not None, title=f"{ready.side.name}: ")

        def once(runner: LeaseRunner) -> MeasuredRun:
            run = self._run_once(runner, ready.variant, self._new_folder(ready.side.name), control)
            self._note(point, run)
            return run

        try:
            run = self._lease.use(once, 1)
            if any(fault.transient for fault in run.faults) and not self._lease.is_alone:
                self._lease.keep_the_host_alone()
                run = self._lease.use(once, 1)
        except CaseError as error:
            if error.failure != "prepare":
                raise
            return Fault.of(error)
        self.versions[point] = dict(run.versions)
        # Every point is judged by today's tolerances, or a commit that only changes one would be blamed.
        return replace(run, case=run.case.model_copy(update={"tolerance": self._case.tolerance}))

    def _run_once(self, runner: LeaseRunner, variant: Variant, folder: Path, control: RunControl) -> MeasuredRun:
        if self._part is None:
            return runner.run(variant, folder, control)
        program = WarmProgram(runner, variant, self._new_folder("program"))
        program.part = self._part
        try:
            return program.run(variant, folder, control)
        finally:
            program.close(0 if self._observer.cancelled() else SHUTDOWN_SECONDS)

    def _note(self, point: str, run: MeasuredRun) -> None:
        """Count a run, and raise an error if it was ended by something that says nothing about its point."""
        self._made.append(
            MadeRun(point=point, folder=str(run.folder), seconds=run.end.seconds, last_step=run.measurement.last_step)
        )
        remove_weights(run.folder)
        for fault in run.faults:
            if fault.failure in ("interrupted", "no-devices"):
                raise CaseError(fault.failure, fault.headline)
        # A time-out has a detail if it was the time of the job, and not that of the case, which ran out.
        if run.end.ended_by == "timeout" and run.end.detail:
            raise CaseError("no-devices", run.end.detail)

    def _new_folder(self, name: str) -> Path:
        taken = {path.name.partition("-")[0] for path in self._output.glob("*-*")}
        number = next(text for n in count(1) if (text := f"{n:03}") not in taken)
        return made_folder(self._output / f"{number}-{name}")
