"""References for pooling. They do their own padding, since Paddle can pad the two ends of an axis differently."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch.nn import functional as F

from pytest_fluxperf.workloads.paddle_api.names import rows
from pytest_fluxperf.workloads.paddle_api.references.common import (
    NoReference,
    Table,
    channels_first,
    padded,
    paddings,
    repeated,
)


def _overhang(size: int, padding: tuple[int, int], kernel: int, stride: int) -> int:
    """Return how far the window that `ceil_mode` adds reaches past the padding.

    As in Torch, there is no window that starts after the input. It would have nothing to pool.
    """
    span = size + sum(padding) - kernel
    overhang = -span % stride
    return overhang if span + overhang < size + padding[0] else overhang - stride


class _Windows:
    def __init__(self, x: Any, kernel: Any, stride: Any, padding: Any, ceil_mode: bool, data_format: str) -> None:
        rank = x.ndim - 2
        self.kernel, self.stride = repeated(kernel, rank), repeated(kernel if stride is None else stride, rank)
        self.pairs = paddings(padding, x.shape[2:], self.kernel, self.stride, data_format)
        spans = zip(x.shape[2:], self.pairs, self.kernel, self.stride, strict=True)
        self.overhang = [(0, _overhang(*span) if ceil_mode else 0) for span in spans]

    def of(self, x: Any, padding: float, overhang: float) -> Any:
        """Return the elements of each window in a new last axis."""
        is_empty = 0 in x.shape[2:]
        x = padded(padded(x, self.pairs, padding), self.overhang, overhang)
        if is_empty and x.numel():
            raise ValueError("the windows hold nothing but padding")
        for axis, (size, step) in enumerate(zip(self.kernel, self.stride, strict=True), 2):
            x = x.unfold(axis, size, step)
        return x.flatten(-len(self.kernel))


def _avg_pool(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NC",
) -> Any:
    def apply(x: Any) -> Any:
        windows = _Windows(x, kernel_size, stride, padding, ceil_mode, data_format)
        counts = windows.of(x.new_ones(1, 1, *x.shape[2:]), not exclusive, 0).sum(-1)
        return windows.of(x, 0, 0).sum(-1) / (divisor_override or counts)

    return channels_first(x, data_format, apply)


def max_pool(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NC",
) -> Any:
    def apply(x: Any) -> Any:
        windows = _Windows(x, kernel_size, stride, padding, ceil_mode, data_format)
        values, chosen = windows.of(x, -math.inf, -math.inf).max(-1)
        if not return_mask:
            return values
        places = windows.of(torch.arange(x.shape[2:].numel()).reshape(1, 1, *x.shape[2:]), -1, -1)
        return values, places.take_along_dim(chosen[..., None], -1)[..., 0].int()

    return channels_first(x, data_format, apply)


def _lp_pool(
    x: Any,
    norm_type: float,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    data_format: str = "NC",
) -> Any:
    if float(norm_type) == -math.inf:
        raise NoReference("neither Torch nor Paddle's docs define a norm_type of -inf")
    if float(norm_type) == math.inf:
        return max_pool(x, kernel_size, stride, padding, False, ceil_mode, data_format)
    return _avg_pool(x**norm_type, kernel_size, stride, padding, ceil_mode, True, 1, data_format) ** (1 / norm_type)


def _sizes(x: Any, output_size: Any) -> list[int]:
    wanted = repeated(output_size, x.ndim - 2)
    return [have if size is None else size for size, have in zip(wanted, x.shape[2:], strict=True)]


def _adaptive_average(rank: int) -> Callable[..., Any]:
    pool = getattr(F, f"adaptive_avg_pool{rank}d")
    return lambda x, output_size, data_format="NC": channels_first(
        x, data_format, lambda x: pool(x, _sizes(x, output_size))
    )


def _adaptive_maximum(x: Any, output_size: Any, return_mask: bool = False) -> Any:
    values, places = getattr(F, f"adaptive_max_pool{x.ndim - 2}d")(x, _sizes(x, output_size), True)
    return (values, places.int()) if return_mask else values


def _fractional_windows(size: int, count: int, kernel: int, u: float) -> list[tuple[int, int]]:
    """Return the start and the end of each window on an axis.

    Paddle documents a formula for windows without a kernel size. Those with one are placed as in Torch.
    """
    if not kernel:
        return list(pairwise(min(math.ceil(size / count * (index + u) - 1), size) for index in range(count + 1)))
    alpha = (size - kernel) / max(count - 1, 1)
    starts = [int((index + u) * alpha) - int(u * alpha) for index in range(count - 1)]
    return [(start, start + kernel) for start in (*starts, size - kernel)]


def _fractional(
    x: Any, output_size: Any, kernel_size: Any = None, random_u: float | None = None, return_mask: bool = False
) -> Any:
    """Compute fractional max pooling, one axis after the other."""
    if not random_u:
        raise NoReference("without random_u the windows are drawn at random")
    values, places = x, torch.arange(x.shape[2:].numel()).reshape(x.shape[2:]).expand(x.shape)
    kernels = repeated(kernel_size or 0, x.ndim - 2)
    for axis, (count, kernel) in enumerate(zip(_sizes(x, output_size), kernels, strict=True), 2):
        spans = _fractional_windows(x.shape[axis], count, kernel, random_u)
        best = [start + values.narrow(axis, start, end - start).argmax(axis, True) for start, end in spans]
        chosen = torch.cat(best, axis)
        values, places = values.gather(axis, chosen), places.gather(axis, chosen)
    return (values, places.int()) if return_mask else values


def unpooled_sizes(shape: Any, kernel_size: Any, stride: Any, padding: Any, output_size: Any) -> list[int]:
    """Return the spatial sizes of the result of max unpooling."""
    rank = len(shape) - 2
    if output_size is not None:
        return list(output_size[-rank:])
    steps = (repeated(value, rank) for value in (kernel_size, stride or kernel_size, padding))
    return [(n - 1) * s - 2 * p + k for n, k, s, p in zip(shape[2:], *steps, strict=True)]


def _unpool(
    x: Any,
    indices: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    data_format: str = "NC",
    output_size: Any = None,
) -> Any:
    if x.shape != indices.shape:
        raise ValueError("the values and the indices differ in shape")
    sizes = unpooled_sizes(x.shape, kernel_size, stride, padding, output_size)
    flat = x.new_zeros(*x.shape[:2], math.prod(sizes)).scatter(2, indices.long().flatten(2), x.flatten(2))
    return flat.unflatten(2, sizes)


_TABLE: Table = {
    "avg_pool1d": lambda x, kernel_size, stride=None, padding=0, exclusive=True, ceil_mode=False: _avg_pool(
        x, kernel_size, stride, padding, ceil_mode, exclusive
    ),
    "avg_pool2d avg_pool3d": _avg_pool,
    "max_pool1d max_pool2d max_pool3d": max_pool,
    "lp_pool1d lp_pool2d": _lp_pool,
    **{f"adaptive_avg_pool{rank}d": _adaptive_average(rank) for rank in (1, 2, 3)},
    "adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d": _adaptive_maximum,
    "fractional_max_pool2d fractional_max_pool3d": _fractional,
    "max_unpool1d max_unpool2d max_unpool3d": _unpool,
}
ROWS = rows("F.", _TABLE)
