"""Runs the doctor's programs as cases, in a temporary folder."""

import itertools
import json
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_fluxperf.atomic import write_atomically, writing
from pytest_fluxperf.cases.loader import Loader
from pytest_fluxperf.devices.pool import Pool
from pytest_fluxperf.errors import CaseError
from pytest_fluxperf.gate.measured_run import MeasuredRun
from pytest_fluxperf.launch.command import request_for
from pytest_fluxperf.launch.local import LocalExecutor
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.runner.lease_runner import LeaseRunner, RunControl, hold_lease
from pytest_fluxperf.runner.variant import Variant, prepare_variant
from pytest_fluxperf.wording import duration

IMPORT_SECONDS = 120.0
TRAINING_SECONDS = 300.0
WAIT_SECONDS = 30.0
"""How long the doctor waits for a device that is in use. A case would wait for hours."""


@dataclass
class Children:
    python: str
    folder: Path
    keep_folder: bool = False
    interrupted: threading.Event = field(default_factory=threading.Event)
    """Set it to stop the runs of other threads."""
    _numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    def describe(self, pool: Pool, *arguments: str) -> MeasuredRun:
        """Run `selftest.describe`. It sees the pool as a run would, but takes no lease, since it uses no device."""
        executor, observer = LocalExecutor(pool, WAIT_SECONDS), _ImpatientObserver(self.interrupted)
        variant, folder = self._prepare(pool, "describe", arguments, timeout=IMPORT_SECONDS)
        runner = LeaseRunner(executor, executor.example_lease(request_for(variant.case)), observer)
        return runner.run(variant, folder, RunControl())

    def train(self, pool: Pool, *arguments: str, launcher: str, steps: int) -> MeasuredRun:
        """Run `selftest.train` on a lease of the whole pool."""
        executor, observer = LocalExecutor(pool, WAIT_SECONDS), _ImpatientObserver(self.interrupted)
        variant, folder = self._prepare(
            pool, "train", arguments, timeout=TRAINING_SECONDS, launcher=launcher, steps=steps
        )
        with hold_lease(executor, observer, variant.case) as runner:
            return runner.run(variant, folder, RunControl())

    def _prepare(self, pool: Pool, program: str, arguments: tuple[str, ...], **keys: Any) -> tuple[Variant, Path]:
        folder = self.folder / f"{next(self._numbers)}-{program}-{arguments[0]}"
        keys |= {
            "network": f"doctor-{program}",
            "command": ["python", "-m", f"pytest_fluxperf.selftest.{program}", *arguments],
            "python": self.python,
            "devices": len(pool.devices),
            # torchrun leaves a folder among the temporary files.
            "env": {"TMPDIR": "{output_dir}"},
        }
        write_atomically(folder / "case.yaml", json.dumps(keys, indent=1, ensure_ascii=False))
        (case,) = Loader(pool.accelerator).load(folder / "case.yaml")
        return prepare_variant(case, pool.accelerator, self.folder / "cache", folder, Observer()), folder


@contextmanager
def children_of(python: str | None) -> Iterator[Children]:
    """Make the temporary folder, and remove it at the end unless it holds the logs of a failed training."""
    with writing(Path("a temporary folder")):
        children = Children(python or sys.executable, Path(tempfile.mkdtemp(prefix="fluxperf-doctor-")))
    try:
        yield children
    finally:
        if not children.keep_folder:
            shutil.rmtree(children.folder, ignore_errors=True)


def fault_text(run: MeasuredRun) -> str:
    """Return how a run that is not sound went wrong, with the lines of its log that show it."""
    fault = (*run.faults, *run.gaps)[0]
    hung = f"hung, and was ended after {duration(run.case.timeout or 0)}"
    # The frames of Python's own import machinery would fill half of a traceback.
    lines = [line for line in fault.detail.splitlines() if 'File "<frozen ' not in line and line.strip(" ^~")]
    return "\n".join([hung if fault.failure == "timeout" else fault.headline, *lines])


class _ImpatientObserver(Observer):
    """Gives up on a lease after WAIT_SECONDS."""

    def __init__(self, interrupted: threading.Event) -> None:
        self._interrupted, self._deadline = interrupted, time.monotonic() + WAIT_SECONDS

    def cancelled(self) -> bool:
        return self._interrupted.is_set()

    def wait_for(self, what: str) -> None:
        super().wait_for(what)
        if time.monotonic() > self._deadline:
            fix = "see what is in use with 'fluxperf devices'; wait for it, or name other devices by id"
            raise CaseError("no-devices", f"was not run: it waited {duration(WAIT_SECONDS)} for {what}\n{fix}")
