"""Scans a run for its output files while it lasts, and writes the index."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterable

from pytest_fluxperf.launch.supervisor.finding.files import Files
from pytest_fluxperf.launch.supervisor.finding.processes import ProcessTable
from pytest_fluxperf.launch.supervisor.finding.statuses import Statuses
from pytest_fluxperf.launch.supervisor.finding.writers import Writers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Scans come quickly while the script is starting programs, and take no more than a small share of a core.
_SHORTEST_PAUSE, _LONGEST_PAUSE, _PAUSE_PER_COST = 0.003, 0.3, 10
# This is the pause of a run that has no output file and no shell that could open one.
_LONGEST_QUIET_PAUSE = 2.0
_LONGEST_SWEEP_PAUSE, _LONGEST_BEAT = 2.0, 30.0
# One scan proves little: a process may fork and exit between being listed and being looked at.
_SCANS_TO_BE_SURE = 3


class Finder:
    def __init__(self, orders: dict[str, Any], others: Iterable[str], own_pipe: str, reaped: dict[int, int]) -> None:
        """`others` lists /proc as it was before the run. If there are globs, make it before the run starts."""
        self._index: str = orders["outputs"]["index"]
        self._has_index = os.path.exists(self._index)
        self._records: list[dict[str, Any]] = []
        """The lines that the index does not have yet."""
        self._table, self._files = ProcessTable(others), Files(orders, self._records)
        self._writers = Writers(orders, own_pipe, self._files, Statuses(reaped), self._records)
        self._is_stopped = self._has_returned = False
        self._scans_without_writers = self._copied = 0
        self._start = self._last_change = self._last_beat = self._next_sweep = self.next_scan = time.monotonic()
        self.last_growth = 0.0

    @property
    def has_writers(self) -> bool:
        """Whether a process may still live that is a trainer, or is about to become one."""
        return self._scans_without_writers < _SCANS_TO_BE_SURE

    @property
    def last_program_end(self) -> float:
        return self._writers.last_program_end

    def scan(self, everything: bool = False) -> None:
        """Look at the processes, and copy what is new. With `everything`, leave nothing for a later scan."""
        now, cost = time.monotonic(), time.process_time()
        if any(not one.parent or one.parent.kind == "shell" for one in self._table.refresh(now)):
            self._last_change = now
        for process in self._table.processes.values():
            if everything or now >= process.next_look:
                process.look(now, with_open_files=everything or not process.is_fork)
        self._writers.update(self._table, now)
        self._scans_without_writers = 0 if self._writers.living else self._scans_without_writers + 1
        self._has_index |= self._has_returned and bool(self._writers.living)
        if everything or now >= self._next_sweep:
            self._files.sweep(self._table)
            pause = min((now - self._start) / 4, _LONGEST_SWEEP_PAUSE)
            self._next_sweep = now + max(pause, (time.monotonic() - now) * _PAUSE_PER_COST)
        self._copy_all()
        self._show_growth(now)
        self._write_index()
        pause = max((now - self._last_change) / 10, (now - self._start) / 1000, _SHORTEST_PAUSE)
        is_quiet = not self._files.copies and all(writer["kind"] != "shell" for writer in self._writers.living.values())
        longest = _LONGEST_QUIET_PAUSE if is_quiet else _LONGEST_PAUSE
        self.next_scan = now + max(min(pause, longest), (time.process_time() - cost) * _PAUSE_PER_COST)

    def note_return(self) -> None:
        """Note that the command has returned, while other processes of the run live on."""
        self._has_returned, self._scans_without_writers, self._last_change = True, 0, time.monotonic()
        self.scan(everything=True)
        self._records.append({"returned": time.time(), "sizes": self._files.sizes()})
        self._write_index()

    def note_traceback(self, name: str) -> None:
        """Note how long all files are as a traceback appears in one. What they get later was written after it."""
        for copy in self._files.copies.values():
            copy.poll()
        self._records.append(
            {"traceback": name, "at": time.time(), "sizes": self._files.sizes(), "late": self._is_stopped}
        )
        self._has_index = True

    def note_stop(self) -> None:
        """Take a last look before the run's processes are ended, since that makes them raise."""
        self.scan(everything=True)
        self._is_stopped = True

    def finish(self) -> None:
        """Copy the rest, once all processes have ended."""
        self._files.sweep(self._table)
        self._copy_all()
        self._files.finish()
        self._records.append({"returned": time.time(), "sizes": {}})
        self._write_index()

    def _copy_all(self) -> None:
        for copy in self._files.copies.values():
            copy.poll()
        for copy in self._files.copies.values():
            if copy.has_new_traceback:
                copy.has_new_traceback = False
                self.note_traceback(self._files.name_of(copy))

    def _show_growth(self, now: float) -> None:
        """Note that the copies have grown. The index shows it now and then, for a run on several nodes."""
        copied = sum(copy.copied for copy in self._files.copies.values())
        if copied != self._copied:
            self._copied, self.last_growth = copied, now
            if now - self._last_beat > min((now - self._start) / 100 + 0.25, _LONGEST_BEAT):
                self._last_beat = now
                self._records.append({"copied": copied})

    def _write_index(self) -> None:
        """Write the new records. A run with no output file, no traceback and no leftover gets no index."""
        self._has_index |= bool(self._files.copies) or self._files.has_shown_old_text
        if self._has_index and self._records:
            with open(self._index, "a", encoding="ascii") as index:
                index.write("".join(json.dumps(record) + "\n" for record in self._records))
            self._records.clear()
