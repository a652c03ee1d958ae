"""Reads a log, a table or a steps file after its run."""

import gzip
import shutil
import sys
import tempfile
import zlib
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_fluxperf.cases.reader_choice import SUMMARY, ReaderChoice
from pytest_fluxperf.decoding import encoding_of
from pytest_fluxperf.errors import Fault, FluxperfError
from pytest_fluxperf.launch.command import STEPS
from pytest_fluxperf.launch.crashes.diagnosis import hidden_crash
from pytest_fluxperf.metrics.parsing.logged_launch import ReadOptions
from pytest_fluxperf.metrics.readings import Readings
from pytest_fluxperf.metrics.sources import FileSource
from pytest_fluxperf.metrics.sources.log import LogParser
from pytest_fluxperf.metrics.sources.steps_file import StepsParser
from pytest_fluxperf.metrics.sources.summary import EXAMPLE, summary_in, summary_readings
from pytest_fluxperf.metrics.sources.tables import EVENT_FILES, merged
from pytest_fluxperf.metrics.tables import tensorboard
from pytest_fluxperf.metrics.tables.formats import Table, looks_like_a_table, read_table

_PIECE = 1 << 20
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl")


@dataclass(frozen=True)
class Saved:
    """What was read from a saved file, and the crash that it ends in, if any."""

    reader: str
    readings: Readings
    crash: Fault | None = None


def read_saved(path: Path, choice: ReaderChoice, options: ReadOptions | None = None) -> Saved:
    """Read a log, a table, a steps file, or a folder of TensorBoard files.

    A file may be gzipped or in UTF-16, and `-` stands for standard input. A `choice` that has a `file` says that this
    is a table, and may name its columns. `options` has what the case says, if there is one.
    """
    options = options or ReadOptions()
    try:
        if path.is_dir() and (events := sorted(path.rglob(EVENT_FILES), key=lambda one: (one.stat().st_mtime, one))):
            return _from_tables([read_table(one, str(one)) for one in events if one.is_file()], choice, options)
        with ExitStack() as stack:
            return _read(_plain_file(path, stack), str(path), choice, options)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise FluxperfError(f"{path}: cannot be read ({reason}); name a log, a table or a steps file") from error


def _read(path: Path, label: str, choice: ReaderChoice, options: ReadOptions) -> Saved:
    is_free, why_no_table = choice == ReaderChoice(), None
    if choice.file and not choice.is_summary:
        return _from_tables([read_table(path, label)], choice, options)
    if is_free and _is_steps_file(path):
        return _from_steps_file(path, label, options)
    if is_free and (looks_like_a_table(_first_bytes(path, _PIECE)) or label.lower().endswith(_TABLE_SUFFIXES)):
        try:
            return _from_tables([read_table(path, label)], choice, options)
        except FluxperfError as error:
            # A log's lines may be JSON too, or have commas.
            why_no_table = error
    log = LogParser(choice, options)
    readings = FileSource(path, log).finish()
    crash = hidden_crash(path, log.went_on)
    if log.reader and not choice.is_summary:
        return Saved(log.reader, readings, crash)
    if (is_free or choice.is_summary) and (summary := summary_readings(summary_in(path), options)).steps:
        summary.warnings += ["these are the script's own closing figures; a case needs 'reader: summary'"] * is_free
        if readings.non_finite_loss:
            summary.note_loss(summary.steps[-1], readings.non_finite_loss[1])
        return Saved(SUMMARY, summary, crash)
    if choice.is_summary:
        raise FluxperfError(f"{label}: found no summary; it needs a line like '{EXAMPLE}' or 'ActualFPS = 14523.870'")
    ending = f"\nIt ends in a crash:\n{crash.detail}\n" if crash else ""
    raise why_no_table or FluxperfError(f"{label}: found no steps{ending}\n{log.looked_for}")


def _from_tables(tables: list[Table], choice: ReaderChoice, options: ReadOptions) -> Saved:
    try:
        readings = merged(tables, choice.columns, options)
    except ValueError as error:
        how = "\nTo name a column: fluxperf read FILE --column loss=NAME" * (" as '" in str(error))
        raise FluxperfError(f"{error}{how}") from error
    return Saved(readings.reader or "", readings)


def _from_steps_file(path: Path, label: str, options: ReadOptions) -> Saved:
    readings = FileSource(path, StepsParser(label)).finish()
    # Other programs' JSON Lines have a `step` too, but their own names for the loss and the time.
    is_ours = Path(label).name == STEPS or readings.metrics or readings.checks or readings.outputs
    if not is_ours and (missing := {"loss", "seconds"} - readings.series.keys()):
        with suppress(FluxperfError):
            table = _from_tables([read_table(path, label)], ReaderChoice(), options)
            if missing & table.readings.series.keys():
                return table
    return Saved("steps", readings)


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
    if tensorboard.is_event_file(_first_bytes(path, tensorboard.HEADER_BYTES)):
        return path
    # A log that was emptied while its run went on starts with zero bytes, which say nothing about its encoding.
    if (encoding := encoding_of(_first_bytes(path).lstrip(b"\0"))) != "utf-8":
        text = stack.enter_context(path.open(encoding=encoding, errors="replace", newline=""))
        with (path := temporary_file()).open("w", encoding="utf-8", newline="") as converted:
            shutil.copyfileobj(text, converted)
    return path


def _first_bytes(path: Path, count: int = 4) -> bytes:
    with path.open("rb") as file:
        return file.read(count)
