"""Variant ─▶ Lease ─▶ Run ─▶ MeasuredRun: the one way to start, follow and measure a run."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_fluxperf.atomic import writing
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.errors import CaseError
from pytest_fluxperf.gate.measured_run import MeasuredRun
from pytest_fluxperf.gate.soundness import with_soundness
from pytest_fluxperf.launch.command import request_for
from pytest_fluxperf.launch.crashes.diagnosis import last_words
from pytest_fluxperf.launch.crashes.failed_node import find_crash
from pytest_fluxperf.launch.environment import redactor_for
from pytest_fluxperf.launch.executor import Executor, Launch, Lease, Process, Run, Stop
from pytest_fluxperf.launch.following import follow
from pytest_fluxperf.launch.repro import write_repro
from pytest_fluxperf.launch.supervisor.output import scrub
from pytest_fluxperf.launch.versions import is_relevant
from pytest_fluxperf.metrics.device_samples import read_device_samples
from pytest_fluxperf.metrics.measurement import measure
from pytest_fluxperf.metrics.method import CURRENT, Method
from pytest_fluxperf.metrics.progress import progress_text
from pytest_fluxperf.metrics.readings import Readings
from pytest_fluxperf.metrics.sources.run_files import RunFiles
from pytest_fluxperf.node_files import name_on_node
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.runner.variant import Variant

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
        """Run the variant once, with its output going to `folder`."""
        self._wait_for_devices()
        launches = variant.launches(self.lease, folder)
        process, versions = self.start(variant, launches)
        files = RunFiles(variant.case, folder, control.method)
        end = self.follow(variant.case, process, files, control)
        self._rested_at, self._survivors = time.monotonic() + variant.case.cooldown, end.survivors
        make_logs_readonly(launches)
        return self.measure(variant.case, end, files, versions, control)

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

    def follow(self, case: Case, process: Process, files: RunFiles, control: RunControl, pause: float = 0.05) -> Run:
        """Read the run's steps as they come and show its progress, until it ends or is stopped."""

        def reason_to_stop() -> Stop | None:
            readings = files.poll()
            ends = (case.steps or readings.total or control.usual_last_step, _stop_at(case, control))
            progress = progress_text(case, readings, min(filter(None, ends), default=None))
            self._observer.show("running", control.title + progress)
            if self._observer.cancelled():
                return "interrupted"
            if control.window_end and (readings.last_step or 0) >= control.window_end:
                return "window"
            if case.stop_after and (readings.last_step or 0) >= case.stop_after:
                return "stop_after"
            return control.early_stop(readings) if control.early_stop else None

        return follow(process, reason_to_stop, pause)

    def measure(self, case: Case, end: Run, files: RunFiles, versions: Versions, control: RunControl) -> MeasuredRun:
        """Read the rest of the files of a run that has ended, work out its figures, and see whether it is sound."""
        redactor, stop_at = redactor_for(case), _stop_at(case, control)
        readings = files.finish(cut_short=not end.succeeded).redacted(redactor)
        for path in (files.steps_file.path, *(file.path for file in files.instrument.files)):
            with writing(path):
                scrub(str(path), redactor.names)
        run = MeasuredRun(
            case=case,
            folder=files.folder,
            lease=self.lease,
            versions=_versions_of_the_run(versions[0] if versions else {}, readings.versions),
            end=end,
            measurement=measure(readings, case.measure, case.samples_per_step, stop_at, control.method),
            stop_at=stop_at,
            log_tail=last_words(files.log.path),
            looked_for=files.looked_for,
            device_samples=read_device_samples(files.folder),
            warnings=tuple(_differences_between_nodes(self.lease, versions)),
        )
        return with_soundness(run, find_crash(files.log.path, self.lease, end, files.went_on), control.steps_only)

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
    with executor.acquire(request_for(*cases, alone=alone), observer) as lease:
        yield LeaseRunner(executor, lease, observer)


def make_logs_readonly(launches: Sequence[Launch]) -> None:
    for launch in launches:
        with suppress(OSError):
            launch.log.chmod(0o440)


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
