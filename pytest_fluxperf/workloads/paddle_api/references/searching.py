"""References for sorting, and for finding positions and distinct values."""

from collections.abc import Callable
from typing import Any

import torch

from pytest_fluxperf.workloads.paddle_api.names import rows
from pytest_fluxperf.workloads.paddle_api.references.common import Table, scalar


def _position(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axis=None, keepdim=False, dtype=torch.int64: function(x, scalar(axis), bool(keepdim)).to(dtype)


def _unique(
    x: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: Any = torch.int64,
    sorted: bool = True,
) -> Any:
    values, inverse, counts = torch.unique(x.detach(), True, True, True, axis)
    places = torch.arange(inverse.numel())
    first = torch.zeros_like(counts).scatter_reduce(0, inverse.flatten(), places, "amin", include_self=False)
    extras = zip((first, torch.atleast_1d(inverse), counts), (return_index, return_inverse, return_counts), strict=True)
    return values, *(extra.to(dtype) for extra, wanted in extras if wanted)


def _unique_consecutive(
    x: Any, return_inverse: bool = False, return_counts: bool = False, axis: Any = None, dtype: Any = torch.int64
) -> Any:
    values, inverse, counts = torch.unique_consecutive(x.detach(), True, True, None if axis == [] else scalar(axis))
    extras = zip((inverse.flatten(), counts), (return_inverse, return_counts), strict=True)
    return values, *(extra.to(dtype) for extra, wanted in extras if wanted)


def _mode(x: Any, axis: int = -1, keepdim: bool = False) -> Any:
    """Return the most frequent value and the index of its last occurrence. Torch does not say which index it gives."""
    found = x == x.mode(axis, keepdim=True).values
    index = (found * torch.ones_like(found).cumsum(axis)).argmax(axis, keepdim=True)
    pair = x.gather(axis, index), index
    return pair if keepdim else tuple(item.squeeze(axis) for item in pair)


def _topk(x: Any, k: Any, axis: int | None = None, largest: bool = True, sorted: bool = True) -> Any:
    return tuple(x.topk(int(k), -1 if axis is None else axis, largest))


def _searchsorted(
    sorted_sequence: Any,
    values: Any,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Any = None,
) -> Any:
    return torch.searchsorted(sorted_sequence, values, out_int32=out_int32, right=right, side=side, sorter=sorter)


_TABLE: Table = {
    "argmax": _position(torch.argmax),
    "argmin": _position(torch.argmin),
    "sort": lambda x, axis=-1, descending=False, stable=False: x.sort(dim=axis, descending=descending, stable=True)[0],
    "argsort": lambda x, axis=-1, descending=False, stable=False: x.argsort(
        dim=axis, descending=descending, stable=True
    ),
    "topk": _topk,
    "kthvalue": lambda x, k, axis=None, keepdim=False: tuple(x.kthvalue(k, -1 if axis is None else axis, keepdim)),
    "mode": _mode,
    "unique": _unique,
    "unique_consecutive": _unique_consecutive,
    "searchsorted": _searchsorted,
    "bucketize": lambda x, sorted_sequence, out_int32=False, right=False: torch.bucketize(
        x, sorted_sequence, out_int32=out_int32, right=right
    ),
    "isin": lambda x, test_x, assume_unique=False, invert=False: torch.isin(x.detach(), test_x.detach(), invert=invert),
}
ROWS = rows("", _TABLE)
