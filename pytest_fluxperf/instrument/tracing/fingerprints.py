"""Reduces tensors to three numbers each, from which the distance between two tensors can be estimated.

A fingerprint is `[dtype, size, rms, first, second]`. The last two project the whole tensor onto fixed random
directions, and are about as large as its root mean square. Stored traces depend on those directions, so they may
never change.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from operator import mul, sub
from typing import Any, NamedTuple

from .access import Access

# A tensor is folded into rows of this length. It is a prime, so the rows do not line up with those of the tensor.
_COLUMNS = 61
# This many rows are converted to float32 at once, which takes 16 MB.
_ROWS = 1 << 16
# Three numbers would give away a tensor that has no more values than that.
_FEWEST_PROJECTED = 4
_ROUNDING = {"bfloat16": 2.0**-8, "float16": 2.0**-11}


def _factors(seed: bytes, count: int) -> list[float]:
    """Return numbers of either sign and a size near 1. A hash gives the same in every Python, and uses no generator."""
    return [(byte + 128) / 192 if byte < 128 else -byte / 192 for byte in hashlib.shake_128(seed).digest(count)]


_DIRECTIONS = _factors(b"first", _COLUMNS), _factors(b"second", _COLUMNS)


class Sketch(NamedTuple):
    """The sum of a tensor's rows, each with a random factor. The sketch of a difference is that of the sketches."""

    dtype: str
    size: int
    squares: float
    columns: Sequence[float]

    def fingerprint(self, scale: float = 1.0) -> list[Any]:
        divisor = math.sqrt(self.size) * scale
        projections = [sum(map(mul, self.columns, direction)) / divisor for direction in _DIRECTIONS]
        if self.size < _FEWEST_PROJECTED:
            projections = [0.0, 0.0]
        return [self.dtype, self.size, math.sqrt(self.squares) / divisor, *projections]

    def since(self, earlier: Sketch) -> Sketch:
        moves = list(map(sub, self.columns, earlier.columns))
        return Sketch(self.dtype, self.size, sum(map(mul, moves, moves)), moves)

    def rounding_in(self, update: Sketch) -> float:
        """Return the share of an update that may be due to the rounding of these weights."""
        return _ROUNDING.get(self.dtype, 2.0**-23) * math.sqrt(self.squares / update.squares) if update.squares else 0.0


def joined(sketches: Sequence[Sketch]) -> Sketch:
    """Return one sketch that stands for several tensors."""
    columns = [sum(column) for column in zip(*(one.columns for one in sketches))]  # noqa: B905 - Python 3.8
    return Sketch(sketches[0].dtype, sum(one.size for one in sketches), sum(one.squares for one in sketches), columns)


class Sketcher:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._row_factors: dict[str, Any] = {}
        """A column of random factors, on each device."""

    def sketch(self, tensor: Any) -> Sketch | None:
        """Return the tensor's sketch, or None if it has no values. This waits for the device."""
        with self._access.reading():
            values = self._access.values(tensor)
            if values is None:
                return None
            flat, size = values.reshape([-1]), math.prod(values.shape)
            whole = size - size % _COLUMNS
            columns = self._access.as_float(flat[whole:]).tolist() if whole < size else []
            squares = sum(map(mul, columns, columns))
            columns += [0.0] * (_COLUMNS - len(columns))
            starts = range(0, whole, _ROWS * _COLUMNS)
            for start, factor in zip(starts, _factors(b"pieces", len(starts))):  # noqa: B905 - Python 3.8
                rows = self._access.as_float(flat[start : min(start + _ROWS * _COLUMNS, whole)]).reshape([-1, _COLUMNS])
                squares += float((rows * rows).sum())
                folded = (rows * self._factors_for(rows)).sum(0).tolist()
                columns = [column + factor * folded[index] for index, column in enumerate(columns)]
        return Sketch(str(values.dtype).rpartition(".")[2], size, squares, columns)

    def _factors_for(self, rows: Any) -> Any:
        device = str(getattr(rows, "place", None) or rows.device)
        if device not in self._row_factors:
            self._row_factors[device] = self._access.constant(_factors(b"rows", _ROWS), rows).reshape([-1, 1])
        return self._row_factors[device][: rows.shape[0]]
