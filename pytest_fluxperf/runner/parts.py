"""Gates each part of a case that its workload splits into parts. They share one lease and one warm program."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from pytest_fluxperf.cases.schema import Case, slug
from pytest_fluxperf.cases.workload import parts_of, unit_of
from pytest_fluxperf.errors import CaseError, Fault
from pytest_fluxperf.gate.baselines.model import Figures, settings_of
from pytest_fluxperf.gate.recording.candidate import Candidate
from pytest_fluxperf.report.assembly import result_of
from pytest_fluxperf.report.files import clear_case_folder
from pytest_fluxperf.report.result import Result, Subject
from pytest_fluxperf.runner.gated import Gate
from pytest_fluxperf.runner.lease_runner import hold_lease
from pytest_fluxperf.runner.variant import Variant
from pytest_fluxperf.runner.warm_program import SHUTDOWN_SECONDS, WarmProgram


class PartsGate:
    def __init__(self, gate: Gate, case: Case, worker: str) -> None:
        """Each xdist `worker` has a program of its own."""
        self._gate, self._case, self._worker = gate, case, worker
        self._program: WarmProgram | None = None
        self._lease = ExitStack()
        self._starts = 0
        self._own = dict.fromkeys(parts_of(case))
        self._platform = gate.options.store.chosen_platform or gate.executor.platform
        recorded = gate.options.store.parts(case, self._platform, gate.executor.accelerator)
        self.names = list(dict.fromkeys([*self._own, *recorded]))
        """The names of the parts. One that only the baseline still holds is among them, so that it is noticed."""

    def run(self, subject: Subject) -> Result:
        part = subject.part or ""
        folder = self._gate.options.output / self._case.id / "parts" / _folder_name(part)
        if part not in self._own:
            return self._vanished(subject, folder)
        return self._gate.run_with(partial(self._program_for, part), self._case, subject, folder)

    def close(self) -> None:
        """End the program, and give its lease back."""
        program, self._program = self._program, None
        with self._lease:
            if program:
                program.close(0 if self._gate.observer.cancelled() else SHUTDOWN_SECONDS)

    @contextmanager
    def _program_for(self, part: str, variant: Variant, alone: bool) -> Iterator[WarmProgram]:
        """Give the program that is loaded, or start a new one if that has ended or must be alone on the host."""
        if alone or (self._program and self._program.has_ended):
            self.close()
        self._program = program = self._program or self._start(variant, alone)
        program.part = part
        yield program
        if program.has_ended:
            self.close()

    def _start(self, variant: Variant, alone: bool) -> WarmProgram:
        self._starts += 1
        folder = self._gate.options.output / self._case.id / f"program-{self._worker}-{self._starts}"
        clear_case_folder(folder)
        with ExitStack() as lease:
            runner = lease.enter_context(hold_lease(self._gate.executor, self._gate.observer, self._case, alone=alone))
            program = WarmProgram(runner, variant, folder)
            self._lease = lease.pop_all()
        self._platform = self._platform or program.lease.platform
        return program

    def _found_platform(self) -> str:
        """Return the platform. On a cluster that takes a lease."""
        if self._platform is None:
            with hold_lease(self._gate.executor, self._gate.observer, self._case) as runner:
                self._platform = runner.lease.platform
        return self._platform

    def _vanished(self, subject: Subject, folder: Path) -> Result:
        """Return the result of a part that only the baseline still holds."""
        case, options = self._case, self._gate.options
        if options.prepare_only or options.missing_only:
            return Result.of(subject, outcome="skipped", headline="only its baseline still holds it")
        try:
            platform = self._found_platform()
        except CaseError as error:
            halted = result_of(case, subject, [], Fault.of(error), options.output, folder, None)
            return halted.model_copy(update={"folder": None})
        match = options.store.find(case, platform, self._gate.executor.accelerator, subject.part)
        if not match.figures:
            return Result.of(
                subject, outcome="skipped", headline=f"only a baseline for other hardware than {platform} holds it"
            )
        # Empty figures take a part out of its baseline.
        candidate = Candidate(
            platform=match.platform,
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
