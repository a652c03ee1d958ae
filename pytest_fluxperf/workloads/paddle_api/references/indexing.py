"""References for reading and writing by index, slice or mask."""

from typing import Any

import torch
from torch.nn import functional as F

from pytest_fluxperf.workloads.paddle_api.names import rows
from pytest_fluxperf.workloads.paddle_api.references.common import Table, as_list, scalar


def _subscript(item: Any) -> tuple[Any, ...]:
    def as_index(part: Any) -> Any:
        if isinstance(part, list | tuple) and any(map(torch.is_tensor, part)):
            part = torch.stack([torch.as_tensor(element) for element in part])
        return part.long() if torch.is_tensor(part) and part.dtype != torch.bool else part

    return tuple(map(as_index, item if isinstance(item, tuple) else (item,)))


def _without_negative_steps(x: Any, item: Any) -> tuple[list[int], tuple[Any, ...]]:
    """Return the axes to flip and the subscript for the flipped tensor, because Torch has no negative step."""

    def axis_count(part: Any) -> int:
        if part is None or part is ... or isinstance(part, bool):
            return 0
        mask = torch.as_tensor(part) if isinstance(part, list) else part
        return int(mask.ndim) if torch.is_tensor(mask) and mask.dtype == torch.bool else 1

    parts, flips, axis = list(_subscript(item)), [], 0
    for position, part in enumerate(parts):
        if isinstance(part, slice) and (part.step or 1) < 0:
            last = x.shape[axis] - 1
            start, stop, step = part.indices(last + 1)
            parts[position] = slice(last - start, last - stop, -step)
            flips.append(axis)
        axis += x.ndim - sum(map(axis_count, parts)) if part is ... else axis_count(part)
    return flips, tuple(parts)


def _getitem(x: Any, item: Any) -> Any:
    flips, parts = _without_negative_steps(x, item)
    return (x.flip(flips) if flips else x)[parts]


def _setitem(x: Any, item: Any, value: Any) -> Any:
    flips, parts = _without_negative_steps(x, item)
    result = x.flip(flips) if flips else x.clone()
    result[parts] = torch.as_tensor(value, dtype=x.dtype)
    return result.flip(flips) if flips else result


def _slices(x: Any, axes: Any, starts: Any, ends: Any, strides: Any = None) -> tuple[slice, ...]:
    parts = [slice(None)] * x.ndim
    steps = [1] * len(axes) if strides is None else as_list(strides)
    for axis, *bounds in zip(axes, as_list(starts), as_list(ends), steps, strict=True):
        parts[axis] = slice(*bounds)
    return tuple(parts)


def _crop(x: Any, shape: Any = None, offsets: Any = None) -> Any:
    for axis, (size, offset) in enumerate(zip(shape or x.shape, offsets or [0] * x.ndim, strict=True)):
        size = x.shape[axis] - offset if size == -1 else size
        # An empty axis stays empty, as it does under a slice in Torch.
        x = x.narrow(axis, offset, size) if x.shape[axis] else x
    return x


def _gather(x: Any, index: Any, axis: Any = None) -> Any:
    axis = scalar(axis) or 0
    picked = x.movedim(axis, 0)[index.long().flatten() if index.ndim == 2 and index.shape[1] == 1 else index.long()]
    if index.ndim > 1 and picked.ndim != x.ndim:
        raise ValueError("the index must have one dimension")
    return picked.movedim(0, axis) if index.ndim else picked


def _gather_nd(x: Any, index: Any) -> Any:
    return x[index.long().unbind(-1)] if index.shape[-1] else x.expand(*index.shape[:-1], *x.shape)


def _scatter(x: Any, index: Any, updates: Any, overwrite: bool = True) -> Any:
    updates = updates if index.ndim else updates[None]
    index = index.long().flatten()
    updates = updates[: len(index)]
    return x.index_copy(0, index, updates) if overwrite else x.index_fill(0, index, 0).index_add(0, index, updates)


def _scatter_nd_add(x: Any, index: Any, updates: Any) -> Any:
    if not index.shape[-1]:
        return x + updates.reshape(-1, *x.shape).sum(0)
    return x.index_put(index.long().unbind(-1), updates, accumulate=True)


def _broadcast_indices(arr: Any, indices: Any, axis: int) -> Any:
    return indices.expand([-1 if other == axis % arr.ndim else size for other, size in enumerate(arr.shape)])


def _take_along_axis(arr: Any, indices: Any, axis: int, broadcast: bool = True) -> Any:
    if indices.is_floating_point():
        raise TypeError("the indices must be integers")
    return arr.take_along_dim(indices.long(), axis) if broadcast else arr.gather(axis, indices.long())


def _put_along_axis(
    arr: Any,
    indices: Any,
    values: Any,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Any:
    values, indices = torch.as_tensor(values, dtype=arr.dtype), indices.long()
    indices = _broadcast_indices(arr, indices, axis) if broadcast else indices
    if broadcast or values.numel() == 1:
        values = values.expand(indices.shape)
    values = values[tuple(map(slice, indices.shape))]
    if reduce == "assign":
        return arr.scatter(axis, indices, values)
    reduce = {"add": "sum", "mul": "prod", "multiply": "prod"}.get(reduce, reduce)
    return arr.scatter_reduce(axis, indices, values, reduce, include_self=include_self)


def _take(x: Any, index: Any, mode: str = "raise") -> Any:
    index = index % x.numel() if mode == "wrap" else index.clamp(0, x.numel() - 1) if mode == "clip" else index
    return x.flatten()[index.long()]


def _where(condition: Any, x: Any = None, y: Any = None) -> Any:
    return condition.nonzero(as_tuple=True) if x is None and y is None else torch.where(condition.bool(), x, y)


def _embedding(
    x: Any,
    weight: Any,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    sparse: bool = False,
    scale_grad_by_freq: bool = False,
) -> Any:
    """Look up embeddings. In Paddle the row of `padding_idx` reads as zeros, while Torch only stops its gradient."""
    settings = padding_idx, max_norm, norm_type, scale_grad_by_freq
    found = weight[x.long()] if weight.is_complex() else F.embedding(x.long(), weight.clone(), *settings)
    return found if padding_idx is None else found * (x != padding_idx % len(weight)).unsqueeze(-1)


def _fill_diagonal(x: Any, value: float, offset: int = 0, wrap: bool = False) -> Any:
    mask = torch.zeros_like(x, dtype=torch.bool)
    (mask.diagonal(offset).fill_(True) if offset else mask.fill_diagonal_(True, wrap))
    return x.masked_fill(mask, value)


def _shard_index(input: Any, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1) -> Any:
    if input.shape[-1:] != (1,):
        raise ValueError("the last axis must have the size 1")
    size = -(-index_num // nshards)
    return torch.where(input // size == shard_id, input % size, ignore_value)


def _gather_tree(ids: Any, parents: Any) -> Any:
    result, beams = ids.clone(), torch.arange(ids.shape[2]).expand(ids.shape[1:])
    for step in reversed(range(len(ids))):
        result[step], beams = ids[step].gather(1, beams), parents[step].long().gather(1, beams)
    return result


def _repeat_interleave(x: Any, repeats: Any, axis: int | None = None, output_size: int | None = None) -> Any:
    return x.repeat_interleave(repeats, axis)


_TABLE: Table = {
    "Tensor.__getitem__": _getitem,
    "Tensor.__setitem__": _setitem,
    "slice": lambda input, axes, starts, ends: input[_slices(input, axes, starts, ends)],
    "strided_slice": lambda x, axes, starts, ends, strides: _getitem(x, _slices(x, axes, starts, ends, strides)),
    "slice_scatter": lambda x, value, axes, starts, ends, strides: _setitem(
        x, _slices(x, axes, starts, ends, strides), value
    ),
    "select_scatter": lambda x, values, axis, index: x.select_scatter(values.to(x.dtype), axis, index),
    "diagonal_scatter": lambda x, y, offset=0, axis1=0, axis2=1: x.diagonal_scatter(y, offset, axis1, axis2),
    "Tensor.fill_diagonal_tensor": lambda x, y, offset=0, dim1=0, dim2=1: x.diagonal_scatter(y, offset, dim1, dim2),
    "Tensor.fill_diagonal_": _fill_diagonal,
    "crop": _crop,
    "gather": _gather,
    "gather_nd": _gather_nd,
    "index_select": lambda x, index, axis=0: x.index_select(axis, index.flatten()),
    "index_sample": lambda x, index: x.gather(1, index.long()),
    "index_add": lambda x, index, axis, value, alpha=1: x.index_add(axis, index, value, alpha=alpha),
    "index_fill": lambda x, index, axis, value: x.index_fill(axis, index.long(), torch.as_tensor(value, dtype=x.dtype)),
    "index_put": lambda x, indices, value, accumulate=False: x.index_put(_subscript(tuple(indices)), value, accumulate),
    "scatter": _scatter,
    "scatter_nd_add": _scatter_nd_add,
    "scatter_nd": lambda index, updates, shape: _scatter_nd_add(updates.new_zeros(shape), index, updates),
    "take": _take,
    "take_along_axis": _take_along_axis,
    "put_along_axis": _put_along_axis,
    "multiplex": lambda inputs, index: torch.stack(inputs)[index.long().flatten(), torch.arange(len(index))],
    "masked_select": lambda x, mask: x.masked_select(mask),
    "masked_fill": lambda x, mask, value: torch.where(mask.bool(), torch.as_tensor(value, dtype=x.dtype), x),
    "masked_scatter": lambda x, mask, value: x.masked_scatter(mask, value),
    "where": _where,
    "nonzero": lambda x, as_tuple=False: x.nonzero(as_tuple=as_tuple),
    "repeat_interleave": _repeat_interleave,
    "shard_index": _shard_index,
    "F.embedding": _embedding,
    "F.gather_tree": _gather_tree,
}
ROWS = rows("", _TABLE)
