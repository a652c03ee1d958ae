"""A private folder through which the processes of one pytest run tell each other what xdist cannot carry."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.observer import Observer, Phase
from pytest_fluxperf.report.result import Subject

_REPORT_EVERY = 0.5


@dataclass(frozen=True)
class Planned:
    """A selected case, or one part of it."""

    subject: Subject
    seconds: float | None
    """How long its case took when it was recorded."""


@dataclass(frozen=True)
class Status:
    """What a running case is doing, for the progress display."""

    id: str
    phase: str
    text: str


@dataclass(frozen=True)
class Exchange:
    folder: Path

    def publish(self, plan: list[Planned]) -> None:
        """Write the plan for the controller, which sees only node ids. All workers have the same plan."""
        if not (self.folder / "plan").exists():
            write_atomically(self.folder / "plan", TypeAdapter(list[Planned]).dump_json(plan).decode())

    def plan(self) -> list[Planned] | None:
        """Return the plan, or None if no worker has finished its collection."""
        try:
            return TypeAdapter(list[Planned]).validate_json((self.folder / "plan").read_bytes())
        except FileNotFoundError:
            return None

    def claim(self, node_id: str) -> bool:
        """Note that a test is starting. Return False if any process of this run has started it before."""
        path = self.folder / f"started-{hashlib.sha256(node_id.encode(errors='replace')).hexdigest()}"
        if path.exists():
            return False
        with suppress(OSError):
            path.touch()
        return True

    def refuse(self, error: str) -> None:
        """Pass a usage error to the controller. If a worker raised it, only that worker would stop."""
        write_atomically(self.folder / "refusal", error)

    def refusal(self) -> str | None:
        path = self.folder / "refusal"
        return path.read_text(encoding="utf-8") if path.exists() else None

    def cancel(self) -> None:
        """Tell every process of this pytest run to stop its cases."""
        with suppress(OSError):
            (self.folder / "cancelled").touch()

    def is_cancelled(self) -> bool:
        return (self.folder / "cancelled").exists()

    def statuses(self) -> list[Status]:
        statuses = []
        for path in self.folder.glob("status-*"):
            with suppress(OSError, TypeError):
                statuses.append(Status(*path.read_text(encoding="utf-8").split("\n", 2)))
        return sorted(statuses, key=lambda status: (status.phase == "waiting", status.id))

    def clear_status(self, worker: str) -> None:
        (self.folder / f"status-{worker}").unlink(missing_ok=True)


class ExchangeObserver(Observer):
    """Writes a case's progress to the exchange, and tells the case when it must stop."""

    def __init__(self, exchange: Exchange, worker: str, parent: int | None) -> None:
        """Set up the observer. A worker passes the controller's process id as `parent`, and stops if that dies."""
        self._exchange, self._worker, self._parent = exchange, worker, parent
        self._id = ""
        self._shown: tuple[Phase | None, float] = None, 0.0
        self.interrupted = False

    @contextmanager
    def running(self, item_id: str) -> Iterator[None]:
        """Show progress under this id, and remove it at the end."""
        self._id, self._shown = item_id, (None, 0.0)
        try:
            yield
        finally:
            if self._shown[0]:
                self._exchange.clear_status(self._worker)

    def show(self, phase: Phase, text: str) -> None:
        now = time.monotonic()
        if phase != self._shown[0] or now - self._shown[1] >= _REPORT_EVERY:
            self._shown = phase, now
            # Progress is not worth failing a case for.
            with suppress(FluxperfError):
                write_atomically(self._exchange.folder / f"status-{self._worker}", f"{self._id}\n{phase}\n{text}")

    def cancelled(self) -> bool:
        orphaned = self._parent is not None and os.getppid() != self._parent
        return self.interrupted or orphaned or self._exchange.is_cancelled()
