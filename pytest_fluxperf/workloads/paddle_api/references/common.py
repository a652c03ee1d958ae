"""Helpers for the conventions of Paddle's arguments, which many references share."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

Table = dict[str, Callable[..., Any]]
Arguments = Mapping[str, Any]


class NoReference(Exception):
    """The error for an API, or for arguments, that no reference covers."""


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def repeated(value: Any, count: int) -> list[Any]:
    """Return the value as a list, in which a single item is repeated `count` times."""
    items = as_list(value)
    return items * count if len(items) == 1 else items


def scalar(value: Any) -> Any:
    """Return the number itself if it was given as a list of one element, which Paddle also accepts."""
    return value[0] if isinstance(value, list | tuple) and len(value) == 1 else value


def axes_of(x: Any, axis: Any) -> list[int]:
    """Return the axes as a list. None and the empty list both mean every axis."""
    return list(range(x.ndim)) if axis is None or as_list(axis) == [] else as_list(axis)


def tensor_like(value: Any, x: Any) -> Any:
    """Return the value as a tensor. A number gets the dtype that an operation with `x` would give."""
    return value if torch.is_tensor(value) else torch.tensor(value, dtype=torch.result_type(x, value))


def cast(x: Any, dtype: Any) -> Any:
    return x if dtype is None else x.to(dtype)


def promoted(x: Any, y: Any) -> tuple[Any, Any]:
    """Return both tensors in the dtype that an operation on the two would give."""
    dtype = torch.promote_types(x.dtype, y.dtype)
    return x.to(dtype), y.to(dtype)


def as_float(x: Any) -> Any:
    return x if x.is_floating_point() or x.is_complex() else x.float()


def product(x: Any, y: Any) -> Any:
    """Return `x @ y`, computing 16-bit inputs in float32 on the CPU.

    Torch's 16-bit kernels also add up in float32, but on most CPUs they are slow because they do not use BLAS.
    """
    if x.is_cpu and x.dtype == y.dtype and x.dtype in (torch.float16, torch.bfloat16):
        return (x.float() @ y.float()).to(x.dtype)
    return x @ y


def plus(x: Any, bias: Any) -> Any:
    """Add a bias, unless it is None."""
    return x if bias is None else x + bias


def times(x: Any, weight: Any) -> Any:
    """Multiply by a weight, unless it is None."""
    return x if weight is None else x * weight


def reduce_loss(loss: Any, reduction: str | None) -> Any:
    return {"mean": loss.mean, "sum": loss.sum, "none": lambda: loss, None: lambda: loss}[reduction]()


def channels_first(x: Any, data_format: str | None, function: Callable[[Any], Any]) -> Any:
    """Apply a function that needs the channels in the second axis, to a tensor in any `data_format`."""
    if not data_format or data_format.upper().startswith("NC"):
        return function(x)
    result = function(x.movedim(-1, 1))
    return tuple(item.movedim(1, -1) for item in result) if isinstance(result, tuple) else result.movedim(1, -1)


def reduce_axes(x: Any, axis: Any, keepdim: bool, function: Callable[[Any], Any]) -> Any:
    """Reduce over several axes with a function that reduces only the last axis. It may add axes at the front."""
    if x.ndim == 0:
        return function(x.reshape(1))
    axes = axes_of(x, axis)
    result = function(x.movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes)))
    if not keepdim:
        return result
    front = result.shape[: result.ndim - (x.ndim - len(axes))]
    gone = {axis % x.ndim for axis in axes}
    return result.reshape((*front, *(1 if axis in gone else size for axis, size in enumerate(x.shape))))


def paddings(padding: Any, sizes: Any, kernel: Any, stride: Any, data_format: str = "NC") -> list[tuple[int, int]]:
    """Return the padding before and after each spatial axis, from any of the five ways to write it."""
    count = len(sizes)
    if isinstance(padding, str):
        if padding.upper() not in ("SAME", "VALID"):
            raise ValueError(f"unknown padding {padding}")
        totals = [max((-(-n // s) - 1) * s + k - n, 0) for n, k, s in zip(sizes, kernel, stride, strict=True)]
        return [(total // 2, total - total // 2) if padding.upper() == "SAME" else (0, 0) for total in totals]
    items = repeated(padding, count)
    if isinstance(items[0], list | tuple):
        spatial = items if len(items) == count else items[2:] if data_format.startswith("NC") else items[1:-1]
        return [(before, after) for before, after in spatial]
    if len(items) == 2 * count:
        return list(zip(items[::2], items[1::2], strict=True))
    return [(item, item) for item in items]


def padded(x: Any, pairs: list[tuple[int, int]], value: float = 0) -> Any:
    """Pad the last axes of a tensor, each by its `(before, after)` pair."""
    return torch.nn.functional.pad(x, [side for pair in reversed(pairs) for side in pair], value=value)
