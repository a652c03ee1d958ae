"""Reads a log or a steps file after its run."""

import codecs
import gzip
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from pytest_fluxperf.cases.schema import ReaderChoice
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.launch.diagnosis import Cause, hidden_crash
from pytest_fluxperf.metrics.logs import LogReading
from pytest_fluxperf.metrics.readings import Readings
from pytest_fluxperf.metrics.steps_file import StepsReading

_PIECE = 1 << 20


@dataclass(frozen=True)
class Saved:
    reader: str
    readings: Readings
    crash: Cause | None = None


def read_saved(path: Path, choice: ReaderChoice) -> Saved:
    try:
        with ExitStack() as stack:
            return _read(_plain(path, stack), str(path), choice)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise FluxperfError(f"{path}: cannot be read ({reason}); name a log or a steps file") from error


def _read(path: Path, label: str, choice: ReaderChoice) -> Saved:
    if choice == ReaderChoice() and _is_steps_file(path):
        steps = StepsReading(label)
        for data in _pieces(path):
            steps.feed(data)
        steps.finish(cut_short=False)
        return Saved("steps", steps.readings)
    log = LogReading(choice)
    for data in _pieces(path):
        log.feed(data)
    log.finish()
    crash = hidden_crash(path, log.went_on)
    if log.reader is None:
        ending = f"\nIt ends in a crash:\n{crash.excerpt}\n" if crash else ""
        raise FluxperfError(f"{label}: found no steps{ending}\n{log.looked_for}")
    return Saved(log.reader, log.readings, crash)


def _is_steps_file(path: Path) -> bool:
    """By its first line."""
    with path.open("rb") as file:
        first = StepsReading("")
        first.feed(file.read(_PIECE).lstrip().partition(b"\n")[0] + b"\n")
    return first.readings != Readings() and not first.readings.problems


def _plain(path: Path, stack: ExitStack) -> Path:
    """The file, or a copy of it that can be read twice and is neither packed nor in UTF-16."""

    def copy() -> Path:
        return Path(stack.enter_context(tempfile.NamedTemporaryFile(prefix="fluxperf-")).name)

    if not path.is_file() or str(path) == "-":
        source = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
        with (path := copy()).open("wb") as target:
            shutil.copyfileobj(source, target)
    if _start(path) == b"\x1f\x8b":
        with gzip.open(path) as packed, (path := copy()).open("wb") as target:
            shutil.copyfileobj(packed, target)
    if _start(path) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        texts = codecs.iterdecode(_pieces(path), "utf-16", "replace")
        with (path := copy()).open("wb") as target:
            target.writelines(text.encode() for text in texts)
    return path


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(2)


def _pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while data := file.read(_PIECE):
            yield data
