"""Dense references for sparse APIs. A line gives dense shapes, and Paddle gets the operands in `SPARSE` as sparse."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as F

from pytest_fluxperf.workloads.paddle_api.names import rows
from pytest_fluxperf.workloads.paddle_api.references.common import (
    NoReference,
    Table,
    as_list,
    axes_of,
    cast,
    plus,
    repeated,
)
from pytest_fluxperf.workloads.paddle_api.references.convolution import convolution
from pytest_fluxperf.workloads.paddle_api.references.indexing import ROWS as _INDEXING
from pytest_fluxperf.workloads.paddle_api.references.linalg import low_rank
from pytest_fluxperf.workloads.paddle_api.references.pooling import max_pool

_UNARY = "abs asin asinh atan atanh deg2rad expm1 isnan log1p neg rad2deg sin sinh sqrt square tan tanh"


def _apply_to_stored(x: Any, function: Callable[[Any], Any]) -> Any:
    """Apply a function only to the elements that a sparse tensor stores, which are those that are not 0."""
    values = function(x[x != 0])
    return values.new_zeros(x.shape).masked_scatter(x != 0, values)


def _unary(function: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda x: _apply_to_stored(x, function)


def _binary(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def apply(x: Any, y: Any) -> Any:
        if x.shape != y.shape:
            raise ValueError("sparse tensors are not broadcast")
        return function(x, y)

    return apply


def _sites(x: Any) -> Any:
    """Return 1 at each position where some channel is not 0, and 0 elsewhere."""
    return (x != 0).any(-1, keepdim=True).to(x.dtype)


def _convolution(rank: int, submanifold: bool) -> Callable[..., Any]:
    def convolve(
        x: Any,
        weight: Any,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        data_format: str = "",
        key: str | None = None,
    ) -> Any:
        kernel, dense = weight.permute(-1, -2, *range(rank)), convolution(rank)
        if submanifold:
            # The results are at the sites of the input, so the kernel is centred on each, whatever the padding.
            if set(as_list(stride)) != {1}:
                raise NoReference("a submanifold convolution is not defined for a stride other than 1")
            padding = [size // 2 * gap for size, gap in zip(kernel.shape[2:], repeated(dilation, rank), strict=True)]
        settings = stride, padding, dilation, groups, "N.C"
        reached = _sites(x) if submanifold else dense(_sites(x), torch.ones_like(kernel[:1, :1]), None, *settings)
        return plus(dense(x, kernel, None, *settings), bias) * (reached != 0)

    return convolve


def _max_pool(
    x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: bool = False, data_format: str = ""
) -> Any:
    pooled = max_pool(x.masked_fill(_sites(x) == 0, -math.inf), kernel_size, stride, padding, False, ceil_mode, "N.C")
    return pooled.masked_fill(pooled.isneginf(), 0)


def _softmax(x: Any, axis: int = -1) -> Any:
    return x.masked_fill(x == 0, torch.finfo(x.dtype).min).softmax(axis) * (x != 0)


_TABLE: Table = {
    **{name: _unary(getattr(torch, name)) for name in _UNARY.split()},
    "pow": lambda x, factor: _apply_to_stored(x, lambda values: values**factor),
    "cast": lambda x, index_dtype=None, value_dtype=None: cast(x, value_dtype),
    "coalesce": lambda x: x.clone(),
    **{name: _binary(getattr(torch, name)) for name in ("add", "subtract", "multiply", "divide")},
    "matmul": lambda x, y: x @ y,
    "mv": lambda x, vec: x @ vec,
    "addmm": lambda input, x, y, beta=1.0, alpha=1.0: beta * input + alpha * (x @ y),
    "masked_matmul": lambda x, y, mask: (x @ y) * (mask != 0),
    "mask_as": lambda x, mask: x * (mask != 0),
    "reshape": lambda x, shape: x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)]),
    "transpose": lambda x, perm: x.permute(perm),
    "slice": lambda x, axes, starts, ends: _INDEXING["slice"](x, axes, starts, ends),
    "sum": lambda x, axis=None, dtype=None, keepdim=False: torch.atleast_1d(
        x.sum(axes_of(x, axis), keepdim, dtype=dtype)
    ),
    "pca_lowrank": lambda x, q=None, center=True, niter=2: low_rank(x, q, center),
    "F.relu": _unary(F.relu),
    "F.relu6": _unary(F.relu6),
    "F.leaky_relu": lambda x, negative_slope=0.01: F.leaky_relu(x, negative_slope),
    "F.softmax": _softmax,
    "F.max_pool3d": _max_pool,
    **{f"F.conv{rank}d": _convolution(rank, False) for rank in (2, 3)},
    **{f"F.subm_conv{rank}d F.subm_conv{rank}d_igemm": _convolution(rank, True) for rank in (2, 3)},
}
ROWS = rows("sparse.", _TABLE) | {"Tensor.coalesce": lambda x: x.clone()}

SPARSE: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(ROWS, ("x",)),
    **rows("sparse.", {"add subtract multiply divide": ("x", "y"), "masked_matmul mask_as": ("mask",)}),
}
WITH_DENSE_CHANNELS = frozenset(name for name in ROWS if "conv" in name or "pool" in name)
