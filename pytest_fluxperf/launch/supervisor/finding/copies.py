"""Copies what a run writes to one file, as it comes and without the secrets."""

from __future__ import annotations

import errno
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress

from pytest_fluxperf.launch.supervisor.finding.earlier import TAIL, tail_at
from pytest_fluxperf.launch.supervisor.output import Log, has_traceback

_PIECE = 1 << 20
# While the run lasts, a flood of output must not keep the supervisor from its other work.
_PIECES_A_POLL = 16


class Copy:
    """Follows a path. When its file is truncated or made anew, the new text is added after the old."""

    def __init__(self, path: str, target: str, start: int, secrets: Mapping[str, str]) -> None:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        self.path, self.target, self._secrets = path, target, secrets
        self._log = Log(target, secrets)
        self.copied = 0
        self.most: int | None = None
        """Copy no more than about so many bytes."""
        self.writers = self.most_writers = 0
        """How many processes write to the file now, and how many did so at once."""
        self.has_new_traceback = False
        self._file: int | None = None
        self.start = self._offset = start
        self._tail: bytes | None = None
        self._checksum = 0
        self.inode = 0
        with suppress(OSError):
            self.inode = os.stat(path).st_ino

    def poll(self, to_the_end: bool = False) -> None:
        """Copy what is new. The file stays open while it has writers, since the script may delete it after them."""
        if self._file is not None:
            with _unless_gone():
                self._read(self._file, to_the_end)
        with _unless_gone():
            current = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
            self._close_file()
            self._file = current
            self._read(current, to_the_end)
        # On NFS, a folder cannot be removed while a file in it is open.
        if not self.writers:
            self._close_file()

    def _restart(self) -> None:
        """Take the file from its start again, since it has been written anew."""
        self.start = self._offset = self._checksum = 0
        self._tail = b""
        if self.copied:
            self._log.write(b"\n")

    def finish(self) -> str | None:
        """Copy the rest. If processes have written over each other, copy the file once more and return that copy.

        That happens when several ranks open one file with `>`. Each then writes from a position of its own.
        """
        self.writers = 0
        with closing(self._log):
            self.poll(to_the_end=True)
        if self.most_writers < 2 or self.most or not os.path.isfile(self.path):
            return None
        with open(self.path, "rb") as file:
            file.seek(self.start)
            checksum = 0
            while data := file.read(_PIECE):
                checksum = zlib.crc32(data, checksum)
            if checksum == self._checksum:
                return None
            file.seek(self.start)
            with closing(Log(f"{self.target}.final", self._secrets)) as final:
                while data := file.read(_PIECE):
                    final.write(data.replace(b"\0", b""))
        return f"{self.target}.final"

    def _read(self, file: int, to_the_end: bool) -> None:
        size = os.fstat(file).st_size
        if self._tail is None:
            self._tail = tail_at(file, self._offset)
        is_shared = self.most_writers > 1
        if size < self._offset or (not is_shared and tail_at(file, self._offset) != self._tail):
            if self.start and self.most_writers and not self.writers:
                # `sed -i` has rewritten it after the trainer, and so it holds the earlier runs' text again.
                return
            self._restart()
        end = size if to_the_end else min(size, self._offset + _PIECE * _PIECES_A_POLL)
        while self._offset < end and not (self.most and self.copied > self.most):
            if not (data := os.pread(file, min(_PIECE, end - self._offset), self._offset)):
                break
            self.has_new_traceback |= has_traceback(data, self._tail)
            self._offset, self.copied = self._offset + len(data), self.copied + len(data)
            self._tail, self._checksum = (self._tail + data[-TAIL:])[-TAIL:], zlib.crc32(data, self._checksum)
            # A file that was truncated under a running writer has a hole, which reads as NUL bytes.
            self._log.write(data.replace(b"\0", b""))

    def _close_file(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None


@contextmanager
def _unless_gone() -> Iterator[None]:
    """Pass over the errors which mean that the followed file is no longer there. A full disk is still an error."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.ESTALE):
            raise
