"""A data file as rows of text, all of them checked before the first is used."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.chatlm.data import records

Row = tuple[str, ...]

_SURROGATE = re.compile("[\ud800-\udfff]")


class Rows:
    """The rows of a file, with the given columns in order. A parquet file is streamed again on each pass."""

    def __init__(self, file: str | Path, columns: Sequence[str]) -> None:
        self.path, self._columns = Path(file).expanduser(), columns
        self._held = None if records.is_parquet(self.path) else self._read_text()
        self._count = sum(1 for _ in self)
        if not self._count:
            raise FluxperfError(f"{self.path}: there are no rows; add some, with the columns {', '.join(columns)}")

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Row]:
        if self._held is not None:
            return iter(self._held)
        return (self._row(*record) for record in records.parquet_records(self.path, self._columns))

    def _read_text(self) -> list[Row]:
        by_line = len(self._columns) == 1 and self.path.suffix.lower() == ".txt"
        return [self._row(*record) for record in (records.line_records if by_line else records.json_records)(self.path)]

    def _row(self, place: str, record: Any) -> Row:
        columns = self._columns
        if isinstance(record, str) and len(columns) == 1:
            record = {columns[0]: record}
        if not isinstance(record, dict):
            raise FluxperfError(f"{place}: it is not an object; write one with the keys {', '.join(columns)}")
        if missing := [column for column in columns if column not in record]:
            raise records.missing_column(place, missing[0], [name for name in record if name not in columns])
        return tuple(_text(place, column, record[column]) for column in columns)


def _text(place: str, column: str, value: Any) -> str:
    if type(value) is int:
        return str(value)
    if value is records.DUPLICATE:
        problem = "is there twice; remove one"
    elif value is None or (isinstance(value, str) and not value.strip()):
        problem = "is empty; fill it in, or remove the row"
    elif not isinstance(value, str):
        problem = f"is not text, but {repr(value)[:40]}; write a string"
    elif _SURROGATE.search(value):
        problem = "has half of a surrogate pair, as when an emoji is cut in two; remove it"
    else:
        return value
    raise FluxperfError(f"{place}: '{column}' {problem}")
