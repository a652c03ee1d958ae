"""A program that stays loaded on its lease, adapted so that each part that it runs looks like a run of its own."""

import json
import shutil
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pytest_fluxperf.atomic import writing
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.gate.measured_run import MeasuredRun
from pytest_fluxperf.launch.command import LOG
from pytest_fluxperf.launch.executor import Ending, Process, Run
from pytest_fluxperf.launch.following import StallDetector, create_for_nodes
from pytest_fluxperf.metrics.sources.run_files import RunFiles
from pytest_fluxperf.runner.lease_runner import LeaseRunner, RunControl, make_logs_readonly
from pytest_fluxperf.runner.variant import Variant

# Many parts take only a few milliseconds.
_FIRST_PAUSE = 0.002

SHUTDOWN_SECONDS = 5.0
"""How long the program may take to end by itself, once it has been told that no part is left."""


class WarmProgram:
    def __init__(self, runner: LeaseRunner, variant: Variant, folder: Path) -> None:
        self._runner, self.lease = runner, runner.lease
        self._log, self._requests = folder / LOG, folder / "parts.jsonl"
        self._log_copied = 0
        self.part = ""
        """The part that `run` asks for."""
        # The time limits are for each part, so `_PartProcess` keeps them and the supervisor has none.
        variables = {"FLUXPERF_PARTS": str(self._requests)}
        self._launches = [
            replace(launch, timeout=None, stall_timeout=None, outputs=None, variables={**launch.variables, **variables})
            for launch in variant.launches(self.lease, folder)
        ]
        create_for_nodes(self._requests)
        self._process, self._versions = runner.start(variant, self._launches)

    @property
    def has_ended(self) -> bool:
        return self._process.wait(0) is not None

    def run(self, variant: Variant, folder: Path, control: RunControl) -> MeasuredRun:
        """Ask the program for one part, and follow and measure that part as any run is."""
        case, files = variant.case, RunFiles(variant.case, folder, control.method)
        create_for_nodes(files.steps_file.path)
        self._ask(part=self.part, steps_file=str(files.steps_file.path))
        end = self._runner.follow(
            case, _PartProcess(self._process, case, files, self._log), files, control, _FIRST_PAUSE
        )
        self._copy_new_output(folder / LOG)
        return self._runner.measure(case, end, files, self._versions, control)

    def close(self, seconds: float) -> None:
        """Tell the program that no part is left, give it `seconds` to end by itself, and then end it."""
        try:
            self._ask()
            self._process.wait(seconds)
        finally:
            self._process.close()
            make_logs_readonly(self._launches)

    def _ask(self, **request: str) -> None:
        with writing(self._requests), self._requests.open("a") as file:
            file.write(json.dumps(request) + "\n")

    def _copy_new_output(self, target: Path) -> None:
        """Give a part what the program has printed since the part before. The first part gets its start-up too."""
        with suppress(OSError), self._log.open("rb") as whole, target.open("wb") as piece:
            whole.seek(self._log_copied)
            shutil.copyfileobj(whole, piece)
            self._log_copied = whole.tell()
            target.chmod(0o440)


class _PartProcess:
    """One part, as a process that ends when the program reports that the part is done."""

    def __init__(self, program: Process, case: Case, files: RunFiles, log: Path) -> None:
        self._program, self._timeout, self._steps_file = program, case.timeout, files.steps_file
        self._stalls = StallDetector([files.steps_file.path, log], case.stall_timeout)
        self._started, self._start = time.time(), time.monotonic()

    def wait(self, seconds: float) -> Run | None:
        end = self._program.wait(seconds)
        self._steps_file.poll()
        elapsed = time.monotonic() - self._start
        if self._steps_file.parser.done:
            return Run("exit", 0, self._started, elapsed)
        if end:
            end = replace(end, started=self._started, seconds=elapsed)
            return replace(end, ended_by="error", detail="its program ended in mid-part") if end.succeeded else end
        if self._timeout and elapsed > self._timeout:
            self.stop("timeout")
        elif self._stalls.has_stalled():
            self.stop("stall")
        return None

    def stop(self, reason: Ending) -> None:
        self._program.stop(reason)

    def close(self) -> None:
        """Leave the program running, for the next part."""
