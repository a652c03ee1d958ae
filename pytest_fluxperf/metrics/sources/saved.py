"""Reads a log or a steps file after its run."""

import gzip
import shutil
import sys
import tempfile
import zlib
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from pytest_fluxperf.cases.reader_choice import ReaderChoice
from pytest_fluxperf.decoding import encoding_of
from pytest_fluxperf.errors import Fault, FluxperfError
from pytest_fluxperf.launch.crashes.diagnosis import hidden_crash
from pytest_fluxperf.metrics.readings import Readings
from pytest_fluxperf.metrics.sources import FileSource
from pytest_fluxperf.metrics.sources.log import LogParser
from pytest_fluxperf.metrics.sources.steps_file import StepsParser

_PIECE = 1 << 20


@dataclass(frozen=True)
class Saved:
    """What was read from a saved file, and the crash that it ends in, if any."""

    reader: str
    readings: Readings
    crash: Fault | None = None


def read_saved(path: Path, choice: ReaderChoice) -> Saved:
    """Read a log or a steps file. It may be gzipped or in UTF-16, and `-` stands for standard input."""
    try:
        with ExitStack() as stack:
            return _read(_plain_file(path, stack), str(path), choice)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise FluxperfError(f"{path}: cannot be read ({reason}); name a log or a steps file") from error


def _read(path: Path, label: str, choice: ReaderChoice) -> Saved:
    if choice == ReaderChoice() and _is_steps_file(path):
        return Saved("steps", FileSource(path, StepsParser(label)).finish())
    log = LogParser(choice)
    readings = FileSource(path, log).finish()
    crash = hidden_crash(path, log.went_on)
    if log.reader is None:
        ending = f"\nIt ends in a crash:\n{crash.detail}\n" if crash else ""
        raise FluxperfError(f"{label}: found no steps{ending}\n{log.looked_for}")
    return Saved(log.reader, readings, crash)


def _is_steps_file(path: Path) -> bool:
    """Return whether the file's first line is a line of a steps file."""
    first = StepsParser("")
    first.feed(_first_bytes(path, _PIECE).lstrip().partition(b"\n")[0] + b"\n")
    return first.readings != Readings() and not first.readings.problems


def _plain_file(path: Path, stack: ExitStack) -> Path:
    """Return the file, or a temporary copy of it that can be read twice and is neither gzipped nor in UTF-16."""

    def temporary_file() -> Path:
        return Path(stack.enter_context(tempfile.NamedTemporaryFile(prefix="fluxperf-")).name)

    if not path.is_file() or str(path) == "-":
        source = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
        with (path := temporary_file()).open("wb") as target:
            shutil.copyfileobj(source, target)
    if _first_bytes(path).startswith(b"\x1f\x8b"):
        with gzip.open(path) as packed, (path := temporary_file()).open("wb") as target:
            shutil.copyfileobj(packed, target)
    # A log that was emptied while its run went on starts with zero bytes, which say nothing about its encoding.
    if (encoding := encoding_of(_first_bytes(path).lstrip(b"\0"))) != "utf-8":
        text = stack.enter_context(path.open(encoding=encoding, errors="replace", newline=""))
        with (path := temporary_file()).open("w", encoding="utf-8", newline="") as converted:
            shutil.copyfileobj(text, converted)
    return path


def _first_bytes(path: Path, count: int = 4) -> bytes:
    with path.open("rb") as file:
        return file.read(count)
