"""Tells what a run has written to the files of a glob from what was in them before it started."""

import glob
import hashlib
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# So much at the start and at the end of a file's old content shows whether that content is still there.
_SAMPLE = 1 << 16
# A file server's clock may be this far behind.
_CLOCK_SKEW_SECONDS = 300


@dataclass(frozen=True)
class Written:
    """A file that the run has written to."""

    path: Path
    start: int
    """The bytes before this one are an earlier run's."""
    size: int
    modified: int


@dataclass
class _Old:
    size: int
    modified: int
    digest: bytes


class WrittenFiles:
    """Make this before the run starts."""

    def __init__(self, cwd: Path, globs: Sequence[str], in_folders: str = "*") -> None:
        """`in_folders` matches the files to take from a folder that a glob names."""
        self._cwd, self._globs, self._in_folders = cwd, globs, in_folders
        self._started = time.time()
        # The key is the inode, so that a file which the run only moves stays old.
        self._old: dict[tuple[int, int], _Old] = {}
        for path in self.matches():
            with suppress(OSError):
                status = path.stat()
                old = _Old(status.st_size, status.st_mtime_ns, _digest(path, status.st_size))
                self._old[status.st_dev, status.st_ino] = old

    def matches(self) -> list[Path]:
        found: list[Path] = []
        for pattern in map(os.path.expanduser, self._globs):
            for name in {*glob.glob(pattern, root_dir=self._cwd, recursive=True), pattern}:
                path = self._cwd / name
                found += path.rglob(self._in_folders) if os.path.isdir(path) else [path]
        return sorted(set(filter(os.path.isfile, found)))

    def look(self) -> list[Written]:
        """Return the files that the run has written to so far, the one that it wrote last at the end."""
        written, present = [], set()
        for path in self.matches():
            with suppress(OSError):
                status = path.stat()
                present.add((status.st_dev, status.st_ino))
                if (start := self._start_of(path, status)) < status.st_size:
                    written.append(Written(path, start, status.st_size, status.st_mtime_ns))
        # A new file may get the inode of one that was deleted.
        self._old = {key: old for key, old in self._old.items() if key in present}
        return sorted(written, key=lambda one: one.modified)

    def _start_of(self, path: Path, status: os.stat_result) -> int:
        key = status.st_dev, status.st_ino
        if (old := self._old.get(key)) is None:
            # A copy that keeps its date, as `cp -p` and `tar` make, is not this run's work.
            return status.st_size if status.st_mtime < self._started - _CLOCK_SKEW_SECONDS else 0
        if (status.st_size, status.st_mtime_ns) == (old.size, old.modified):
            return old.size
        if status.st_size > old.size and _digest(path, old.size) == old.digest:
            return old.size
        # A seeded run may write the very same bytes again. `touch` differs in that it sets the time of access too.
        was_touched = status.st_atime_ns == status.st_mtime_ns and status.st_size == old.size
        if was_touched and _digest(path, old.size) == old.digest:
            old.modified = status.st_mtime_ns
            return old.size
        del self._old[key]
        return 0


def _digest(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        start = file.read(min(size, _SAMPLE))
        file.seek(max(size - _SAMPLE, 0))
        return hashlib.sha256(start + file.read(min(size, _SAMPLE))).digest()
