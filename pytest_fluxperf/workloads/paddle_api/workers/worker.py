"""A forked process that runs one task at a time."""

import ctypes
import json
import math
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

Task = Literal["start", "check", "reference", "attempt", "reproduce", "script"]
Handler = Callable[[Task, str], Outcome]
_PR_SET_PDEATHSIG = 1
# These are the mallopt options M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, each with its value.
_MALLOC_OPTIONS = ((-1, 2**27), (-3, 2**25))
_MAX_OUTPUT_BYTES = 200_000


@dataclass(frozen=True)
class WorkerFailure:
    """The reason why a worker ended without an answer, and what it was doing at that time."""

    cause: Literal["exit", "timeout", "memory"]
    status: int
    """The exit status. It is negative if a signal ended the worker."""
    who: str
    phase: str
    draw: int


class Worker:
    def __init__(self, handler: Handler, memory: int, capped: bool) -> None:
        """Fork the worker. `memory` is the number of bytes that a line may add to its memory use.

        With `capped`, the kernel refuses larger allocations at once. A device's driver maps far more memory than it
        uses, so a worker on a device is not capped, and only its resident memory is polled.
        """
        self._channel, child_channel = socket.socketpair()
        self._output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._memory = memory
        phase.renew()
        sys.stdout.flush()
        sys.stderr.flush()
        parent = os.getpid()
        self._pid = os.fork()
        if not self._pid:
            self._serve(child_channel, handler, parent, capped)
        child_channel.close()
        self._answers = self._channel.makefile("rb")
        self._ready = select.poll()
        self._ready.register(self._channel, select.POLLIN)
        self._process = psutil.Process(self._pid)
        self._idle_memory = psutil.Process().memory_info().rss
        self._status: int | None = None

    def ask(self, task: Task, line: str, timeout: float, idle: float = math.inf) -> Outcome | WorkerFailure:
        """Send a task and wait for its outcome. Kill the worker if it exceeds the time or memory limit.

        A worker that sleeps for `idle` seconds on end has hung, which counts as a timeout too.
        """
        start = awake = time.monotonic()
        with suppress(OSError):
            self._channel.sendall(json.dumps([task, line]).encode() + b"\n")
        while not self._ready.poll(50):
            now = time.monotonic()
            awake = awake if idle < math.inf and self._process.status() == psutil.STATUS_SLEEPING else now
            if now > min(start + timeout, awake + idle):
                return self._failure("timeout")
            if task != "start" and self._process.memory_info().rss > self._idle_memory + self._memory:
                return self._failure("memory")
        with suppress(OSError):
            if (answer := self._answers.readline()).endswith(b"\n"):
                if task == "start":
                    self._idle_memory = max(self._idle_memory, self._process.memory_info().rss)
                return Outcome.decode(answer)
        return self._failure("exit")

    def printed(self) -> str:
        """Return what the worker has printed since the last call."""
        if data := os.pread(self._output.fileno(), _MAX_OUTPUT_BYTES, 0):
            # The worker shares this file's position. If that stayed, its next output would follow a gap of NUL bytes.
            self._output.seek(0)
            self._output.truncate()
        return data.decode(errors="replace")

    def close(self) -> None:
        self._kill()
        for file in (self._answers, self._channel, self._output):
            file.close()

    def _kill(self) -> int:
        """Kill the worker if it has not been killed yet, and return its exit status."""
        if self._status is None:
            os.kill(self._pid, signal.SIGKILL)
            self._status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        return self._status

    def _failure(self, cause: Literal["exit", "timeout", "memory"]) -> WorkerFailure:
        return WorkerFailure(cause, self._kill(), *phase.current(), phase.current_draw())

    def _serve(self, channel: socket.socket, handler: Handler, parent: int, capped: bool) -> NoReturn:
        """Answer tasks until the parent closes the socket. This method runs in the child process."""
        try:
            libc = ctypes.CDLL(None)
            libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            # Without these options, the memory of each large tensor goes back to the kernel, and the next line pays for
            # the page faults again.
            for option, size in _MALLOC_OPTIONS if hasattr(libc, "mallopt") else ():
                libc.mallopt(option, size)
            if os.getppid() != parent:
                os._exit(1)
            self._channel.close()
            for descriptor in (1, 2):
                os.dup2(self._output.fileno(), descriptor)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            if capped:
                _limit_memory(psutil.Process().memory_info().data + self._memory)
            for request in channel.makefile("rb"):
                task, text = json.loads(request)
                # A script replaces this process. It keeps the socket open, so that the parent sees when it ends.
                channel.set_inheritable(task == "script")
                outcome = handler(task, text)
                sys.stdout.flush()
                channel.sendall(outcome.encode())
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)


def _limit_memory(size: int) -> None:
    """Lower the limit on this process's data memory to `size` bytes. Keep a limit that is already lower."""
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if size < (2**63 if soft == resource.RLIM_INFINITY else soft):
        resource.setrlimit(resource.RLIMIT_DATA, (size, hard))
