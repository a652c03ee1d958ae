"""References for APIs that create a tensor, or that return a property of one, such as its shape."""

import math
from typing import Any

import torch

from pytest_fluxperf.workloads.paddle_api.names import rows
from pytest_fluxperf.workloads.paddle_api.references.common import Table, as_list, cast, scalar


def _number(value: Any) -> Any:
    return value.item() if torch.is_tensor(value) else float(value) if isinstance(value, str) else value


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    value = _number(fill_value)
    natural = {bool: torch.bool, complex: torch.complex64}.get(type(value), torch.float32)
    wide = {complex: torch.complex128, float: torch.float64}.get(type(value))
    return torch.tensor(value, dtype=wide).to(dtype or natural).expand(as_list(shape)).clone()


def _arange(start: Any = 0, end: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    bounds = [_number(scalar(value)) for value in ((0, start, step) if end is None else (start, end, step))]
    integral = all(isinstance(bound, int) for bound in bounds)
    count = max(math.ceil((bounds[1] - bounds[0]) / bounds[2]), 0)
    values = bounds[0] + bounds[2] * torch.arange(count, dtype=torch.int64 if integral else torch.float64)
    return values.to(dtype or (torch.int64 if integral else torch.float32))


def _linspace(start: Any, stop: Any, num: Any, dtype: Any = None) -> Any:
    dtype = dtype or torch.float32
    ends = [torch.tensor(_number(scalar(end)), dtype=torch.float64).to(dtype).item() for end in (start, stop)]
    return torch.linspace(*ends, int(scalar(num)), dtype=torch.float64).to(dtype)


def _logspace(start: Any, stop: Any, num: Any, base: Any = 10.0, dtype: Any = None) -> Any:
    ends = [_number(scalar(end)) for end in (start, stop)]
    return torch.logspace(*ends, int(scalar(num)), _number(scalar(base)), dtype=torch.float64).to(
        dtype or torch.float32
    )


def _assign(x: Any, output: Any = None) -> Any:
    if torch.is_tensor(x):
        return x.clone()
    if isinstance(x, list) and x and torch.is_tensor(x[0]):
        return torch.stack(x)
    return torch.tensor(x, dtype=torch.float64 if isinstance(x, float) else None)


def _diag(x: Any, offset: int = 0, padding_value: float = 0) -> Any:
    if x.ndim != 1:
        return x.diag(offset)
    return x.diag(offset).masked_fill(~torch.ones_like(x, dtype=torch.bool).diag(offset), padding_value)


def _sequence_mask(x: Any, maxlen: Any = None, dtype: Any = torch.int64) -> Any:
    longest = scalar(maxlen) if maxlen not in (None, -1) else int(x.max()) if x.numel() else 0
    return (torch.arange(longest) < x.unsqueeze(-1)).to(dtype)


def _vander(x: Any, n: int | None = None, increasing: bool = False) -> Any:
    (count,) = x.shape
    powers = [x**power for power in range(count if n is None else n)]
    return torch.stack(powers if increasing else powers[::-1], 1) if powers else x.new_empty(count, n or 0)


def _item(x: Any, *args: int) -> Any:
    return (x.flatten()[args[0]] if len(args) == 1 else x[args]).item()


_TABLE: Table = {
    "zeros empty": lambda shape, dtype=None: torch.zeros(as_list(shape), dtype=dtype),
    "ones": lambda shape, dtype=None: torch.ones(as_list(shape), dtype=dtype),
    "full": _full,
    "zeros_like empty_like": lambda x, dtype=None: torch.zeros_like(x, dtype=dtype),
    "ones_like": lambda x, dtype=None: torch.ones_like(x, dtype=dtype),
    "full_like": lambda x, fill_value, dtype=None: _full(x.shape, fill_value, dtype or x.dtype),
    "Tensor.zero_": lambda x: x.clone().zero_(),
    "Tensor.fill_": lambda x, value: x.clone().fill_(value),
    "arange": _arange,
    "linspace": _linspace,
    "logspace": _logspace,
    "eye": lambda num_rows, num_columns=None, dtype=None: torch.eye(
        scalar(num_rows), scalar(num_rows if num_columns is None else num_columns), dtype=dtype
    ),
    "tril_indices": lambda row, col, offset=0, dtype=torch.int64: torch.tril_indices(
        row, row if col is None else col, offset, dtype=dtype
    ),
    "triu_indices": lambda row, col=None, offset=0, dtype=torch.int64: torch.triu_indices(
        row, row if col is None else col, offset, dtype=dtype
    ),
    "assign": _assign,
    "clone Tensor.contiguous": lambda x: x.clone(),
    "Tensor.detach": lambda x: x.detach(),
    "diag": _diag,
    "diagflat": lambda x, offset=0: x.diagflat(offset),
    "diag_embed": lambda input, offset=0, dim1=-2, dim2=-1: input.diag_embed(offset, dim1, dim2),
    "meshgrid": lambda *args, indexing="ij": torch.meshgrid(*args, indexing=indexing),
    "cartesian_prod": lambda x: torch.cartesian_prod(*x),
    "combinations": lambda x, r=2, with_replacement=False: torch.combinations(x, r, with_replacement),
    "vander": _vander,
    "F.one_hot": lambda x, num_classes=-1: cast(
        torch.nn.functional.one_hot(x.long(), scalar(num_classes)), torch.float32
    ),
    "F.sequence_mask": _sequence_mask,
    "shape": lambda input: torch.tensor(input.shape, dtype=torch.int64),
    "rank": lambda input: torch.tensor(input.ndim, dtype=torch.int32),
    "numel": lambda x: torch.tensor(x.numel()),
    "is_empty": lambda x: torch.tensor(x.numel() == 0),
    "is_complex": lambda x: x.is_complex(),
    "is_floating_point": lambda x: x.is_floating_point(),
    "is_integer": lambda x: not (x.is_floating_point() or x.is_complex() or x.dtype == torch.bool),
    "broadcast_shape": lambda x_shape, y_shape: list(torch.broadcast_shapes(x_shape, y_shape)),
    "tolist": lambda x: x.tolist(),
    "Tensor.item": _item,
    "Tensor.dim Tensor.ndimension": lambda x: x.ndim,
    "Tensor.element_size": lambda x: x.element_size(),
    "Tensor.__len__": lambda x: len(x),
    "Tensor.__nonzero__ Tensor.__bool__": lambda x: bool(x),
    "Tensor.__int__": lambda x: int(x),
    "Tensor.__float__": lambda x: float(x),
}
ROWS = rows("", _TABLE)
