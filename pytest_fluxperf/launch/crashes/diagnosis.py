"""Names what ended a run, from its exit status and its log."""

import re
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_fluxperf.errors import Failure, Fault
from pytest_fluxperf.launch.crashes.accelerate_echo import without_echo
from pytest_fluxperf.launch.crashes.tracebacks import Traceback, find_tracebacks
from pytest_fluxperf.launch.supervisor.output import has_traceback
from pytest_fluxperf.wording import printable

EXITED_WITH_0 = "exited with 0, but "
_TAIL_BYTES = 2 << 20
_LONGEST_LINE = 400
_EXCERPT_LINES = 30
# An exception's message may run on over further lines, as Ascend's do.
_MESSAGE_LINES = 12
# Tracebacks with more lines than this between them belong to separate events.
_SAME_EVENT = 60


@dataclass(frozen=True)
class _KnownCause:
    """A well-known cause of a crash, and the pattern that shows it in a log."""

    failure: Failure
    headline: str
    pattern: str
    transient: bool = False
    fix: str = ""


_OUT_OF_MEMORY = "ran out of memory"
_KNOWN_CAUSES = (
    _KnownCause(
        "crash",
        "could not start CANN's operator compiler (AclSetCompileopt, error 500001)",
        r"AclSetCompileopt.*\b500001\b",
        fix="CANN runs Python code in the training's interpreter, and the usual cause is a missing package there.\n"
        "Run 'pip install decorator scipy attrs', and for CANN before 8.3 also 'pip install \"numpy<2\"'.\n"
        "If the case sets PYTHONPATH, keep the folders that CANN's set_env.sh has put in it.",
    ),
    _KnownCause(
        "crash",
        "could not load torch_npu, since its torch is a build for another accelerator",
        r"Two accelerators cannot be used at the same time(?! in PyTorch: npu and npu)",
        fix="For NPUs, replace torch by the CPU build of the same version, such as 2.7.1+cpu.\n"
        "For GPUs, uninstall torch-npu, or put TORCH_DEVICE_BACKEND_AUTOLOAD: 0 in the case's 'env'.",
    ),
    _KnownCause(
        "crash",
        "loaded torch_npu twice",
        r"Two accelerators cannot be used at the same time in PyTorch: npu and npu",
        fix="Its first import may have failed halfway. To see why, put TORCH_DEVICE_BACKEND_AUTOLOAD: 0 in the\n"
        "case's 'env', and import torch and then torch_npu before any package that builds on them.",
    ),
    _KnownCause(
        "out-of-memory",
        _OUT_OF_MEMORY,
        r"(?:NPU|CUDA|HIP) out of memory|CUDA error: out of memory|OutOfMemoryError|\bMemoryError\b|EL0004|EI0011"
        r"|EI0007|ResourceExhaustedError|Out of memory error on|can't allocate memory|std::bad_alloc",
    ),
    _KnownCause("crash", "could not write: the disk is full", r"No space left on device|Disk quota exceeded"),
    _KnownCause(
        "crash",
        "hit a port clash",
        r"EADDRINUSE|[Aa]ddress already in use|EJ0003|EI0019|Failed to bind the IP port|have already been bound",
        transient=True,
    ),
    _KnownCause(
        "crash",
        "found a leftover process on its devices",
        r"EJ0001|Failed to initialize the HCCP process",
        transient=True,
    ),
    _KnownCause(
        "crash",
        "hit a collective timeout",
        r"EI0002|Notify register times out|Watchdog caught collective operation timeout"
        r"|Timed out waiting \d+ms for (?:recv|send)",
    ),
    _KnownCause("crash", "hit a link timeout: its ranks did not connect", r"EI0006|Getting socket times out"),
    _KnownCause("crash", "failed at rank discovery", r"EI0015"),
)
_LAUNCHER_ERRORS = re.compile(r"ChildFailedError|CalledProcessError.*(?:exit status|died with)|SignalException")
# The other ranks raise these errors once the first rank has died.
_PEER_ERRORS = re.compile(r"Connection (?:closed|reset) by (?:peer|remote)|Broken ?[Pp]ipe|KeyboardInterrupt")
_FINAL_ERROR = re.compile(r"^(?:[\w.-]+: )?error: (.*)\Z", re.IGNORECASE | re.MULTILINE)
# torch_npu prints this for any fault on the device, an ECC error too. Only the rest of the line says which it was.
_WATCHDOG = "HCCL watchdog thread terminated with exception"
_RANK_SIGNAL = re.compile(r"exitcode *: -(\d+)|died with <Signals\.\w+: (\d+)>|failed exitcode -(\d+)")
_FATAL_SIGNALS = re.compile(r"Segmentation fault|Bus error|Illegal instruction|Floating.point exception")


def diagnose(log: Path, exit_code: int) -> Fault:
    """Return the cause of a run that exited with a failing status."""
    lines = without_echo(_lines(_tail(log)))
    tracebacks = _last_event(lines)
    number = _signal_number(exit_code, lines)
    ending = f"was killed by {_signal_name(number)}" if number else f"crashed with exit status {exit_code}"
    cause = _cause(lines, tracebacks, ending, whole_log=log)
    if number in (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE) and cause.transient:
        return Fault("crash", ending, cause.detail)
    if number == signal.SIGKILL and cause.headline == ending:
        return Fault("crash", f"{ending}, perhaps by the kernel for want of memory", cause.detail)
    return cause


def hidden_crash(log: Path, went_on: Callable[[str], bool]) -> Fault | None:
    """Return the cause if a run crashed but exited with 0, as a script that pipes into `tee` does.

    `went_on` says whether the text after the last traceback shows that training carried on.
    """
    data = _tail(log)
    if not has_traceback(data):
        return None
    lines = without_echo(_lines(data))
    tracebacks = _last_event(lines)
    if not tracebacks:
        return None
    last = tracebacks[-1]
    # A launcher reports a rank's failure only when it gives up, so no text after its report is training.
    if not _LAUNCHER_ERRORS.search(last.error) and went_on("\n".join(lines[last.last + 1 :])):
        return None
    return _cause(lines, tracebacks, f"{EXITED_WITH_0}its log ends in a traceback")


def without_exit_status(crash: Fault) -> str:
    """Return the headline of a hidden crash for a saved log, of which the exit status is not known."""
    return crash.headline.removeprefix(EXITED_WITH_0)


def last_words(log: Path, most: int = _EXCERPT_LINES // 2) -> str:
    """Return the last lines of a log."""
    return _excerpt(_lines(_tail(log, 1 << 14)), most)


def last_error(log: Path) -> str:
    """Return the line that names the exception of a log's last traceback, if it has one."""
    tracebacks = _last_event(without_echo(_lines(_tail(log))))
    return tracebacks[-1].error if tracebacks else ""


def count_in(log: Path, text: str) -> int:
    """Return how often the text is in the part of a log that is searched for a crash."""
    return sum(line.count(text) for line in _lines(_tail(log)))


def _excerpt(lines: Sequence[str], most: int = _EXCERPT_LINES // 2) -> str:
    return "\n".join([_shortened(line) for line in lines if line.strip()][-most:])


def _cause(lines: list[str], tracebacks: list[Traceback], ending: str, whole_log: Path | None = None) -> Fault:
    """Choose the traceback to show, and name the cause. `ending` is the headline if the cause is not a known one."""
    own = [traceback for traceback in tracebacks if not _LAUNCHER_ERRORS.search(traceback.error)]
    first = min(own, key=lambda traceback: bool(_PEER_ERRORS.search(traceback.error)), default=None)
    if first is None:
        # The rank's last lines are above the launcher's report.
        shown = _excerpt(lines[: tracebacks[0].first] if tracebacks else lines) or _excerpt(lines)
        texts = ["\n".join(lines[-200:]), "\n".join(lines)]
    else:
        following = [traceback.first for traceback in tracebacks if traceback.first > first.last]
        message = lines[first.last + 1 : min([first.last + 1 + _MESSAGE_LINES, *following])]
        shown = _excerpt(first.lines, _EXCERPT_LINES)
        texts = ["\n".join(first.lines + message), "\n".join(lines[max(first.first - _MESSAGE_LINES, 0) :])]
    for text in texts:
        for known in _KNOWN_CAUSES:
            if found := re.search(known.pattern, text):
                line = text[text.rfind("\n", 0, found.start()) + 1 :].partition("\n")[0]
                proof = "" if found[0] in shown else f"\n{_shortened(line)}"
                # A real fault must not be retried just because a port clash is mentioned near it.
                sure = first is None or text is texts[0] or bool(_PEER_ERRORS.search(first.error))
                if known.transient and (not sure or _FATAL_SIGNALS.search(text)):
                    continue
                return Fault(known.failure, known.headline, f"{shown}{proof}\n\n{known.fix}".rstrip(), known.transient)
    if first is None and whole_log and _mentions(whole_log, b" out of memory."):
        return Fault("out-of-memory", _OUT_OF_MEMORY, shown)
    said = _FINAL_ERROR.search(shown)
    error = first.error if first else said and said[1]
    return Fault(
        "crash", f"{ending}: {_shortened(error, 200)}" if error else ending, shown + _watchdog_report(texts[1], shown)
    )


def _watchdog_report(text: str, shown: str) -> str:
    """Return the line in which HCCL's watchdog names a fault, if the text has one that is not shown yet."""
    line = next((line for line in text.split("\n") if _WATCHDOG in line), None)
    return f"\n{_shortened(line)}" if line and _WATCHDOG not in shown else ""


def _last_event(lines: Sequence[str]) -> list[Traceback]:
    """Return the tracebacks that belong to the last failure in the log."""
    tracebacks = [traceback for traceback in find_tracebacks(lines) if not traceback.harmless]
    start = len(tracebacks) - 1
    while start > 0 and (
        tracebacks[start].first - tracebacks[start - 1].last <= _SAME_EVENT
        or _LAUNCHER_ERRORS.search(tracebacks[start].error)
    ):
        start -= 1
    return tracebacks[max(start, 0) :]


def _signal_number(exit_code: int, lines: Sequence[str]) -> int | None:
    if exit_code < 0 or 128 < exit_code < 160:
        return -exit_code if exit_code < 0 else exit_code - 128
    # A launcher exits with 1 and names its rank's signal. The other ranks get TERM from the launcher itself.
    numbers = (int("".join(groups)) for groups in _RANK_SIGNAL.findall("\n".join(lines[-300:])))
    return next((number for number in numbers if number != signal.SIGTERM), None)


def _signal_name(number: int) -> str:
    try:
        return f"{signal.Signals(number).name} (signal {number})"
    except ValueError:
        return f"signal {number}"


def _shortened(line: str, longest: int = _LONGEST_LINE) -> str:
    return line if len(line) <= longest else f"{line[: longest * 3 // 4]} ... {line[-longest // 4 :]}"


def _tail(log: Path, most: int = _TAIL_BYTES) -> bytes:
    try:
        with log.open("rb") as file:
            file.seek(max(log.stat().st_size - most, 0))
            return file.read(most)
    except OSError:
        return b""


def _lines(data: bytes) -> list[str]:
    return printable(data.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")).split("\n")


def _mentions(log: Path, fragment: bytes) -> bool:
    """Return whether the fragment is anywhere in the log, however large that is."""
    if not log.is_file():
        return False
    with log.open("rb") as file:
        before = b""
        while data := file.read(_TAIL_BYTES):
            if fragment in before + data:
                return True
            before = data[-len(fragment) :]
    return False
