"""One forked process that takes a task at a time."""

import ctypes
import json
import os
import resource
import select
import signal
import socket
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NoReturn

import psutil

from pytest_fluxperf.workloads.paddle_api.outcome import Outcome
from pytest_fluxperf.workloads.paddle_api.workers import phase

Task = Literal["start", "check", "reference", "reproduce"]
Handler = Callable[[Task, str], Outcome]
_PR_SET_PDEATHSIG = 1
# M_TRIM_THRESHOLD and M_MMAP_THRESHOLD
_MALLOC_OPTIONS = ((-1, 2**27), (-3, 2**25))
_MOST_OUTPUT = 200_000


@dataclass(frozen=True)
class Death:
    cause: Literal["exit", "timeout", "memory"]
    status: int
    """Negative for a signal."""
    who: str
    phase: str


class Worker:
    def __init__(self, handler: Handler, memory: int, capped: bool) -> None:
        """`memory` is what a line may add, in bytes. With `capped`, the kernel refuses more at once; a device's
        driver maps far more than it uses, so there the worker is only watched.
        """
        self._channel, theirs = socket.socketpair()
        self._output = tempfile.TemporaryFile(mode="a+b", buffering=0)  # noqa: SIM115
        self._memory = memory
        phase.renew()
        sys.stdout.flush()
        sys.stderr.flush()
        parent = os.getpid()
        self._pid = os.fork()
        if not self._pid:
            self._serve(theirs, handler, parent, capped)
        theirs.close()
        self._answers = self._channel.makefile("rb")
        self._ready = select.poll()
        self._ready.register(self._channel, select.POLLIN)
        self._process = psutil.Process(self._pid)
        self._resting = psutil.Process().memory_info().rss
        self._status: int | None = None

    def ask(self, task: Task, line: str, timeout: float) -> Outcome | Death:
        deadline = time.monotonic() + timeout
        with suppress(OSError):
            self._channel.sendall(json.dumps([task, line]).encode() + b"\n")
        while not self._ready.poll(50):
            if time.monotonic() > deadline:
                return self._death("timeout")
            if task != "start" and self._process.memory_info().rss > self._resting + self._memory:
                return self._death("memory")
        with suppress(OSError):
            if (answer := self._answers.readline()).endswith(b"\n"):
                if task == "start":
                    self._resting = max(self._resting, self._process.memory_info().rss)
                return Outcome.decode(answer)
        return self._death("exit")

    def printed(self) -> str:
        """Since this was last asked."""
        if data := os.pread(self._output.fileno(), _MOST_OUTPUT, 0):
            self._output.truncate(0)
        return data.decode(errors="replace")

    def close(self) -> None:
        self._end()
        for file in (self._answers, self._channel, self._output):
            file.close()

    def _end(self) -> int:
        if self._status is None:
            os.kill(self._pid, signal.SIGKILL)
            self._status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        return self._status

    def _death(self, cause: Literal["exit", "timeout", "memory"]) -> Death:
        return Death(cause, self._end(), *phase.current())

    def _serve(self, channel: socket.socket, handler: Handler, parent: int, capped: bool) -> NoReturn:
        try:
            libc = ctypes.CDLL(None)
            libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            # Otherwise each large tensor is handed back to the kernel, and faulted in again for the next line.
            for option, size in _MALLOC_OPTIONS if hasattr(libc, "mallopt") else ():
                libc.mallopt(option, size)
            if os.getppid() != parent:
                os._exit(1)
            self._channel.close()
            for descriptor in (1, 2):
                os.dup2(self._output.fileno(), descriptor)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            if capped:
                _cap(psutil.Process().memory_info().data + self._memory)
            for request in channel.makefile("rb"):
                outcome = handler(*json.loads(request))
                sys.stdout.flush()
                channel.sendall(outcome.encode())
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)


def _cap(size: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if size < (2**63 if soft == resource.RLIM_INFINITY else soft):
        resource.setrlimit(resource.RLIMIT_DATA, (size, hard))
