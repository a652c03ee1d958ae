"""Variant ─▶ Lease ─▶ Run ─▶ MeasuredRun: the one way to start, follow and measure a run."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pytest_fluxperf.atomic import writing
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.errors import CaseError, Fault
from pytest_fluxperf.gate.faults.coverage import gaps_in
from pytest_fluxperf.gate.faults.soundness import with_soundness
from pytest_fluxperf.gate.measured_run import MeasuredRun
from pytest_fluxperf.launch.command import (
    after_launches,
    as_after_command,
    log_name,
    paths_to_claim,
    placeholders_for,
    request_for,
)
from pytest_fluxperf.launch.crashes.diagnosis import last_words
from pytest_fluxperf.launch.crashes.failed_node import find_crash
from pytest_fluxperf.launch.environment import redactor_for
from pytest_fluxperf.launch.executor import Ending, Executor, Launch, Lease, Process, Run, Stop
from pytest_fluxperf.launch.following import follow
from pytest_fluxperf.launch.outputs.claims import claim
from pytest_fluxperf.launch.outputs.index import COPIES
from pytest_fluxperf.launch.outputs.path_locks import PathLocks
from pytest_fluxperf.launch.outputs.remembered import remember
from pytest_fluxperf.launch.repro import write_repro
from pytest_fluxperf.launch.supervisor.output import copy_without_secrets, scrub
from pytest_fluxperf.launch.versions import is_relevant
from pytest_fluxperf.metrics.device_samples import read_device_samples
from pytest_fluxperf.metrics.measurement import measure
from pytest_fluxperf.metrics.method import CURRENT, Method
from pytest_fluxperf.metrics.progress import progress_text
from pytest_fluxperf.metrics.readings import Readings
from pytest_fluxperf.metrics.sources.run_files import RunFiles
from pytest_fluxperf.node_files import name_on_node
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.redaction import Redactor
from pytest_fluxperf.runner.variant import Variant
from pytest_fluxperf.runner.watching.after import AfterCommand, with_reports
from pytest_fluxperf.runner.watching.output_crashes import OutputCrashes
from pytest_fluxperf.runner.watching.trainer_watch import TrainerWatch
from pytest_fluxperf.wording import shown

Versions = Sequence[Mapping[str, str]]
"""The versions of the software on each node of a lease."""


@dataclass(frozen=True)
class RunControl:
    """How a policy steers one run. By default the run goes on to the end of its case."""

    method: Method = CURRENT
    """How the run is read and measured."""
    window_end: int | None = None
    """Stop the run at this step, since the later steps are not measured."""
    steps_only: bool = False
    """Only the steps are of interest, so the run need not report what comes at its end."""
    needs_after: bool = False
    """Run the `after` commands in spite of `steps_only`, since a time that they report is to be confirmed."""
    early_stop: Callable[[Readings], Stop | None] | None = None
    """Looks at the steps so far, and may give a reason to stop."""
    title: str = ""
    usual_last_step: int | None = None
    """The progress line starts with the title, and counts up to this step if the run announces no total."""


class LeaseRunner:
    """Runs variants on one lease, one after the other, as often as it is asked."""

    def __init__(self, executor: Executor, lease: Lease, observer: Observer) -> None:
        self._executor, self.lease, self._observer = executor, lease, observer
        self._rested_at = 0.0
        self._survivors: tuple[int, ...] = ()

    def run(self, variant: Variant, folder: Path, control: RunControl) -> MeasuredRun:
        """Run the variant once, with its output going to `folder`, and then its `after` commands."""
        self._wait_for_devices()
        case, launches = variant.case, variant.launches(self.lease, folder)
        files = self.files_of(variant, folder, control.method)
        with closing(PathLocks()) as path_locks:
            process, versions = self.start(variant, launches)
            end = self.follow(case, process, files, control, path_locks=path_locks)
            self._note_end(case, end, launches)
            run = self.measure(case, end, files, versions, control)
            path_locks.take(files.output_files)
            remember(case, files.output_files)
            if clashes := list(filter(files.depends_on, path_locks.clashes)):
                return replace(run, faults=(_clash(clashes),))
        return self._run_after_commands(variant, run, control) if case.after else run

    def files_of(self, variant: Variant, folder: Path, method: Method = CURRENT) -> RunFiles:
        """Return the files of a run that is about to start."""
        placeholders = placeholders_for(variant.case, self.lease.accelerator, variant.stages, folder)
        return RunFiles(variant.case, folder, method, placeholders)

    def run_program(self, launches: Sequence[Launch], title: str, cooldown: float) -> Run:
        """Run a program of fluxperf's own on the lease, and return how it ended. Nothing is measured."""
        self._wait_for_devices()
        self._observer.show("running", title)
        process = self._executor.start(self.lease, launches)
        end = follow(process, lambda: "interrupted" if self._observer.cancelled() else None)
        self._rested_at, self._survivors = time.monotonic() + cooldown, end.survivors
        return end

    def start(self, variant: Variant, launches: Sequence[Launch]) -> tuple[Process, Versions]:
        """Start the launches, and leave a script beside each log that repeats the launch by hand."""
        for rank, launch in enumerate(launches):
            write_repro(launch.log.with_name(name_on_node("repro.sh", rank)), launch, variant.case.id)
        versions = self._executor.versions(self.lease, variant.interpreter, self._observer)
        return self._executor.start(self.lease, launches), versions

    def follow(
        self,
        case: Case,
        process: Process,
        files: RunFiles,
        control: RunControl,
        pause: float = 0.05,
        path_locks: PathLocks | None = None,
    ) -> Run:
        """Read the run's steps as they come and show its progress, until it ends or is stopped."""
        trainer = TrainerWatch(case, files, control.usual_last_step)

        def reason_to_stop() -> Ending | None:
            readings = files.poll()
            if path_locks:
                path_locks.take(files.output_files)
            ends = (case.steps or readings.total or control.usual_last_step, _stop_at(case, control))
            progress = progress_text(case, readings, min(filter(None, ends), default=None))
            self._observer.show("running", control.title + progress)
            if self._observer.cancelled():
                return "interrupted"
            if control.window_end and (readings.last_step or 0) >= control.window_end:
                return "window"
            if case.stop_after and (readings.last_step or 0) >= case.stop_after:
                return "stop_after"
            return (control.early_stop(readings) if control.early_stop else None) or trainer.reason_to_end(readings)

        return follow(process, reason_to_stop, pause)

    def measure(self, case: Case, end: Run, files: RunFiles, versions: Versions, control: RunControl) -> MeasuredRun:
        """Read the rest of the files of a run that has ended, work out its figures, and see whether it is sound."""
        redactor, stop_at = redactor_for(case), _stop_at(case, control)
        readings = files.finish(cut_short=not end.succeeded).redacted(redactor)
        _tidy(files, redactor)
        measurement = measure(readings, case.measure, case.samples_per_step, stop_at, control.method)
        if files.prefers_own_output:
            measurement = replace(measurement, method=measurement.method.model_copy(update={"own_output": True}))
        crashes = OutputCrashes(files, readings, end, stop_at)
        in_a_file = crashes.find()
        run = MeasuredRun(
            case=case,
            folder=files.folder,
            lease=self.lease,
            versions=_versions_of_the_run(versions[0] if versions else {}, readings.versions),
            end=end,
            measurement=measurement,
            stop_at=stop_at,
            log_tail=last_words(files.logs.likeliest.path),
            looked_for="" if readings.steps else files.looked_for,
            device_samples=read_device_samples(files.folder),
            output_files=tuple(map(Path, files.output_files)),
            steps_log=files.steps_log,
            warnings=(*_differences_between_nodes(self.lease, versions), *crashes.warnings),
        )
        own = files.logs.own[0] if files.logs.main.file or case.logs else files.logs.main
        crash = find_crash(own.path, self.lease, end, partial(files.went_on, log=own))
        return with_soundness(run, crash, control.steps_only, in_a_file)

    def _run_after_commands(self, variant: Variant, run: MeasuredRun, control: RunControl) -> MeasuredRun:
        """Run the `after` commands of a training that has done all its steps, and add what they report."""
        case = variant.case
        is_cut_short = control.window_end or run.end.ended_by not in ("exit", "stop_after") or case.origin.shortened
        if control.steps_only and not control.needs_after:
            return run
        if is_cut_short or run.faults or run.end.survivors or gaps_in(run, steps_only=True):
            return run
        for name, launch in after_launches(case, self.lease, variant.stages, run.folder, variant.cache).items():
            command = self._run_after_command(variant, name, variant.for_its_revision(launch), control)
            reports = command.reports(case).redacted(redactor_for(case))
            run = with_reports(run, reports, command.old_weights(launch, run.end.started))
            if fault := command.fault(case):
                return replace(run, faults=(fault,), end=replace(run.end, displaced=command.end.displaced))
        # Whether the training crashed has been settled.
        return with_soundness(run, None, control.steps_only)

    def _run_after_command(self, variant: Variant, name: str, launch: Launch, control: RunControl) -> AfterCommand:
        case, folder = as_after_command(variant.case), launch.log.parent
        # Each node of a lease must be given something to run.
        idle = (Launch(("true",), {}, folder, folder / log_name(rank)) for rank in range(1, len(self.lease.nodes)))
        write_repro(folder / "repro.sh", launch, f"the after command '{name}' of {case.id}")
        files, process = RunFiles(case, folder), self._executor.start(self.lease, [launch, *idle])
        end = self.follow(case, process, files, RunControl(title=f"{control.title}after '{name}': "))
        self._note_end(case, end, [launch])
        files.finish(cut_short=not end.succeeded)
        _tidy(files, redactor_for(case))
        return AfterCommand(name, end, files)

    def _note_end(self, case: Case, end: Run, launches: Sequence[Launch]) -> None:
        self._rested_at, self._survivors = time.monotonic() + case.cooldown, end.survivors
        make_logs_readonly(launches)

    def _wait_for_devices(self) -> None:
        """Wait for the cooldown of the run before, if there was one on this lease."""
        if self._survivors:
            raise CaseError("no-devices", f"the processes {self._survivors} of the run before still hold its devices")
        while (left := self._rested_at - time.monotonic()) > 0:
            self._observer.wait_for("its devices to cool down")
            time.sleep(min(left, 0.2))


@contextmanager
def hold_lease(executor: Executor, observer: Observer, *cases: Case, alone: bool = False) -> Iterator[LeaseRunner]:
    """Take a lease with time for one run of each of `cases`. With `alone`, no other case shares the host."""
    request, distinct = request_for(*cases, alone=alone), {id(case): case for case in cases}.values()
    # The paths come first, so that no device stands idle while the case waits for them.
    paths = [path for case in distinct for path in paths_to_claim(case, executor.accelerator)]
    with claim(paths, observer), executor.acquire(request, observer) as lease:
        yield LeaseRunner(executor, lease, observer)


def make_logs_readonly(launches: Sequence[Launch]) -> None:
    for launch in launches:
        with suppress(OSError):
            launch.log.chmod(0o440)


def _tidy(files: RunFiles, redactor: Redactor) -> None:
    """Remove the secrets from the files that the run has written itself, and keep a copy of its table."""
    for path in files.reports:
        with writing(path):
            scrub(str(path), redactor.names)
    for path in () if files.logs.index.files else files.logs.index.paths:
        with suppress(OSError):
            path.unlink()
    tables = [path for path in files.table.paths if not path.is_relative_to(files.folder)] if files.table else []
    for path in tables:
        copy = files.folder / COPIES / path.relative_to(os.path.commonpath([one.parent for one in tables]))
        with writing(copy), suppress(FileNotFoundError):
            copy.parent.mkdir(parents=True, exist_ok=True)
            if not copy.exists():
                copy_without_secrets(str(path), str(copy), redactor.names)


def _clash(paths: Sequence[str]) -> Fault:
    headline = f"wrote to {shown(Path(paths[0]))} at the same time as another case"
    return Fault("crash", headline, "Name the file in the 'logs' of both cases, so that one waits.", transient=True)


def _stop_at(case: Case, control: RunControl) -> int | None:
    return min(filter(None, (control.window_end, case.stop_after)), default=None)


def _versions_of_the_run(expected: Mapping[str, str], seen_inside: Mapping[str, str]) -> dict[str, str]:
    """Prefer the packages that the training process had, since its script may have chosen another environment."""
    of_the_host = {name: version for name, version in expected.items() if not (seen_inside and is_relevant(name))}
    return {**of_the_host, **seen_inside}


def _differences_between_nodes(lease: Lease, versions: Versions) -> Iterator[str]:
    for node, own in zip(lease.nodes, versions, strict=False):
        for name, version in versions[0].items():
            if own.get(name) != version:
                yield f"{name} is {own.get(name, 'absent')} on {node.host}, and {version} on {lease.nodes[0].host}"


def refuse_other_platform(first: str, now: str) -> None:
    """Refuse a further run on another platform, since a run on faster hardware would outvote a slow one."""
    if now != first:
        fix = "Keep the pool to devices of one model."
        raise CaseError("no-devices", f"its first run was on {first}, and the next was given {now}\n{fix}")
