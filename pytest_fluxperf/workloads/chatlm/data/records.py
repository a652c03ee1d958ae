"""The records of a data file, each with its place. Parquet and JSON are told apart by their content."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pytest_fluxperf.decoding import decode
from pytest_fluxperf.errors import FluxperfError, suggest

Record = tuple[str, Any]
"""Where a record is, as an error names it, and its value."""

DUPLICATE = object()
"""The value of a key that an object has more than once."""

_SPACE = re.compile(r"[\s\ufeff]*")
# The advice to give, by the character at which the parser stopped.
_FIXES = {
    **dict.fromkeys("/#", "remove the comment"),
    **dict.fromkeys("'“", 'write plain double quotes, "'),
    **dict.fromkeys(",}", "look for a comma too many, or a missing value"),
    "`": "remove the Markdown fence",
}


def is_parquet(path: Path) -> bool:
    return _read(path, 4) == b"PAR1"


def missing_column(place: str, column: str, present: Sequence[str]) -> FluxperfError:
    near = [name for name in present if suggest(name.strip(), [column]).startswith("did you mean")]
    fix = f"rename '{near[0]}'" if near else f"add it (there is {', '.join(present[:12]) or 'no column'})"
    return FluxperfError(f"{place}: the column '{column}' is missing; {fix}")


def parquet_records(path: Path, columns: Sequence[str]) -> Iterator[Record]:
    """Yield the rows of a parquet file. It reads only these columns, and only a few rows at a time."""
    import pyarrow.parquet

    number = 0
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            names = file.schema_arrow.names
            if missing := [column for column in columns if column not in names]:
                raise missing_column(str(path), missing[0], [name for name in names if name not in columns])
            for batch in file.iter_batches(batch_size=2048, columns=list(columns), use_threads=False):
                for value in batch.to_pylist():
                    number += 1
                    yield f"{path}: row {number}", value
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise FluxperfError(f"{path}: the parquet file is damaged ({error}); copy or export it again") from error


def line_records(path: Path) -> Iterator[Record]:
    lines = enumerate(_text(path).split("\n"), start=1)
    return ((f"{path}:{number}", line.strip()) for number, line in lines if line.strip())


def json_records(path: Path) -> Iterator[Record]:
    """Yield the items of a JSON array, or JSON values that follow each other, however they are spread over lines."""
    text = _text(path)
    # A number stays as it is written, because the answer 3.10 must not become 3.1.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=_object)
    position, counted, line, number = _skip(text, 0), 0, 1, 0
    in_array = False
    while position < len(text):
        if text[position] == ("]" if in_array else "["):
            in_array, position = not in_array, _skip(text, position + 1)
            continue
        line, counted, number = line + text.count("\n", counted, position), position, number + 1
        place = f"{path}:{line}: row {number}"
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            where = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
            fix = _FIXES.get(text[error.pos : error.pos + 1], "write an array of objects, or one object a line")
            raise FluxperfError(f"{place}: not valid JSON ({where}); {fix}") from error
        except RecursionError as error:
            raise FluxperfError(f"{place}: it is nested too deeply; write a flat object") from error
        yield place, value
        position = _skip(text, position)
        position = _skip(text, position + text.startswith(",", position))
    if in_array:
        raise FluxperfError(f"{path}:{line}: the array has no closing ']'; see whether the file was cut short")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        found |= {key: DUPLICATE for key, count in Counter(key for key, _ in pairs).items() if count > 1}
    return found


def _skip(text: str, position: int) -> int:
    """Return the position after any white space, and after the byte order mark of a file that was appended."""
    match = _SPACE.match(text, position)
    return match.end() if match else position


def _text(path: Path) -> str:
    data = _read(path)
    try:
        text = decode(data, errors="strict")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FluxperfError(
            f"{path}:{line}: this is not {error.encoding.upper()} text; save the file as UTF-8"
        ) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read(path: Path, count: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(count)
    except OSError as error:
        raise FluxperfError(f"cannot read {path.absolute()}: {error.strerror}; correct the path") from error
