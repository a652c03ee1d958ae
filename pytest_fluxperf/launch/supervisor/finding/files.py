"""Decides which files hold the run's output and where its bytes start in each, and keeps their copies."""

from __future__ import annotations

import glob
import mmap
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from pytest_fluxperf.launch.supervisor.finding.copies import Copy
from pytest_fluxperf.launch.supervisor.finding.earlier import TAIL, EarlierFiles
from pytest_fluxperf.launch.supervisor.finding.processes import ProcessTable
from pytest_fluxperf.launch.supervisor.output import Redaction

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The times of files come from a clock that may be this far behind.
_CLOCK_TICK = 0.01
# A file that takes only the standard output, and is not named like a log, may well be data.
_LIKE_A_LOG = re.compile(r"log|\.(?:out|err|txt)$")
_MOST_DATA = 64 << 20
# The rank in `0/train_0.log` or `rank3.log`, and not the numbers in `resnet50_8p.log`.
_RANK_NUMBER = re.compile(r"(?:(?<![A-Za-z0-9])|(?<=rank)|(?<=[gn]pu)|(?<=worker)|(?<=log))\d{1,3}(?![A-Za-z0-9])")
_OWN_FILE = re.compile(r"(?:train|steps|instrument|output-files|device-samples|stacks)(?:\.\d+)?\.(?:log|jsonl|txt)")
_IN_COPIES = re.compile(r"/output-files(?:\.\d+)?(?:/|$)")
# `tail -f` shows only the last lines of a file.
_SHOWN = 200


class Files:
    def __init__(self, orders: dict[str, Any], records: list[dict[str, Any]]) -> None:
        """What the index is to say is added to `records`."""
        self._orders, self._search, self._records = orders, orders["outputs"], records
        self._folder, self._own_log = os.path.dirname(self._search["index"]), os.path.realpath(orders["log"])
        self._redact = Redaction(orders["secrets"])
        self._skipped = ("/proc/", "/sys/", *([f"{os.path.realpath(orders['scratch'])}/"] if orders["scratch"] else ()))
        self._started = time.time() - _CLOCK_TICK
        self.watched = {os.path.realpath(path) for path in orders["watched"]}
        self.copies: dict[str, Copy] = {}
        self.named: set[str] = set()
        self.has_shown_old_text = False
        self._siblings: set[str] = set()
        self._foreign: set[str] = set()
        """Files with a fitting name that a process outside the run writes to."""
        self._earlier = EarlierFiles({*self._looked_for(), *self._search["remembered"]})

    def start_in(self, path: str, flags: int) -> int | None:
        """Return where this run's bytes start in a file that a process has open, or None if it is no output file."""
        with suppress(OSError):
            if flags & (os.O_WRONLY | os.O_RDWR) and stat.S_ISREG((status := os.stat(path)).st_mode):
                if not flags & os.O_APPEND:
                    self._sibling_of(path)
                    return 0
                if path in self._earlier.files:
                    return self._earlier.start_of_the_new(path)
                # Unless it would have been noted before the run, all that it holds may be from an earlier run.
                return 0 if path in self._looked_for() else status.st_size
        return None

    def follow(self, path: str, start: int, is_log: bool) -> Copy:
        cwd = os.path.realpath(self._orders["cwd"])
        base = next(folder for folder in (os.path.realpath(self._folder), cwd, "") if path.startswith(f"{folder}/"))
        shown = self._redact.text(path[len(base) + 1 :])
        target = os.path.join(self._search["copies"], shown)
        while os.path.exists(target):
            target += "_"
        copy = self.copies[path] = Copy(path, target, start, self._orders["secrets"])
        is_named = path in self.named or path in self._matches(self._search["named"])
        if not (is_log or is_named or _LIKE_A_LOG.search(os.path.basename(path))):
            copy.most = _MOST_DATA
        record = {"file": self.name_of(copy), "path": self._redact.text(path), "inode": copy.inode, "named": is_named}
        self._records.append({**record, "at": time.time()})
        return copy

    def sweep(self, table: ProcessTable) -> None:
        """Follow the files that are found by their names alone."""
        self.named.update(self._matches(self._search["named"]))
        for path in sorted({*self._looked_for(), *self._siblings} - {*self.copies, *self._foreign}):
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                if (start := self._start_by_name(path)) is None:
                    continue
                # The user may have named a file that a container writes for the run.
                if table.is_written_by_another(path, only_by_older=path in self.named):
                    self._foreign.add(path)
                else:
                    self.follow(path, start, is_log=False)

    def finish(self) -> None:
        """Copy the rest, once all processes have ended."""
        for path, copy in self.copies.items():
            final = copy.finish()
            record: dict[str, Any] = {"file": self.name_of(copy), "cut": bool(copy.most and copy.copied > copy.most)}
            with suppress(OSError):
                record["modified"] = os.stat(path).st_mtime
            self._records.append({**record, "final": final and os.path.relpath(final, self._folder)})
        for path, before in self._earlier.files.items():
            if before.tail and (path not in self.copies or self.copies[path].start):
                self._note_if_shown(path, before.tail)

    def may_be_output(self, path: str) -> bool:
        """Return whether the path is neither a device nor one of fluxperf's own files, of this run or another."""
        if not path.startswith("/") or path in self.watched or path == self._own_log or path.startswith(self._skipped):
            return False
        folder, name = os.path.split(path)
        if _OWN_FILE.fullmatch(name) and _is_run_folder(folder):
            return False
        return not ((copies := _IN_COPIES.search(folder)) and _is_run_folder(folder[: copies.start()]))

    def name_of(self, copy: Copy) -> str:
        return copy.target[len(self._folder) + 1 :]

    def sizes(self) -> dict[str, int]:
        """Return the size of each copy, of the run's log and of the files that it reports to, by their names."""
        paths = {os.path.basename(path): path for path in (self._orders["log"], *self._orders["watched"])}
        paths |= {self.name_of(copy): copy.target for copy in self.copies.values()}
        return {name: os.path.getsize(path) for name, path in paths.items() if os.path.exists(path)}

    def _sibling_of(self, path: str) -> None:
        """Look for the files of other ranks beside this one, unless the script's text has named them already."""
        if self._search["ranks"] > 1 and path not in self._looked_for():
            folder, *last = path.rsplit("/", 2)
            pieces = _RANK_NUMBER.split("/".join(last))
            for rank in range(self._search["ranks"]) if len(pieces) > 1 else ():
                self._siblings.add(f"{folder}/{str(rank).join(pieces)}")

    def _looked_for(self) -> set[str]:
        return set(self._matches([*self._search["named"], *self._search["expected"]]))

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

    def _note_if_shown(self, path: str, old_end: bytes) -> None:
        """Note it if the run's own output shows what a file held before the run, as `cat` or `tail -f` would."""
        text = self._redact(old_end.partition(b"\n")[2] if len(old_end) == TAIL else old_end)
        with suppress(OSError, ValueError), open(self._orders["log"], "rb") as file:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as log:
                is_shown = log.find(text[-_SHOWN:]) >= 0
            if text and is_shown:
                self.has_shown_old_text = True
                self._records.append({"shown": self._redact.text(path), "text": text.decode(errors="replace")})

    def _matches(self, patterns: Iterable[str]) -> Iterator[str]:
        for pattern in patterns:
            paths = map(os.path.realpath, glob.iglob(pattern, recursive=True))
            yield from filter(self.may_be_output, paths)


def _is_run_folder(folder: str) -> bool:
    """Return whether this is the folder of a run, by the script that fluxperf has left in it."""
    with suppress(OSError), open(os.path.join(folder, "repro.sh"), "rb") as script:
        return b"\n# Repeats " in script.read(100)
    return False
