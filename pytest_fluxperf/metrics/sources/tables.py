"""The sources for a case whose steps are not read from a log: `reader: {file: GLOB}` and `reader: summary`."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pytest_fluxperf.cases.reader_choice import ReaderChoice
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.metrics.parsing.figure_names import add_metrics, as_metrics, comes_after_the_stop
from pytest_fluxperf.metrics.parsing.logged_launch import ReadOptions
from pytest_fluxperf.metrics.readings import Readings, Series
from pytest_fluxperf.metrics.sources import Source
from pytest_fluxperf.metrics.sources.summary import SummarySource
from pytest_fluxperf.metrics.sources.written import Written, WrittenFiles
from pytest_fluxperf.metrics.tables.formats import TRAINER_STATE, Row, Table, read_table
from pytest_fluxperf.metrics.tables.steps import figures_in, readings_of
from pytest_fluxperf.wording import shown

EVENT_FILES = "*tfevents*"
# A table may be rewritten at any time, so it is read whole. That may take this share of a core while the run lasts.
_SHARE_OF_A_CORE = 0.05
_STATE = "trainer_state.json"


def chosen_source(
    choice: ReaderChoice, cwd: Path, output: Path, options: ReadOptions
) -> "TableSource | SummarySource | None":
    """Return the source of a case's steps, or None if that is its log. Call this before the run starts.

    `output` is the file that gets the run's own output.
    """
    if choice.is_summary:
        return SummarySource(choice, cwd, output, options)
    return TableSource(choice, cwd, options) if choice.file else None


class TableSource(Source):
    """Reads the rows that one run writes to the files of a glob. Make it before the run starts."""

    def __init__(self, choice: ReaderChoice, cwd: Path, options: ReadOptions) -> None:
        self._choice, self._cwd, self._options = choice, cwd, options
        self._files = WrittenFiles(cwd, [choice.file or ""], EVENT_FILES)
        self._checkpoints = _Checkpoints(cwd, choice.file or "")
        self._tables: dict[Written, Table] = {}
        self._readings, self._next_look, self._why_no_steps = Readings(), 0.0, ""

    @property
    def paths(self) -> list[Path]:
        """Return the files that the run has written to."""
        return [written.path for written in self._tables]

    @property
    def looked_for(self) -> str:
        """Return the advice for a user whose run gave no steps."""
        if self._why_no_steps:
            return f"{self._why_no_steps}\nA case names columns like this: reader: {{file: ..., step: it, loss: cost}}"
        where = f"'{self._choice.file}' in {shown(self._cwd)}"
        if old := self._files.matches():
            return f"The run added nothing to {shown(old[-1])} or another file of {where}. Older rows do not count."
        return f"The run wrote no file that matches {where}. Correct 'file' in the case's 'reader'."

    def poll(self) -> Readings:
        if (start := time.monotonic()) >= self._next_look:
            self._read(is_whole=False)
            self._next_look = start + (time.monotonic() - start) / _SHARE_OF_A_CORE
        return self._readings

    def finish(self, cut_short: bool = False) -> Readings:
        self._tables.clear()
        self._read(is_whole=not cut_short)
        return self._readings

    def _read(self, is_whole: bool) -> None:
        if (written := self._files.look()) == list(self._tables):
            return
        self._tables = {one: self._tables.get(one) or self._table(one, is_whole) for one in written}
        before, self._why_no_steps = self._readings, ""
        try:
            self._readings = merged(list(self._tables.values()), self._choice.columns, self._options)
        except ValueError as error:
            self._readings, self._why_no_steps = Readings(), str(error)
        self._readings.rewinds = before.rewinds + (not _continues(self._readings, before))
        if before.non_finite_loss:
            self._readings.note_loss(*before.non_finite_loss)

    def _table(self, written: Written, is_whole: bool) -> Table:
        label = shown(written.path)
        try:
            table = read_table(written.path, label, written.start, is_whole)
        except OSError as error:
            return Table("", label, problems=[f"{label}: cannot be read ({error.strerror}); let the run keep it"])
        except FluxperfError as error:
            return Table("", label, problems=[f"{label}: {error}"])
        if table.kind == TRAINER_STATE and (inherited := self._checkpoints.inherited_rows(table.rows)):
            table.rows, table.is_resumed = table.rows[inherited:], True
        return table


def merged(tables: Sequence[Table], columns: Mapping[str, str], options: ReadOptions) -> Readings:
    """Return the steps of the last table that has some. Raise ValueError, with the reason, if none has.

    The other tables add their evaluations, and a loss that is not finite counts in any of them.
    """
    found: dict[str, Readings] = {}
    figures: dict[str, float | None] = {}
    reasons = []
    for table in tables:
        try:
            found[table.label] = readings_of(table, columns, options)
        except ValueError as error:
            reasons.append(table.problems[0] if table.problems else f"{table.label}: {error}")
            figures |= figures_in(table)
    if not found:
        raise ValueError("\n".join(reasons[-3:]))
    readings = _main_one(found)
    for other in found.values():
        if other.non_finite_loss:
            readings.note_loss(*other.non_finite_loss)
    if not comes_after_the_stop(None, readings.total, options):
        add_metrics(readings, as_metrics(figures, options))
    return readings


def _main_one(found: Mapping[str, Readings]) -> Readings:
    """Return the readings of the last launch. `found` has them by the file's name, the one written last at the end."""
    *_, last = found.values()
    if last.reader == TRAINER_STATE:
        # Each checkpoint holds the start of the final state, and their times may be too coarse to give their order.
        return max(reversed(list(found.values())), key=lambda one: (one.steps[-1], len(one.series)))
    # Files with the same steps are those of several ranks. Chance decides which rank writes last, so the name decides.
    alike = (name for name, one in found.items() if one.steps[0] == last.steps[0] and _ends_with(one, last))
    return found[min(alike)]


def _ends_with(one: Readings, other: Readings) -> bool:
    """Return whether two tables end at the same step, or at most one row apart."""
    return one.steps[-1] in other.steps[-2:] or other.steps[-1] in one.steps[-2:]


def _continues(readings: Readings, before: Readings) -> bool:
    """Return whether the losses that were read before are still the first ones."""
    old, new = (one.series.get("loss", Series()) for one in (before, readings))
    return new.steps[: len(old)] == old.steps and new.values[: len(old)].tobytes() == old.values.tobytes()


class _Checkpoints:
    """The Trainer's states from before the run. A run that resumes from one copies its rows into each new state."""

    def __init__(self, cwd: Path, pattern: str) -> None:
        beside = os.path.join(os.path.dirname(pattern), "checkpoint-*", _STATE)
        states = WrittenFiles(cwd, [pattern, beside], _STATE).matches() if pattern.endswith(".json") else []
        self._states: dict[Path, tuple[int, list[Row]]] = {}
        for path in states:
            with suppress(OSError, FluxperfError):
                # The last row is not from the history, but gives the step of the state.
                self._states[path] = path.stat().st_mtime_ns, read_table(path, "").rows[:-1]

    def inherited_rows(self, rows: list[Row]) -> int:
        """Return how many of the first rows are an earlier run's. A seeded run from the start has equal losses too."""
        count = 0
        for path, (modified, old) in self._states.items():
            if len(old) > count and rows[: len(old)] == old:
                # No two runs take the same time, and a run from the start writes each checkpoint again.
                has_times = any(key.endswith("_runtime") for row in old for key in row)
                count = len(old) if has_times or _modified(path) == modified else count
        return count


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return math.nan
