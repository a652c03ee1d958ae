"""One case from lease to result."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_fluxperf.atomic import cannot_write
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.workload import PublishingWorkload, refuse_missing_imports, workload_of
from pytest_fluxperf.errors import CaseError, Failure, FluxperfError
from pytest_fluxperf.gate.attempts import Attempt, Plan, next_plan
from pytest_fluxperf.gate.store import Reference, Store
from pytest_fluxperf.gate.trial import Trial
from pytest_fluxperf.gate.verdict import Fault
from pytest_fluxperf.launch import environment
from pytest_fluxperf.launch.command import launches_for, request_for
from pytest_fluxperf.launch.executor import Executor, Launch, Lease
from pytest_fluxperf.launch.repro import shell_lines, write_repro
from pytest_fluxperf.launch.supervised import follow
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.prepare.cache import prepare
from pytest_fluxperf.prepare.stages import stages_of
from pytest_fluxperf.report.assembly import result_of
from pytest_fluxperf.report.files import clear_case_folder, remove_weights
from pytest_fluxperf.report.result import Result, Subject


@dataclass(frozen=True)
class Options:
    output: Path
    cache: Path
    store: Store
    recordings: int = 0
    """The number of runs for a baseline, and 0 outside an update."""
    missing_only: bool = False
    confirmations: int = 2
    early_stop: bool = True
    keep: bool = False
    prepare_only: bool = False


class Needless(Exception):
    """The case is not to run after all. The text says why."""


@dataclass(frozen=True)
class Runner:
    executor: Executor
    options: Options
    observer: Observer

    def run(self, case: Case, subject: Subject) -> Result:
        folder = self.options.output / case.id

        def attempt(plan: Plan, earlier: Sequence[Attempt], stages: Mapping[str, Path]) -> Attempt:
            waiting_since = time.monotonic()
            with self.executor.acquire(request_for(case, plan.alone), self.observer) as lease:
                waited = time.monotonic() - waiting_since
                reference = self.reference(case, lease.platform)
                place = attempt_folder(folder, earlier)
                launches = self.launches(case, lease, stages, place)
                trial = self.trial(case, plan, earlier, lease, reference, place)
                run = follow(self.executor.start(lease, launches), trial.watch)
            seal(launches)
            return trial.finish(run, waited)

        return self.conduct(case, subject, folder, attempt)

    def conduct(
        self,
        case: Case,
        subject: Subject,
        folder: Path,
        attempt: Callable[[Plan, Sequence[Attempt], Mapping[str, Path]], Attempt],
    ) -> Result:
        """Prepares, and makes attempts for as long as one is due."""
        options, attempts = self.options, list[Attempt]()
        blame: Failure = "prepare"
        workload, publish, cleared = workload_of(case), None, False

        def finish(halt: Fault | None) -> Result:
            made = result_of(case, subject, attempts, halt, options.output, folder, options.store.chosen_platform)
            # A folder that was not ours to clear is not ours to write in.
            return made if cleared else made.model_copy(update={"folder": None})

        try:
            if options.missing_only and self.executor.platform:
                self.reference(case, self.executor.platform, subject.part)
            _refuse_inputs_in(folder, case)
            clear_case_folder(folder)
            cleared = True
            if isinstance(workload, PublishingWorkload) and not options.prepare_only:
                publish = workload.publish
                publish(case, None, options.output)
            stages = self._prepare(case, folder)
            blame = "crash"
            while plan := next_plan(attempts, options.confirmations, options.recordings):
                attempts.append(attempt(plan, attempts, stages))
        except Needless as reason:
            with suppress(OSError):
                folder.rmdir()
            result = Result.of(subject, outcome="skipped", headline=str(reason))
        except FluxperfError as error:
            result = finish(Fault.of(error, blame))
        else:
            result = finish(None)
        try:
            if publish:
                publish(case, result, options.output)
        except FluxperfError as error:
            result = result if result.failures else finish(Fault("crash", str(error)))
        if result.outcome == "passed" and not options.keep:
            remove_weights(folder)
        return result

    def dry_run(self, case: Case) -> str:
        _refuse_unset(case)
        stages = stages_of(case, self.executor.accelerator, self.options.cache)
        folders = {stage.name: stage.folder for stage in stages}
        lease = self.executor.sample(request_for(case))
        launches = launches_for(case, lease, folders, self.options.output / case.id, self.options.cache)
        blocks = [
            *((f"prepare {stage.name}", stage.launch) for stage in stages),
            *((f"run, node {rank}" if case.nodes > 1 else "run", launch) for rank, launch in enumerate(launches)),
        ]
        return "\n".join(line for title, launch in blocks for line in (f"# {title}", *shell_lines(launch)))

    def reference(self, case: Case, platform: str, part: str | None = None) -> Reference:
        reference = self.options.store.find(case, platform, self.executor.accelerator, part)
        missing = reference.judged_by != reference.platform or (
            reference.fault and reference.fault.failure == "no-baseline"
        )
        if self.options.missing_only and not missing:
            raise Needless("it has a baseline")
        return reference

    def launches(
        self, case: Case, lease: Lease, stages: Mapping[str, Path], folder: Path, further: Mapping[str, str] = {}
    ) -> list[Launch]:
        """`further` are variables beyond the case's."""
        try:
            launches = launches_for(case, lease, stages, folder, self.options.cache)
        except FluxperfError as error:
            raise CaseError("prepare", str(error)) from error
        launches = [replace(launch, variables={**launch.variables, **further}) for launch in launches]
        for node, launch in enumerate(launches):
            write_repro(folder / (f"repro.{node}.sh" if node else "repro.sh"), launch, case.id)
        return launches

    def trial(
        self, case: Case, plan: Plan, earlier: Sequence[Attempt], lease: Lease, reference: Reference, folder: Path
    ) -> Trial:
        update, early = bool(self.options.recordings), self.options.early_stop
        return Trial(case, plan, earlier, lease, reference, folder, update, early, self.observer)

    def _prepare(self, case: Case, folder: Path) -> dict[str, Path]:
        _refuse_unset(case)
        refuse_missing_imports(case)
        if case.python:
            environment.lend_package(self.options.cache)
        stages = stages_of(case, self.executor.accelerator, self.options.cache)
        prepare(stages, folder, self.observer)
        if self.options.prepare_only:
            raise Needless("prepared, and not run")
        return {stage.name: stage.folder for stage in stages}


def attempt_folder(folder: Path, earlier: Sequence[Attempt]) -> Path:
    place = folder / f"attempt-{len(earlier) + 1}" if earlier else folder
    try:
        place.mkdir(exist_ok=True)
    except OSError as error:
        raise cannot_write(place, error) from error
    return place


def seal(launches: Sequence[Launch]) -> None:
    for launch in launches:
        with suppress(OSError):
            launch.log.chmod(0o440)


def _refuse_inputs_in(folder: Path, case: Case) -> None:
    """Such as the checkpoints of an earlier run with the same output folder."""
    for name, value in case.params.items():
        path = case.origin.place.folder / value if isinstance(value, str) and case.id in value else None
        if path and os.path.exists(path) and path.resolve().is_relative_to(folder.resolve()):
            raise FluxperfError(f"params.{name} is in the folder that this run would clear; choose another output")


def _refuse_unset(case: Case) -> None:
    if case.origin.unset:
        raise CaseError("prepare", "\n".join(case.origin.unset))
