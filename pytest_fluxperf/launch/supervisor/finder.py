"""Finds the files to which a run's processes write their output, copies them, and lists them in the run's index.

Most are found in /proc, where each process shows what its output is connected to. A process may come and go between
two scans, so files are also found by name: those that the script's text redirects to, and those that differ from a
known file in their numbers alone, as the files of ranks do.

The index has one JSON object a line, which `launch/outputs/index.py` reads. Times in it are those of `time.time()`.
"""

from __future__ import annotations

import glob
import json
import mmap
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from pytest_fluxperf.launch.supervisor.copies import Copy
from pytest_fluxperf.launch.supervisor.earlier import TAIL, EarlierFiles
from pytest_fluxperf.launch.supervisor.output import Redaction
from pytest_fluxperf.launch.supervisor.processes import Process, ProcessTable
from pytest_fluxperf.launch.supervisor.statuses import Statuses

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
# A shell holds a file for a moment for each `echo >> FILE`. It writes its output there only if it keeps the file.
_SHELL_KEEPS = 0.05
# The times of files come from a clock that may be this far behind.
_CLOCK_TICK = 0.01
# A file that takes only the standard output, and is not named like a log, may well be data.
_LIKE_A_LOG = re.compile(r"log|\.(?:out|err|txt)$")
_MOST_DATA = 64 << 20
# The rank in `0/train_0.log` or `rank3.log`, and not the numbers in `resnet50_8p.log`.
_RANK_NUMBER = re.compile(r"(?:(?<![A-Za-z0-9])|(?<=rank)|(?<=[gn]pu)|(?<=worker)|(?<=log))\d{1,3}(?![A-Za-z0-9])")
_OWN_FILE = re.compile(r"(?:train|steps|instrument|output-files|devices|stacks)(?:\.\d+)?\.(?:log|jsonl|txt)")
_IN_COPIES = re.compile(r"/output-files(?:\.\d+)?(?:/|$)")
# `tail -f` shows only the last lines of a file.
_SHOWN = 200


class Finder:
    def __init__(self, orders: dict[str, Any], others: Iterable[str], own_pipe: str, reaped: dict[int, int]) -> None:
        """`others` lists /proc as it was before the run. If there are globs, make it before the run starts."""
        self._orders, self._search, self._own_pipe = orders, orders["outputs"], own_pipe
        self._table, self._statuses = ProcessTable(others), Statuses(reaped)
        self._watched = {os.path.realpath(path) for path in orders["watched"]}
        self._own_log = os.path.realpath(orders["log"])
        self._folder = os.path.dirname(self._search["index"])
        self._redact = Redaction(orders["secrets"])
        self._copies: dict[str, Copy] = {}
        self._copied = 0
        self._is_stopped = self._has_returned = False
        self._scans_without_writers = 0
        self._named: set[str] = set()
        self._siblings: set[str] = set()
        self._foreign: set[str] = set()
        """Files with a fitting name that a process outside the run writes to."""
        self._skipped = ("/proc/", "/sys/", *([f"{os.path.realpath(orders['scratch'])}/"] if orders["scratch"] else ()))
        self._started = time.time() - _CLOCK_TICK
        self._writers: dict[int, dict[str, Any]] = {}
        """The last record of each living process that has an output of its own."""
        self._shell_files: dict[tuple[int, str], tuple[float, int]] = {}
        """When a shell was first seen with a file, and where its bytes start in it."""
        self._unwritten: list[dict[str, Any]] = []
        self._has_index = os.path.exists(self._search["index"])
        self._start = self._last_change = self._last_beat = self._next_sweep = self.next_scan = time.monotonic()
        self.last_growth = self.last_program_end = 0.0
        self._earlier = EarlierFiles({*self._looked_for(), *self._search["remembered"]})

    @property
    def has_writers(self) -> bool:
        """Whether a process may still live that is a trainer, or is about to become one."""
        return self._scans_without_writers < _SCANS_TO_BE_SURE

    def scan(self, everything: bool = False) -> None:
        """Look at the processes, and copy what is new. With `everything`, leave nothing for a later scan."""
        now, cost = time.monotonic(), time.process_time()
        if any(not one.parent or one.parent.kind == "shell" for one in self._table.refresh(now)):
            self._last_change = now
        for process in self._table.processes.values():
            if everything or now >= process.next_look:
                process.look(now, with_open_files=everything or not process.is_fork)
        if everything or now >= self._next_sweep:
            self._named.update(self._matches(self._search["named"]))
        self._find_writers(now)
        if everything or now >= self._next_sweep:
            self._sweep()
            pause = min((now - self._start) / 4, _LONGEST_SWEEP_PAUSE)
            self._next_sweep = now + max(pause, (time.monotonic() - now) * _PAUSE_PER_COST)
        self._copy_all()
        self._show_growth(now)
        self._write_index()
        pause = max((now - self._last_change) / 10, (now - self._start) / 1000, _SHORTEST_PAUSE)
        is_quiet = not self._copies and all(writer["kind"] != "shell" for writer in self._writers.values())
        longest = _LONGEST_QUIET_PAUSE if is_quiet else _LONGEST_PAUSE
        self.next_scan = now + max(min(pause, longest), (time.process_time() - cost) * _PAUSE_PER_COST)

    def note_return(self) -> None:
        """Note that the command has returned, while other processes of the run live on."""
        self._has_returned, self._scans_without_writers, self._last_change = True, 0, time.monotonic()
        self.scan(everything=True)
        self._unwritten.append({"returned": time.time(), "sizes": self._sizes()})
        self._write_index()

    def note_traceback(self, name: str) -> None:
        """Note how long all files are as a traceback appears in one. What they get later was written after it."""
        for copy in self._copies.values():
            copy.poll()
        self._unwritten.append({"traceback": name, "at": time.time(), "sizes": self._sizes(), "late": self._is_stopped})
        self._has_index = True

    def note_stop(self) -> None:
        """Take a last look before the run's processes are ended, since that makes them raise."""
        self.scan(everything=True)
        self._is_stopped = True

    def finish(self) -> None:
        """Copy the rest, once all processes have ended."""
        self._named.update(self._matches(self._search["named"]))
        self._sweep()
        self._copy_all()
        for path, copy in self._copies.items():
            final = copy.finish()
            record: dict[str, Any] = {"file": self._name(copy), "cut": bool(copy.most and copy.copied > copy.most)}
            with suppress(OSError):
                record["modified"] = os.stat(path).st_mtime
            self._unwritten.append({**record, "final": final and os.path.relpath(final, self._folder)})
        for path, before in self._earlier.files.items():
            if before.tail and (path not in self._copies or self._copies[path].start):
                self._note_if_shown(path, before.tail)
        self._unwritten.append({"returned": time.time(), "sizes": {}})
        self._write_index()

    def _find_writers(self, now: float) -> None:
        """Work out where each process's output goes, and note the processes that were given one by a script."""
        outputs: dict[int, set[str]] = {}
        writers: dict[int, dict[str, Any]] = {}
        heads: dict[int, dict[str, Any]] = {}
        for process in self._table.processes.values():
            parent = process.parent if process.parent and process.parent.pid in heads else None
            if process.kind == "tool":
                continue
            is_inner = parent and parent.kind != "shell"
            if parent and is_inner and process.targets == parent.targets:
                outputs[process.pid] = outputs[parent.pid]
            else:
                # What goes into a pipe that a launcher reads comes out of that launcher.
                outputs[process.pid] = set(self._outputs_of(process, now)) or (outputs[parent.pid] if parent else set())
            if parent and is_inner and outputs[process.pid] == outputs[parent.pid]:
                head = heads[process.pid] = heads[parent.pid]
            else:
                head = heads[process.pid] = writers[process.pid] = self._new_writer(process, outputs[process.pid])
            head["reports"] |= not self._watched.isdisjoint(process.holds)
            held = (self._name(self._copies[path]) for path in process.holds & self._named if path in self._copies)
            head["outputs"] = sorted({*head["outputs"], *held})
        self._note_writers(writers, now)

    def _new_writer(self, process: Process, outputs: set[str]) -> dict[str, Any]:
        """Return the record of a process. It keeps what it had, since a process closes its files as it ends."""
        before = self._writers.get(process.pid, {})
        # A data loader's worker, or a helper such as multiprocessing's, may outlive the trainer that started it.
        is_helper = process.parent and process.parent.kind != "shell" and not process.program.endswith(".py")
        is_orphan = not process.parent or process.parent.pid not in self._table.processes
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

    def _note_writers(self, writers: dict[int, dict[str, Any]], now: float) -> None:
        for copy in self._copies.values():
            own = [writer for writer in writers.values() if self._name(copy) in writer["outputs"]]
            copy.writers = len(own)
            copy.most_writers = max(copy.most_writers, sum(writer["kind"] in ("python", "other") for writer in own))
        for pid, writer in self._writers.items():
            if pid not in writers:
                self.last_program_end = now if writer["kind"] in ("python", "other") else self.last_program_end
                self._unwritten.append({"pid": pid, "ended": time.time(), "status": self._statuses.take(pid)})
        for pid, writer in writers.items():
            if writer != self._writers.get(pid):
                self._statuses.watch(pid)
                self._unwritten.append({**writer, "at": time.time()})
        self._writers = writers
        self._scans_without_writers = 0 if writers else self._scans_without_writers + 1
        self._has_index |= self._has_returned and bool(writers)

    def _outputs_of(self, process: Process, now: float) -> Iterator[str]:
        for holder, descriptor, path in self._table.destinations(process):
            if path == self._own_pipe:
                yield os.path.basename(self._orders["log"])
            elif path in self._copies:
                yield self._name(self._copies[path])
            elif self._may_be_output(path) and (start := self._start_in(path, holder, descriptor)) is not None:
                if process.kind == "shell":
                    since, start = self._shell_files.setdefault((process.pid, path), (now, start))
                    if now - since < _SHELL_KEEPS:
                        continue
                is_log = holder.targets.get(2) == path or holder.program == "tee"
                yield self._name(self._follow(path, start, is_log))

    def _start_in(self, path: str, holder: Process, descriptor: int) -> int | None:
        """Return where this run's bytes start in a file that a process writes to, or None if it is no such file."""
        with suppress(OSError):
            status, flags = os.stat(path), holder.flags_of(descriptor)
            if stat.S_ISREG(status.st_mode) and flags & (os.O_WRONLY | os.O_RDWR):
                if not flags & os.O_APPEND:
                    self._sibling_of(path)
                    return 0
                if path in self._earlier.files:
                    return self._earlier.start_of_the_new(path)
                # Unless it would have been noted before the run, all that it holds may be from an earlier run.
                return 0 if path in self._looked_for() else status.st_size
        return None

    def _sibling_of(self, path: str) -> None:
        """Look for the files of other ranks beside this one, unless the script's text has named them already."""
        if self._search["ranks"] > 1 and path not in self._looked_for():
            folder, *last = path.rsplit("/", 2)
            pieces = _RANK_NUMBER.split("/".join(last))
            for rank in range(self._search["ranks"]) if len(pieces) > 1 else ():
                self._siblings.add(f"{folder}/{str(rank).join(pieces)}")

    def _looked_for(self) -> set[str]:
        return set(self._matches([*self._search["named"], *self._search["expected"]]))

    def _sweep(self) -> None:
        """Follow the files that are found by their names alone."""
        for path in sorted({*self._looked_for(), *self._siblings} - {*self._copies, *self._foreign}):
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                if (start := self._start_by_name(path)) is None:
                    continue
                # The user may have named a file that a container writes for the run.
                if self._table.is_written_by_another(path, only_by_older=path in self._named):
                    self._foreign.add(path)
                else:
                    self._follow(path, start, is_log=False)

    def _start_by_name(self, path: str) -> int | None:
        """Return where this run's bytes start in a file, or None if the run has not written to it."""
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or not status.st_size:
            return None
        is_recent = status.st_mtime >= self._started
        # Writing sets both times, whereas `mv` and `cp -p` keep the old time of modification. This needs no clock.
        was_moved = status.st_ctime_ns > status.st_mtime_ns and not is_recent
        if was_moved or self._earlier.is_unchanged(path, status):
            return None
        if path in self._earlier.files:
            start = self._earlier.start_of_the_new(path)
            return None if start == status.st_size else start
        return 0 if is_recent or path not in self._siblings else None

    def _follow(self, path: str, start: int, is_log: bool) -> Copy:
        cwd = os.path.realpath(self._orders["cwd"])
        base = next(folder for folder in (os.path.realpath(self._folder), cwd, "") if path.startswith(f"{folder}/"))
        shown = self._redact.text(path[len(base) + 1 :])
        target = os.path.join(self._search["copies"], shown)
        while os.path.exists(target):
            target += "_"
        copy = self._copies[path] = Copy(path, target, start, self._orders["secrets"])
        is_named = path in self._named or path in self._matches(self._search["named"])
        if not (is_log or is_named or _LIKE_A_LOG.search(os.path.basename(path))):
            copy.most = _MOST_DATA
        self._has_index = True
        record = {"file": self._name(copy), "path": self._redact.text(path), "inode": copy.inode, "named": is_named}
        self._unwritten.append({**record, "at": time.time()})
        return copy

    def _copy_all(self) -> None:
        for copy in self._copies.values():
            copy.poll()
        for copy in self._copies.values():
            if copy.has_new_traceback:
                copy.has_new_traceback = False
                self.note_traceback(self._name(copy))

    def _show_growth(self, now: float) -> None:
        """Note that the copies have grown. The index shows it now and then, for a run on several nodes."""
        copied = sum(copy.copied for copy in self._copies.values())
        if copied != self._copied:
            self._copied, self.last_growth = copied, now
            if now - self._last_beat > min((now - self._start) / 100 + 0.25, _LONGEST_BEAT):
                self._last_beat = now
                self._unwritten.append({"copied": copied})

    def _note_if_shown(self, path: str, old_end: bytes) -> None:
        """Note it if the run's own output shows what a file held before the run, as `cat` or `tail -f` would."""
        text = self._redact(old_end.partition(b"\n")[2] if len(old_end) == TAIL else old_end)
        with suppress(OSError, ValueError), open(self._orders["log"], "rb") as file:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as log:
                is_shown = log.find(text[-_SHOWN:]) >= 0
            if text and is_shown:
                self._has_index = True
                self._unwritten.append({"shown": self._redact.text(path), "text": text.decode(errors="replace")})

    def _matches(self, patterns: Iterable[str]) -> Iterator[str]:
        for pattern in patterns:
            paths = map(os.path.realpath, glob.iglob(pattern, recursive=True))
            yield from filter(self._may_be_output, paths)

    def _may_be_output(self, path: str) -> bool:
        """Return whether the path is neither a device nor one of fluxperf's own files, of this run or another."""
        if not path.startswith("/") or path in self._watched or path == self._own_log or path.startswith(self._skipped):
            return False
        folder, name = os.path.split(path)
        if _OWN_FILE.fullmatch(name) and _is_a_runs(folder):
            return False
        return not _IN_COPIES.search(folder)

    def _name(self, copy: Copy) -> str:
        return copy.target[len(self._folder) + 1 :]

    def _sizes(self) -> dict[str, int]:
        """Return the size of each copy, of the run's log and of the files that it reports to, by their names."""
        sizes = {}
        for path in (*(copy.target for copy in self._copies.values()), self._orders["log"], *self._watched):
            with suppress(OSError):
                sizes[os.path.basename(path) if path in self._watched else os.path.relpath(path, self._folder)] = (
                    os.path.getsize(path)
                )
        return sizes

    def _write_index(self) -> None:
        """Write the new records. A run that has no output file and leaves no process behind gets no index."""
        if self._has_index and self._unwritten:
            with open(self._search["index"], "a", encoding="ascii") as index:
                index.write("".join(json.dumps(record) + "\n" for record in self._unwritten))
            self._unwritten = []


def _is_a_runs(folder: str) -> bool:
    """Return whether this is the folder of a run, by the script that fluxperf has left in it."""
    with suppress(OSError), open(os.path.join(folder, "repro.sh"), "rb") as script:
        return b"\n# Repeats " in script.read(100)
    return False
