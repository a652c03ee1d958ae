"""Notices that two cases write to one path which neither has claimed, since it showed only during their runs."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pytest_fluxperf.devices import locks


class PathLocks:
    """The locks on the files that one run has been seen to write to."""

    def __init__(self) -> None:
        self._held: dict[str, int] = {}
        self._refused: set[str] = set()

    def take(self, paths: Iterable[str]) -> None:
        """Lock the paths. If another case holds one, leave it a mark, since its file is spoilt too."""
        for path in set(paths) - {*self._held, *self._refused}:
            if (lock := locks.try_lock(_lock_of(path))) is not None:
                os.ftruncate(lock, 0)
                self._held[path] = lock
            else:
                self._refused.add(path)
                with suppress(OSError), open(os.open(_lock_of(path), os.O_WRONLY | os.O_NOFOLLOW), "w") as mark:
                    mark.write("clash")

    @property
    def clashes(self) -> list[str]:
        """The paths to which another case has written too."""
        return sorted({*self._refused, *(path for path, lock in self._held.items() if os.fstat(lock).st_size)})

    def close(self) -> None:
        for path, lock in self._held.items():
            with suppress(OSError):
                _lock_of(path).unlink()
            os.close(lock)


def _lock_of(path: str) -> Path:
    return locks.host_folder() / f"path-{locks.digest(path)}.lock"
