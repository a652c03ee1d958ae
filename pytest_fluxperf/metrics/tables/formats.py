"""Recognises a table by its content, and returns its rows."""

import csv
import io
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from pytest_fluxperf.decoding import decode, encoding_of
from pytest_fluxperf.metrics.parsing.fields import number
from pytest_fluxperf.metrics.tables import tensorboard

Row = dict[str, str]
"""The cells of one row that are not empty, by column."""

TENSORBOARD, CSV, JSON_LINES, TRAINER_STATE = "tensorboard", "csv", "jsonl", "trainer_state"
_DELIMITERS = ",;\t"
_MOST_PROBLEMS = 5
_FIRST_LINES = 20


@dataclass
class Table:
    kind: str
    label: str
    """The file's name, for messages."""
    rows: list[Row] = field(default_factory=list)
    total: int | None = None
    """The step at which the run is to end, if the file gives it outside its rows."""
    problems: list[str] = field(default_factory=list)
    is_resumed: bool = False
    """Whether the file began with the rows of an earlier run, which have been left out."""

    def report(self, place: int | None, problem: str) -> None:
        if len(self.problems) < _MOST_PROBLEMS:
            self.problems.append(f"{self.label}{'' if place is None else f':{place}'}: {problem}")


def read_table(path: Path, label: str, start: int = 0, is_whole: bool = True) -> Table:
    """Return the rows of a file from the byte `start` on. Unless it `is_whole`, its last row may be half written."""
    with path.open("rb") as file:
        if tensorboard.is_event_file(file.read(tensorboard.HEADER_BYTES)):
            table = Table(TENSORBOARD, label)
            file.seek(start)
            try:
                table.rows.extend(tensorboard.rows_in(file, path.parent.name))
            except ValueError as error:
                table.report(None, str(error))
            return table
        file.seek(0)
        data = file.read()
    text, old_lines = decode(data), data.count(b"\n", 0, start)
    if not start and (document := _document(text, label)):
        return document
    lines = io.StringIO(text, newline=None).readlines()
    if lines and not (is_whole or lines[-1].endswith("\n")):
        lines.pop()
    is_json = any(line.lstrip().startswith(("{", "[")) for line in islice(filter(str.strip, lines), 2))
    return (_json_lines if is_json else _csv)(lines, old_lines, label)


def looks_like_a_table(start: bytes) -> bool:
    """Return whether a file that starts with these bytes is a table, and not a log."""
    if tensorboard.is_event_file(start):
        return True
    text = io.TextIOWrapper(io.BytesIO(start), encoding_of(start), errors="replace")
    lines = list(islice(filter(str.strip, text), _FIRST_LINES))
    if not lines:
        return False
    if lines[0].lstrip().startswith(("{", "[")):
        is_indented = lines[0].strip() in ("{", "[") and all(line.lstrip()[0] in '"{}[]' for line in lines[:2])
        return is_indented or all(isinstance(_parsed(line), dict | list) for line in lines[:-1] or lines)
    return bool(_csv(lines, 0, "").rows[:1]) and all(line.count(_delimiter(lines)) for line in lines[-3:-1])


def _document(text: str, label: str) -> Table | None:
    """Return the rows of a file that is one JSON value: the Trainer's state, or a list of rows."""
    try:
        tree = json.loads(text) if text.lstrip().startswith(("{", "[")) else None
    except (ValueError, RecursionError) as error:
        if text.lstrip().partition("\n")[0].strip() not in ("{", "["):
            return None
        table = Table(TRAINER_STATE, label)
        table.report(getattr(error, "lineno", 1), "the file is no valid JSON here; let it be written to its end")
        return table
    # ms-swift ends its JSON Lines with such an object, but then the file is not one value.
    if isinstance(tree, dict) and isinstance(history := tree.get("log_history"), list):
        rows = [_cells(entry) for entry in history if isinstance(entry, dict)]
        rows += [{"step": str(tree["global_step"])}] if tree.get("global_step") else []
        total = tree.get("max_steps")
        return Table(TRAINER_STATE, label, rows, total if type(total) is int and total > 0 else None)
    if isinstance(tree, list):
        return Table(JSON_LINES, label, [_cells(entry) for entry in tree if isinstance(entry, dict)])
    return None


def _json_lines(lines: list[str], old_lines: int, label: str) -> Table:
    table = Table(JSON_LINES, label)
    for place, line in enumerate(lines[old_lines:], old_lines + 1):
        if isinstance(record := _parsed(line), dict):
            table.rows.append(_cells(record))
        elif line.strip():
            table.report(place, "the line is no JSON object; write one a line, or let the file be written to its end")
    return table


def _csv(lines: list[str], old_lines: int, label: str) -> Table:
    table, header = Table(CSV, label), list[str]()
    records = csv.reader(lines, delimiter=_delimiter(lines), skipinitialspace=True)
    try:
        for record in records:
            cells = [cell.strip() for cell in record]
            if not any(cells):
                continue
            # A script that appends to the file may write the header again, with other columns.
            if len(cells) > 1 and cells[1] and all(number(cell) is None for cell in cells):
                header = cells
            elif not header or records.line_num <= old_lines:
                continue
            elif len(cells) < len(header) or any(cells[len(header) :]):
                problem = f"the row has {len(cells)} cells, and the header has {len(header)}; give each column one cell"
                table.report(records.line_num, problem)
            else:
                table.rows.append({name: cell for name, cell in zip(header, cells, strict=False) if name and cell})
    except csv.Error as error:
        table.report(records.line_num, f"the row is no CSV ({error}); name a table, or a log under 'logs'")
    return table


def _delimiter(lines: list[str]) -> str:
    # The header decides, since it has no decimal commas.
    header = next((line for line in lines if sum(map(line.count, _DELIMITERS)) and not line.startswith("#")), "")
    return max(_DELIMITERS, key=header.count)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _cells(record: Mapping[str, Any]) -> Row:
    return dict(_flattened(record, "", depth=2))


def _flattened(record: Mapping[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, dict) and depth:
            yield from _flattened(value, f"{prefix}{key}/", depth - 1)
        elif type(value) in (int, float, str) and value != "":
            yield f"{prefix}{key}".encode(errors="replace").decode(), str(value)
