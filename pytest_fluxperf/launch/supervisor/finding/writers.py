"""Works out which of a run's processes were given an output by a script, and where that output goes."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator

from pytest_fluxperf.launch.supervisor.finding.files import Files
from pytest_fluxperf.launch.supervisor.finding.processes import Process, ProcessTable
from pytest_fluxperf.launch.supervisor.finding.statuses import Statuses
from pytest_fluxperf.launch.supervisor.output import Redaction

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A shell holds a file for a moment for each `echo >> FILE`. It writes its output there only if it keeps the file.
_SHELL_KEEPS = 0.05
_PROGRAMS = ("python", "other")


class Writers:
    """A writer is a process that a shell has started, together with its children that write where it does."""

    def __init__(
        self, orders: dict[str, Any], own_pipe: str, files: Files, statuses: Statuses, records: list[dict[str, Any]]
    ) -> None:
        """What the index is to say is added to `records`."""
        self._own_pipe, self._own_name = own_pipe, os.path.basename(orders["log"])
        self._files, self._statuses, self._records = files, statuses, records
        self._redact = Redaction(orders["secrets"])
        self.living: dict[int, dict[str, Any]] = {}
        """The last record of each writer, by its process id."""
        self.last_program_end = 0.0
        self._shell_files: dict[tuple[int, str], tuple[float, int]] = {}
        """When a shell was first seen with a file, and where its bytes start in it."""

    def update(self, table: ProcessTable, now: float) -> None:
        files = self._files
        outputs: dict[int, set[str]] = {}
        writers: dict[int, dict[str, Any]] = {}
        writer_of: dict[int, dict[str, Any]] = {}
        for process in (one for one in table.processes.values() if one.kind != "tool"):
            parent = process.parent if process.parent and process.parent.pid in writer_of else None
            launcher = parent if parent and parent.kind != "shell" else None
            is_inherited = launcher and process.targets == launcher.targets
            own = set() if is_inherited else set(self._outputs_of(process, table, now))
            # What goes into a pipe that a launcher reads comes out of that launcher.
            outputs[process.pid] = own or (outputs[parent.pid] if parent else set())
            if launcher and outputs[process.pid] == outputs[launcher.pid]:
                writer = writer_of[launcher.pid]
            else:
                writer = writers[process.pid] = self._record_of(process, table, outputs[process.pid])
            writer_of[process.pid] = writer
            writer["reports"] |= not files.watched.isdisjoint(process.holds)
            held = (files.name_of(files.copies[path]) for path in process.holds & files.named if path in files.copies)
            writer["outputs"] = sorted({*writer["outputs"], *held})
        self._note_changes(writers, now)

    def _record_of(self, process: Process, table: ProcessTable, outputs: set[str]) -> dict[str, Any]:
        """Return the record of a process. It keeps what it had, since a process closes its files as it ends."""
        before = self.living.get(process.pid, {})
        # A data loader's worker, or a helper such as multiprocessing's, may outlive the trainer that started it.
        is_helper = process.parent and process.parent.kind != "shell" and not process.program.endswith(".py")
        is_orphan = not process.parent or process.parent.pid not in table.processes
        is_worker = is_orphan and (process.is_fork or is_helper) and before.get("kind") in (None, "worker")
        kind = "worker" if is_worker else process.kind
        kept = before.get("outputs", ()) if before.get("kind") == kind and not outputs else ()
        return {
            "pid": process.pid,
            "kind": kind,
            "program": self._redact.text(process.program),
            "outputs": sorted({*outputs, *kept}),
            "reports": before.get("reports", False),
        }

    def _note_changes(self, writers: dict[int, dict[str, Any]], now: float) -> None:
        files = self._files
        for copy in files.copies.values():
            own = [writer for writer in writers.values() if files.name_of(copy) in writer["outputs"]]
            copy.writers = len(own)
            copy.most_writers = max(copy.most_writers, sum(writer["kind"] in _PROGRAMS for writer in own))
        for pid, writer in self.living.items():
            if pid not in writers:
                self.last_program_end = now if writer["kind"] in _PROGRAMS else self.last_program_end
                self._records.append({"pid": pid, "ended": time.time(), "status": self._statuses.take(pid)})
        for pid, writer in writers.items():
            if writer != self.living.get(pid):
                self._statuses.watch(pid)
                self._records.append({**writer, "at": time.time()})
        self.living = writers

    def _outputs_of(self, process: Process, table: ProcessTable, now: float) -> Iterator[str]:
        files = self._files
        for holder, descriptor, path in table.destinations(process):
            if path == self._own_pipe:
                yield self._own_name
            elif path in files.copies:
                yield files.name_of(files.copies[path])
            elif files.may_be_output(path) and (start := files.start_in(path, holder.flags_of(descriptor))) is not None:
                if process.kind == "shell":
                    since, start = self._shell_files.setdefault((process.pid, path), (now, start))
                    if now - since < _SHELL_KEEPS:
                        continue
                is_log = holder.targets.get(2) == path or holder.program == "tee"
                yield files.name_of(files.follow(path, start, is_log))
