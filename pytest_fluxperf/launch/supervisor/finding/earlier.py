"""Notes what files held before the run, so that only what the run writes to them is read."""

from __future__ import annotations

import ctypes
import os
import stat
import struct
from collections.abc import Iterable
from contextlib import suppress

TAIL = 4096
"""So many of a file's last bytes are kept, to see later whether they are still in their place."""
_IN_MODIFY, _IN_DELETE_SELF = 0x2, 0x400
_EVENT = struct.Struct("iIII")


class Earlier:
    """One file as it was."""

    def __init__(self, path: str) -> None:
        with open(path, "rb") as file:
            self.status = os.fstat(file.fileno())
            self.tail = tail_at(file.fileno(), self.status.st_size)
        self.events = 0
        """What inotify has reported of it since."""


class EarlierFiles:
    """The files that were there before the run.

    A file that a run has written anew may hold the very same bytes as before, and may even have the same inode. Only
    inotify can tell that from a file that was merely touched. Without inotify, such a file counts as not written.
    """

    def __init__(self, paths: Iterable[str]) -> None:
        self.files: dict[str, Earlier] = {}
        self._watches: dict[int, Earlier] = {}
        self._inotify = -1
        for path in paths:
            with suppress(OSError):
                if stat.S_ISREG((status := os.stat(path)).st_mode):
                    self.files[path] = Earlier(path)
                    if status.st_size:
                        self._watch(path)

    def is_unchanged(self, path: str, status: os.stat_result) -> bool:
        before = self.files.get(path)
        return before is not None and _stamp(before.status) == _stamp(status) and not self._events_of(before)

    def start_of_the_new(self, path: str) -> int:
        """Return where the run's own bytes start in a file that was noted before the run."""
        before = self.files[path]
        events, size = self._events_of(before), before.status.st_size
        with open(path, "rb") as file:
            status, tail = os.fstat(file.fileno()), tail_at(file.fileno(), size)
        is_rewritten = events & _IN_DELETE_SELF or (events & _IN_MODIFY and status.st_size == size)
        return 0 if is_rewritten or tail != before.tail else size

    def _watch(self, path: str) -> None:
        libc = ctypes.CDLL(None)
        if self._inotify < 0:
            self._inotify = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        watch = libc.inotify_add_watch(self._inotify, os.fsencode(path), _IN_MODIFY | _IN_DELETE_SELF)
        self._watches[watch] = self.files[path]

    def _events_of(self, file: Earlier) -> int:
        with suppress(OSError):
            while data := os.read(self._inotify, _EVENT.size * 1024):
                for watch, mask, _, _ in _EVENT.iter_unpack(data):
                    if watch >= 0:
                        self._watches[watch].events |= mask
        return file.events


def tail_at(descriptor: int, end: int) -> bytes:
    return os.pread(descriptor, min(end, TAIL), max(end - TAIL, 0))


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns
