"""Packs the events and the rows of a trace, of which a deep model has tens of thousands, into few bytes.

Each field becomes a column of 32-bit integers, whose bytes are stored plane by plane, and zlib compresses the whole.
A model repeats its blocks, so the differences within a column repeat too, and only the fingerprints take real room.
"""

import base64
import json
import math
import struct
import zlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import accumulate, islice
from operator import sub
from typing import Any, TypeVar

from pytest_fluxperf.explain.model import Event, Fingerprint, Row

_LARGEST_UNPACKED = 1 << 28
# Times and noise are stored as logarithms, with this many values for each doubling.
_TIME_STEPS, _NOISE_STEPS = 32, 1
_SMALLEST = 2.0**-40
# A projection is stored as a multiple of this share of the root mean square.
_PROJECTION_UNIT = 2.0**-22
_LARGEST_PROJECTION = (1 << 31) - 1

Value = TypeVar("Value", bound=Hashable)


def pack(steps: Sequence[Sequence[Event]], rows: Sequence[Row]) -> str:
    """Return the events of each step and the rows as one text."""
    events = [event for step in steps for event in step]
    modules, module_column = _numbered([*(event.module for event in events), *(row.module for row in rows)])
    shapes, shape_column = _numbered(
        (one.kind, one.weight, one.passes, one.tracked, len(one.fingerprints)) for one in events
    )
    sites, site_column = _numbered((row.name, row.phase, row.on_device, round(row.calls, 2)) for row in rows)
    # One module's output is the next one's input, so most fingerprints occur more than once.
    distinct, references = _numbered(_as_integers(one) for event in events for one in event.fingerprints)
    types, type_column = _numbered(one[:2] for one in distinct)
    newest = accumulate(references, max)
    columns = [
        _differences(module_column),
        shape_column,
        [_logarithm(event.noise, _NOISE_STEPS) for event in events],
        _differences(counts := list(newest)),
        list(map(sub, counts, references)),
        type_column,
        *([one[index] for one in distinct] for index in (2, 3, 4)),
        site_column,
        [_logarithm(row.seconds, _TIME_STEPS) for row in rows],
        [_logarithm(row.doubt / row.seconds if row.seconds else 0.0, _NOISE_STEPS * 2) for row in rows],
    ]
    head = [modules, shapes, sites, types, list(map(len, steps)), list(map(len, columns))]
    packer, parts = zlib.compressobj(9), []
    for part in (json.dumps(head, separators=(",", ":")).encode() + b"\n", *_planes(columns)):
        # Each plane gets codes of its own.
        parts += [packer.compress(part), packer.flush(zlib.Z_BLOCK)]
    return base64.b64encode(b"".join([*parts, packer.flush()])).decode()


def unpack(text: str) -> tuple[list[list[Event]], list[Row]]:
    """Undo `pack`. Raise ValueError if the text is damaged."""
    try:
        unpacker = zlib.decompressobj()
        head, _, body = unpacker.decompress(base64.b64decode(text), _LARGEST_UNPACKED).partition(b"\n")
        if not unpacker.eof:
            raise ValueError("its packed part is cut short")
        return _unpacked(json.loads(head), body)
    except (zlib.error, struct.error, LookupError, TypeError, ArithmeticError) as error:
        raise ValueError(f"its packed part cannot be read: {error}") from error


def as_stored(fingerprint: Fingerprint) -> Fingerprint:
    """Return the fingerprint with the digits that a file keeps, so that a new trace can equal a stored one."""
    return _from_integers(*_as_integers(fingerprint))


def _unpacked(head: list[Any], body: bytes) -> tuple[list[list[Event]], list[Row]]:
    modules, shapes, sites, types, step_lengths, column_lengths = head
    columns = _columns(body, column_lengths)
    module_column, shape_column, noises, newest, back, type_column, *numbers, site_column, seconds, doubts = columns
    distinct = [_from_integers(*types[index], *rest) for index, *rest in zip(type_column, *numbers, strict=True)]
    fingerprints = (distinct[index] for index in map(sub, accumulate(newest), back))
    names = [modules[index] for index in accumulate(module_column)]
    events = []
    for module, shape, noise in zip(names[: len(shape_column)], shape_column, noises, strict=True):
        kind, weight, passes, tracked, count = shapes[shape]
        own = tuple(islice(fingerprints, count))
        events.append(Event(kind, module, weight, passes, _power(noise, _NOISE_STEPS), own, tracked))
    rows = []
    for module, site, logarithm, doubt in zip(names[len(events) :], site_column, seconds, doubts, strict=True):
        (name, phase, on_device, calls), time = sites[site], _power(logarithm, _TIME_STEPS)
        rows.append(Row(name, phase, module, on_device, time, calls, time * _power(doubt, _NOISE_STEPS * 2)))
    remaining = iter(events)
    return [list(islice(remaining, length)) for length in step_lengths], rows


def _as_integers(fingerprint: Fingerprint) -> tuple[str, int, int, int, int]:
    dtype, size, rms, first, second = fingerprint
    rms = rms if fingerprint.is_finite and rms < 3e38 else math.inf
    (bits,) = struct.unpack("<i", packed := struct.pack("<f", rms))
    if not 0 < (rms := struct.unpack("<f", packed)[0]) < math.inf:
        return dtype, size, bits, 0, 0
    units = [projection / rms / _PROJECTION_UNIT for projection in (first, second)]
    return dtype, size, bits, *(round(max(-_LARGEST_PROJECTION, min(one, _LARGEST_PROJECTION))) for one in units)  # type: ignore[return-value]


def _from_integers(dtype: str, size: int, bits: int, first: int, second: int) -> Fingerprint:
    (rms,) = struct.unpack("<f", struct.pack("<i", bits))
    unit = rms * _PROJECTION_UNIT if math.isfinite(rms) else 0.0
    return Fingerprint(dtype, size, rms, first * unit, second * unit)


def _numbered(values: Iterable[Value]) -> tuple[list[Value], list[int]]:
    """Return the distinct values, and the place of each value among them."""
    places: dict[Value, int] = {}
    column = [places.setdefault(value, len(places)) for value in values]
    return list(places), column


def _differences(column: Sequence[int]) -> list[int]:
    return list(map(sub, column, [0, *column]))


def _logarithm(value: float, steps: int) -> int:
    return round(math.log2(min(value, 1 / _SMALLEST) / _SMALLEST) * steps) if value > _SMALLEST else 0


def _power(logarithm: int, steps: int) -> float:
    return _SMALLEST * 2.0 ** (logarithm / steps) if logarithm else 0.0


def _planes(columns: Iterable[Sequence[int]]) -> Iterator[bytes]:
    for column in columns:
        # The sign goes to the lowest bit, so that a small number of either sign has zeros in its upper bytes.
        data = struct.pack(f"<{len(column)}I", *(2 * one if one >= 0 else -2 * one - 1 for one in column))
        yield from (data[plane::4] for plane in range(4))


def _columns(body: bytes, lengths: Sequence[int]) -> list[list[int]]:
    if min(lengths) < 0 or 4 * sum(lengths) != len(body):
        raise ValueError("its columns have the wrong length")
    columns, start = [], 0
    for length in lengths:
        data = bytearray(4 * length)
        for plane in range(4):
            data[plane::4] = body[start : (start := start + length)]
        columns.append([-(one + 1) // 2 if one & 1 else one // 2 for one in struct.unpack(f"<{length}I", data)])
    return columns
