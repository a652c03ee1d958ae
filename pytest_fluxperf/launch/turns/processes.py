"""The processes of one side on one node: stops and continues them, and sees what they have open."""

import os
import signal
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

# Listing the host's processes takes longer than a small model's step. It may take this share of the time.
_SHARE_FOR_LISTING = 0.01


class _Member(NamedTuple):
    pid: int
    folder: int
    """The descriptor of its folder in /proc, which is empty once it has ended. Asking psutil takes far longer."""


class Processes:
    """All descendants of one supervisor."""

    def __init__(self, supervisor: int) -> None:
        self._supervisor = supervisor
        self._groups: dict[int, _Member] = {}
        """Each process group, with its oldest process."""
        self._next_listing = 0.0

    def stop(self) -> None:
        self._signal_all(signal.SIGSTOP)
        if (now := time.monotonic()) >= self._next_listing:
            self._list_groups()
            self._signal_all(signal.SIGSTOP)
            self._next_listing = now + (time.monotonic() - now) / _SHARE_FOR_LISTING

    def go_on(self) -> None:
        self._signal_all(signal.SIGCONT)

    def listening_ports(self) -> set[int]:
        ports = set()
        for process in self._all():
            with suppress(psutil.Error):
                # psutil 6 has renamed this method.
                connections = getattr(process, "net_connections", None) or process.connections
                ports |= {one.laddr.port for one in connections("tcp") if one.status == psutil.CONN_LISTEN}
        return ports

    def written_files(self) -> set[str]:
        """Return the regular files that are open for writing."""
        files = set()
        for process in self._all():
            with suppress(psutil.Error):
                files |= {file.path for file in process.open_files() if file.mode != "r"}
        return files

    def _all(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return psutil.Process(self._supervisor).children(recursive=True)
        return []

    def _list_groups(self) -> None:
        while self._groups:
            os.close(self._groups.popitem()[1].folder)
        for process in self._all():
            with suppress(OSError):
                if (group := os.getpgid(process.pid)) not in self._groups and (member := _member(process)):
                    self._groups[group] = member

    def _signal_all(self, number: int) -> None:
        """Signal whole process groups. That also reaches the processes that were forked since the last listing."""
        for group, member in self._groups.items():
            # While a process of ours is in the group, its id cannot have gone to a stranger.
            with suppress(OSError):
                if os.getpgid(member.pid) == group and os.access("stat", os.F_OK, dir_fd=member.folder):
                    os.killpg(group, number)
                    continue
            self._next_listing = 0.0


def _member(process: psutil.Process) -> _Member | None:
    """Return the process with its folder, unless its id has gone to another since it was listed."""
    folder = os.open(f"/proc/{process.pid}", os.O_RDONLY)
    if process.is_running():
        return _Member(process.pid, folder)
    os.close(folder)
    return None
