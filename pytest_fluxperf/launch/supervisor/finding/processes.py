"""Reads from /proc which processes the run has, and where their output goes.

psutil is not used, since importing it takes longer than a short run lasts.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from pytest_fluxperf.launch.supervisor.finding.programs import identify

# A process that has not changed for a while is looked at less often, but at least this often.
_LONGEST_PAUSE = 10.0
# A fork of a Python process, such as a worker of a data loader, is not looked at again after this time.
_FORKS_SETTLE = 3.0
_PF_FORKNOEXEC = 0x40
_LONGEST_PIPELINE = 8


class Process:
    def __init__(self, pid: int, parent: Process | None, now: float) -> None:
        self.pid, self.parent = pid, parent
        self.kind, self.program = "shell", ""
        """A process in the middle of an `exec` shows no command line. Like a shell, it may become anything."""
        self.stdin = ""
        self.targets: dict[int, str] = {}
        """Where its output goes, by descriptor: a path, or a name such as `pipe:[7]`."""
        self.holds: set[str] = set()
        """The further files that it has open."""
        self.is_fork = False
        self.first_seen = self.next_look = now
        self._command = b""

    def look(self, now: float, with_open_files: bool) -> None:
        """Read the process's command line and descriptors. A process that has just ended keeps the earlier ones."""
        with suppress(OSError, IndexError):
            command = _read(f"/proc/{self.pid}/cmdline")
            if command and command != self._command:
                self._command = command
                self._identify(os.fsdecode(command).removesuffix("\0").split("\0"), now)
        if self.program == "tee":
            self.targets = _links(self.pid) or self.targets
        else:
            self.targets = _links(self.pid, (0, 1, 2)) or self.targets
        self.stdin = self.targets.pop(0, self.stdin)
        if with_open_files and self.kind in ("python", "other"):
            self.holds = set(_links(self.pid).values())
        age = now - self.first_seen
        if self.is_fork and age > _FORKS_SETTLE:
            self.next_look = float("inf")
        elif self.kind != "shell":
            self.next_look = now + min(age / 4, _LONGEST_PAUSE)

    def flags_of(self, descriptor: int) -> int:
        """Return the flags with which a descriptor was opened, or 0 if the process has ended."""
        with suppress(OSError, ValueError, IndexError):
            return int(_read(f"/proc/{self.pid}/fdinfo/{descriptor}").partition(b"flags:")[2].split()[0], 8)
        return 0

    def _identify(self, argv: list[str], now: float) -> None:
        kind, program = identify(argv)
        # A Python process that changes its title is still the same program.
        if self.kind == "python" and kind == "other":
            return
        started_by_a_tool = self.parent and self.parent.kind == "tool"
        self.kind, self.program, self.first_seen = "tool" if started_by_a_tool else kind, program, now
        self.is_fork = kind == "python" and bool(int(_status(self.pid)[6]) & _PF_FORKNOEXEC)


class ProcessTable:
    """The descendants of the supervisor."""

    def __init__(self, others: Iterable[str]) -> None:
        """`others` lists /proc as it was before the run started."""
        self._older = self._listed = set(others)
        self.processes: dict[int, Process] = {}
        """The living processes by their ids. A parent comes before its children."""

    def refresh(self, now: float) -> list[Process]:
        """Take in the new processes, and drop those that have ended. Return both."""
        before, self._listed = self._listed, set(os.listdir("/proc"))
        ended = [int(name) for name in before - self._listed if name.isdecimal()]
        changed = [self.processes.pop(pid) for pid in ended if pid in self.processes]
        parents = {}
        for pid in sorted(int(name) for name in self._listed - before if name.isdecimal()):
            with suppress(OSError, IndexError):
                parents[pid] = int(_status(pid)[1])
        own = os.getpid()
        while children := [pid for pid, parent in parents.items() if parent == own or parent in self.processes]:
            for pid in children:
                self.processes[pid] = Process(pid, self.processes.get(parents.pop(pid)), now)
                changed.append(self.processes[pid])
        # A parent may have come or gone while /proc was being listed. The next scan shows whose child this is.
        is_settled = {
            parent: str(parent) in self._listed and os.path.exists(f"/proc/{parent}") for parent in parents.values()
        }
        self._listed -= {str(pid) for pid, parent in parents.items() if parent and not is_settled[parent]}
        return changed

    def destinations(self, process: Process, depth: int = _LONGEST_PIPELINE) -> Iterator[tuple[Process, int, str]]:
        """Yield each place that a process's output reaches, with the process and the descriptor that write it there.

        A pipe is followed through the tools that read it, as in `python train.py | grep loss | tee train.log`.
        """
        for descriptor, target in process.targets.items():
            if descriptor == 2 and depth < _LONGEST_PIPELINE:
                continue
            yield process, descriptor, target
            if target.startswith("pipe:") and depth:
                for reader in self.processes.values():
                    if reader.stdin == target and reader is not process:
                        yield from self.destinations(reader, depth - 1)

    def is_written_by_another(self, path: str, only_by_older: bool) -> bool:
        """Return whether a process that is not the run's, and perhaps older than it, sends its output to the file."""
        others = (int(name) for name in (self._older if only_by_older else os.listdir("/proc")) if name.isdecimal())
        return any(path in _links(pid, (1, 2)).values() and _is_another(pid) for pid in others)


def _is_another(pid: int) -> bool:
    """Return whether a process is certainly not the run's."""
    with suppress(OSError, IndexError):
        while pid not in (0, os.getpid()):
            pid = int(_status(pid)[1])
    return pid == 0


def _status(pid: int) -> list[bytes]:
    """Return the fields of /proc/PID/stat from the state on. The name before it may hold any character."""
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _links(pid: int, descriptors: Iterable[int] | None = None) -> dict[int, str]:
    """Return what these descriptors of a process lead to, or what all of them do."""
    found = {}
    with suppress(OSError):
        for descriptor in descriptors or map(int, os.listdir(f"/proc/{pid}/fd")):
            with suppress(OSError):
                found[descriptor] = os.readlink(f"/proc/{pid}/fd/{descriptor}")
    return found


def _read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 1 << 14)
    finally:
        os.close(descriptor)
