"""A case whose workload splits it into parts, which share one lease and one warm program."""

import hashlib
import json
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_fluxperf.atomic import cannot_write
from pytest_fluxperf.cases.schema import Case, slug
from pytest_fluxperf.cases.workload import parts_of, unit_of
from pytest_fluxperf.errors import CaseError
from pytest_fluxperf.gate.attempts import Attempt, Plan
from pytest_fluxperf.gate.baseline import Figures, settings_of
from pytest_fluxperf.gate.candidate import Candidate
from pytest_fluxperf.gate.trial import Trial
from pytest_fluxperf.gate.verdict import Fault
from pytest_fluxperf.launch.command import LOG, STEPS, request_for
from pytest_fluxperf.launch.executor import Ending, Launch, Lease, Process, Run
from pytest_fluxperf.report.assembly import result_of
from pytest_fluxperf.report.files import clear_case_folder
from pytest_fluxperf.report.result import Result, Subject
from pytest_fluxperf.runner import Runner, attempt_folder, seal

_REQUESTS = "parts.jsonl"
# How long the program may take to end by itself, once it has been told that no part is left.
_FAREWELL = 5.0


@dataclass(frozen=True)
class _Program:
    lease: Lease
    launches: Sequence[Launch]
    process: Process
    folder: Path

    def ask(self, **request: str) -> None:
        try:
            with (self.folder / _REQUESTS).open("a") as file:
                file.write(json.dumps(request) + "\n")
        except OSError as error:
            raise cannot_write(self.folder / _REQUESTS, error) from error


class PartsRunner:
    def __init__(self, runner: Runner, case: Case, worker: str) -> None:
        """Each xdist `worker` has a program of its own."""
        self._runner, self._case, self._worker = runner, case, worker
        self._program: _Program | None = None
        self._held = ExitStack()
        self._starts = 0
        self._own = dict.fromkeys(parts_of(case))
        self._platform = runner.options.store.chosen_platform or runner.executor.platform
        recorded = runner.options.store.parts(case, self._platform, runner.executor.accelerator)
        self.names = list(dict.fromkeys([*self._own, *recorded]))
        """A part that only the baseline still holds is among them, so that it cannot go unnoticed."""

    def run(self, subject: Subject) -> Result:
        part = subject.part or ""
        folder = self._runner.options.output / self._case.id / "parts" / _folder_name(part)
        if part not in self._own:
            return self._vanished(subject, folder)
        return self._runner.conduct(self._case, subject, folder, lambda *state: self._attempt(part, folder, *state))

    def close(self) -> None:
        with self._held:
            if self._program:
                program, self._program = self._program, None
                program.ask()
                program.process.wait(0 if self._runner.observer.cancelled() else _FAREWELL)

    def _attempt(
        self, part: str, folder: Path, plan: Plan, earlier: Sequence[Attempt], stages: Mapping[str, Path]
    ) -> Attempt:
        waiting_since = time.monotonic()
        if plan.alone or (self._program and self._program.process.wait(0)):
            self.close()
        program = self._program or self._start(stages, plan.alone)
        waited = time.monotonic() - waiting_since
        reference = self._runner.reference(self._case, program.lease.platform, part)
        place, log = attempt_folder(folder, earlier), program.folder / LOG
        trial = self._runner.trial(self._case, plan, earlier, program.lease, reference, place)
        # The first part takes what the program printed as it started.
        offset = _size(log) if _size(program.folder / _REQUESTS) else 0
        program.ask(part=part, steps_file=str(place / STEPS))
        run = self._follow(program, trial, place / STEPS)
        if program.process.wait(0):
            self.close()
        _copy_from(log, offset, place / LOG)
        return trial.finish(run, waited)

    def _start(self, stages: Mapping[str, Path], alone: bool) -> _Program:
        runner, case = self._runner, self._case
        self._starts += 1
        folder = runner.options.output / case.id / f"program-{self._worker}-{self._starts}"
        clear_case_folder(folder)
        with ExitStack() as held:
            lease = held.enter_context(runner.executor.acquire(request_for(case, alone), runner.observer))
            launches = runner.launches(case, lease, stages, folder, {"FLUXPERF_PARTS": str(folder / _REQUESTS)})
            (folder / _REQUESTS).touch()
            held.callback(seal, launches)
            # The limits are for each part, so they are kept here and not by the supervisor.
            unlimited = [replace(launch, timeout=None, stall_timeout=None) for launch in launches]
            process = runner.executor.start(lease, unlimited)
            held.callback(process.close)
            self._held = held.pop_all()
        self._platform = self._platform or lease.platform
        self._program = _Program(lease, launches, process, folder)
        return self._program

    def _follow(self, program: _Program, trial: Trial, steps_file: Path) -> Run:
        case, started, start = self._case, time.time(), time.monotonic()
        pause, sizes, active = 0.002, (0, 0), start
        while True:
            run = program.process.wait(pause)
            reason: Ending | None = trial.watch()
            now = time.monotonic()
            if trial.source.done:
                return Run("exit", 0, started, now - start)
            if run:
                run = replace(run, started=started, seconds=now - start)
                quit_early = run.ended_by == "exit" and run.exit_code == 0
                return replace(run, ended_by="error", detail="its program ended in mid-part") if quit_early else run
            if sizes != (sizes := (_size(steps_file), _size(program.folder / LOG))):
                active = now
            if case.timeout and now - start > case.timeout:
                reason = "timeout"
            elif case.stall_timeout and now - active > case.stall_timeout:
                reason = "stall"
            if reason:
                program.process.stop(reason)
            pause = min(pause * 1.2, 0.25)

    def _found_platform(self) -> str:
        """On a cluster only a lease tells."""
        if self._platform is None:
            with self._runner.executor.acquire(request_for(self._case), self._runner.observer) as lease:
                self._platform = lease.platform
        return self._platform

    def _vanished(self, subject: Subject, folder: Path) -> Result:
        case, options = self._case, self._runner.options
        if options.prepare_only or options.missing_only:
            return Result.of(subject, outcome="skipped", headline="only its baseline still holds it")
        try:
            platform = self._found_platform()
        except CaseError as error:
            halted = result_of(case, subject, [], Fault.of(error), options.output, folder, None)
            return halted.model_copy(update={"folder": None})
        reference = options.store.find(case, platform, self._runner.executor.accelerator, subject.part)
        if not reference.figures:
            return Result.of(
                subject, outcome="skipped", headline=f"only a baseline for other hardware than {platform} holds it"
            )
        # Empty figures take a part out of its baseline.
        candidate = Candidate(
            platform=reference.platform,
            settings=settings_of(case),
            unit=unit_of(case),
            figures=Figures(),
            tolerances={},
        )
        common = {"candidate": candidate, "folder": str(folder.relative_to(options.output))}
        if options.recordings:
            return Result.of(subject, outcome="passed", warnings=["it has gone, and leaves the baseline"], **common)
        headline = "its baseline holds this part, and the case no longer has it"
        return Result.of(subject, outcome="failed", failures=["accuracy"], headline=headline, **common)


def _folder_name(part: str) -> str:
    name = slug(part).lstrip(".")[:100]
    return name if name == part else f"{name}-{hashlib.sha256(part.encode(errors='replace')).hexdigest()[:8]}"


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def _copy_from(source: Path, offset: int, target: Path) -> None:
    with suppress(OSError), source.open("rb") as whole, target.open("wb") as piece:
        whole.seek(offset)
        shutil.copyfileobj(whole, piece)
        target.chmod(0o440)
