"""The check that a script reproduces its failure. A worker writes the script, and a new Python runs it."""

import json
import math
import os
import re
import signal
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.wording import printable
from pytest_fluxperf.workloads.paddle_api.filing.causes import error_message, masked
from pytest_fluxperf.workloads.paddle_api.settings import Settings, WorkerOptions
from pytest_fluxperf.workloads.paddle_api.workers import flags
from pytest_fluxperf.workloads.paddle_api.workers.line_checker import LineChecker
from pytest_fluxperf.workloads.paddle_api.workers.worker import WorkerFailure

_FRAME = re.compile(r"^\d+ +(\S.*)", re.MULTILINE)
_MOST_FRAMES = 6
_IDLE_SECONDS = 3.0
_NOT_REPRODUCED = "the script does NOT reproduce it; the fault may depend on what was in memory, or on chance"


@dataclass(frozen=True)
class ScriptRequest:
    """What a worker needs to write a script."""

    line: str
    draw: int
    verdict: str
    detail: str
    path: str
    flags: dict[str, str]
    """The flags of Paddle that the script sets."""
    seconds: float = 0
    """The time that the worker may spend on cutting the failing data down."""
    native_stack: bool = True
    """Whether Paddle may print a native stack when it crashes. With a damaged heap, that can hang."""

    @property
    def problem(self) -> str:
        """Return the part of the detail that says what went wrong, without the notes after it."""
        return self.detail.partition("; ")[0]


@dataclass(frozen=True)
class Script:
    """The fields of `Outcome.script`."""

    path: str
    line: str
    reproduces: bool | None
    status: str
    stack: list[str] = field(default_factory=list)


def checked_script(request: ScriptRequest, checker: LineChecker, options: WorkerOptions, limit: float) -> Script:
    """Write a script, run it, and add to its end what that showed. Each of the two steps may take `limit` seconds."""
    written = checker.ask_new_worker("reproduce", json.dumps(asdict(request)), limit + request.seconds)
    if isinstance(written, WorkerFailure):
        raise FluxperfError(f"{written.who} did not finish {written.phase} while it was being written")
    if written.verdict != "pass":
        raise FluxperfError(written.detail)
    line, text = written.detail, written.output
    reproduces, status, stack = None, _reason_not_to_run(request, options.settings), []
    if not status:
        write_atomically(Path(request.path), text)
        is_crash = request.verdict == "paddle_crash"
        # Only on the CPU does an idle process show a hang. On a device it may be waiting for a kernel.
        idle = _IDLE_SECONDS if is_crash and options.accelerator == "cpu" else math.inf
        # The script must set its own flags, as it will on the host of the person who reads the report.
        variables = {name: value for name, value in os.environ.items() if not flags.is_portable(name)}
        end, output = checker.run_script(request.path, variables, limit, idle)
        if end.cause == "timeout" and is_crash and request.native_stack:
            return checked_script(replace(request, native_stack=False), checker, options, limit)
        if end.cause != "exit":
            status = f"the script was stopped at its limit of {'time' if end.cause == 'timeout' else 'memory'}"
        elif reproduces := fails_alike(request, end.status, output):
            status, stack = "the script reproduces it", native_stack(output) if is_crash else []
        else:
            status = _NOT_REPRODUCED
    notes = [f"{status[0].upper()}{status[1:]}." + " Native stack, innermost first:" * bool(stack), *stack]
    write_atomically(Path(request.path), text + "".join(f"# {note}\n" for note in notes))
    return Script(request.path, line, reproduces, status, stack)


def fails_alike(request: ScriptRequest, status: int, output: str) -> bool:
    """Return whether a script ended in the way that its line failed, and not from some error of its own."""
    if request.verdict == "timeout":
        return status == -signal.SIGALRM
    if request.verdict == "paddle_crash":
        if " died of " not in request.detail:
            return f"exited with status {status} " in request.detail
        # Damaged memory ends in one signal or another, depending on what lay beside it. A kill comes from outside.
        return status < 0 and -status not in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
    if message := masked(error_message(request.detail)):
        # A traceback puts the exception's module before its name, and may put a native stack after it.
        return status == 1 and message.split(": ", 1)[-1][:80] in masked(output)
    # Paddle has assertions too, so the last frame must be the script's own, or one of NumPy's comparisons.
    files = re.findall(r'^  File "(.*)", line', output, re.MULTILINE)
    is_ours = bool(files) and (files[-1] == request.path or "numpy/testing/" in files[-1])
    return status == 1 and is_ours and "\nAssertionError" in output and "\n(shapes " not in output


def native_stack(output: str) -> list[str]:
    """Return the innermost frames that Paddle printed when it crashed, without their lists of parameters."""
    frames = _FRAME.findall(output.partition("C++ Traceback")[2].partition("Error Message Summary")[0])
    names = [re.sub(r"(?<!operator)\((?!anonymous).*", "", printable(frame))[:200] for frame in reversed(frames)]
    return names[:_MOST_FRAMES] or ["(Paddle printed none; run the script under gdb)"]


def _reason_not_to_run(request: ScriptRequest, settings: Settings) -> str:
    if request.verdict == "oom":
        return "the script was not run, since it has no memory limit"
    if request.verdict == "timeout" and settings.timeout > settings.filing_seconds:
        return "the script was not run, since that takes as long as the time limit"
    return "the script was not run; run it under the sanitizer" * request.detail.startswith("the sanitizer")
