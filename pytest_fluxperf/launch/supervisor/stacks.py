"""Saves the stack of each Python process of a hung run."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from pytest_fluxperf.launch.supervisor.output import Log
from pytest_fluxperf.launch.supervisor.tree import send

_ANSWER_SECONDS = 8


def save_stacks(processes: Sequence[psutil.Process], log: Log) -> bool:
    """Write each stack to the log. Return whether some processes were aborted instead, to print their own stacks."""
    pythons = list(filter(_is_python, processes))
    with ThreadPoolExecutor(16) as threads:
        stacks = list(threads.map(_stack, pythons))
    aborted = []
    for process, stack in zip(pythons, stacks, strict=True):
        with suppress(psutil.Error, OSError):
            variables = process.environ()
            rank = variables.get("RANK") or variables.get("PADDLE_TRAINER_ID")
            title = f"process {process.pid}" + (f", rank {rank}" if rank else "")
            if stack is None:
                # Many hosts forbid py-spy to attach. Python's fault handler prints a stack on ABRT.
                aborted.append(process)
                process.rlimit(resource.RLIMIT_CORE, (0, 0))
            text = stack or b"py-spy could not attach; the process was aborted, to print its stack in the log\n"
            log.write(f"==== {title}\n".encode() + text + b"\n")
    send(aborted, signal.SIGABRT)
    return bool(aborted)


def _is_python(process: psutil.Process) -> bool:
    try:
        return "python" in os.path.basename(process.exe())
    except psutil.Error:
        return False


def _stack(process: psutil.Process) -> bytes | None:
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    if spy := shutil.which("py-spy", path=path):
        with suppress(OSError, subprocess.SubprocessError):
            # py-spy must not pause the process, since one that waits in a driver cannot be paused.
            command = [spy, "dump", "--nonblocking", "--pid", str(process.pid)]
            return subprocess.run(command, capture_output=True, check=True, timeout=_ANSWER_SECONDS).stdout
    return None
