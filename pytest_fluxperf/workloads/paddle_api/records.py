"""The log and the CSV tables, which both a case and `api-check` write."""

import csv
import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pytest_fluxperf.atomic import cannot_write
from pytest_fluxperf.wording import printable
from pytest_fluxperf.workloads.paddle_api.lines.values import api_of, id_of
from pytest_fluxperf.workloads.paddle_api.outcome import Outcome

TABLES = {
    "tol.csv": ("dtype", "mode", "max_abs_diff", "max_rel_diff"),
    "stable.csv": ("dtype", "comp", "max_abs_diff", "max_rel_diff"),
    "performance.csv": (
        *("framework", "direction", "elements", "loops", "repeats"),
        *("median_seconds", "best_seconds", "spread"),
    ),
}


def log_entry(line: str, outcome: Outcome) -> str:
    """Return the log text for one line: the line, what the frameworks printed, the verdict and the time.

    PaddleAPITest's `error_stat.py` reads this text. Its earlier versions look for the line after `test begin`. Its
    later ones want an id after both tags, and the line alone in the second row.
    """
    output = outcome.output.rstrip() + "\n" if outcome.output.strip() else ""
    name = id_of(line)
    return printable(
        f">>> CASE {name} | test begin: {line}\n{line}\n{output}[{outcome.verdict}] {outcome.detail}\n"
        f"<<< CASE {name} | {outcome.seconds:.4f}s\n"
    )


def result_row(line: str, outcome: Outcome) -> dict[str, Any]:
    """Return a line's row of `results.jsonl`."""
    fields = ("verdict", "detail", "gradients", "seconds", *["script"] * bool(outcome.script))
    return {"line": line, **{name: getattr(outcome, name) for name in fields}}


class Appender:
    """A writer that appends to the files of one folder. It has no buffer, so a killed process loses nothing."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[str, io.FileIO] = {}

    def write(self, name: str, text: str, heading: str = "") -> None:
        """Append text to a file, and create the file if needed. An empty file gets `heading` first."""
        path = self._folder / name
        try:
            if name not in self._files:
                path.parent.mkdir(parents=True, exist_ok=True)
                self._files[name] = io.FileIO(path, "a")
                text = text if os.path.getsize(path) else heading + text
            data = text.encode(errors="replace")
            while data:
                data = data[self._files[name].write(data) :]
        except OSError as error:
            raise cannot_write(path, error) from error

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()


class Tables(Appender):
    def add(self, line: str, outcome: Outcome) -> None:
        """Append the errors and timings of a line to the CSV tables that they belong in."""
        for row in (*outcome.errors, *outcome.timings):
            name = "stable.csv" if "comp" in row else "tol.csv" if "mode" in row else "performance.csv"
            cells = (api_of(line), line, *(row[column] for column in TABLES[name]))
            self.write(name, _csv_row(cells), _csv_row(("API", "config", *TABLES[name])))


def _csv_row(cells: Iterable[object]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue()
