"""Learns the exit status of the programs that a script starts. The script itself seldom passes it on."""

from __future__ import annotations

import fcntl
import os
import struct
from contextlib import suppress

# From linux/pidfd.h. The structure starts with a mask of the fields that are wanted, and ends with the status.
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 1 << 3
_INFO = struct.Struct("Q52xi")


class Statuses:
    """From Linux 6.15 on, any process can be asked. Before, only those are known that the supervisor has adopted."""

    def __init__(self, reaped: dict[int, int]) -> None:
        """`reaped` gets the status of each child that the supervisor reaps."""
        self._reaped = reaped
        self._handles: dict[int, int] = {}

    def watch(self, pid: int) -> None:
        # Some builds of Python lack the function.
        with suppress(OSError, AttributeError):
            if pid not in self._handles:
                self._handles[pid] = os.pidfd_open(pid)

    def take(self, pid: int) -> int | None:
        """Return the status of a process that has ended, if it is known. It is negative if a signal ended it."""
        status = self._reaped.pop(pid, None)
        if (handle := self._handles.pop(pid, None)) is not None:
            with suppress(OSError):
                mask, code = _INFO.unpack(fcntl.ioctl(handle, _PIDFD_GET_INFO, _INFO.pack(_PIDFD_INFO_EXIT, 0)))
                status = code if mask & _PIDFD_INFO_EXIT else status
            os.close(handle)
        return None if status is None else os.waitstatus_to_exitcode(status)
