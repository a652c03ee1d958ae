"""References for views, joins and splits, which move elements and do not change them."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as F

from pytest_fluxperf.workloads.paddle_api.names import rows
from pytest_fluxperf.workloads.paddle_api.references.common import (
    Table,
    as_list,
    axes_of,
    channels_first,
    padded,
    scalar,
)


def _reshape(x: Any, shape: Any) -> Any:
    """Reshape a tensor. A size of 0 copies the input's size on that axis, unless the input is empty."""
    copies = x.numel() > 0
    return x.reshape([x.shape[axis] if size == 0 and copies else size for axis, size in enumerate(as_list(shape))])


def _squeeze(x: Any, axis: Any = None) -> Any:
    return x.squeeze(list({axis + x.ndim if axis < 0 else axis for axis in axes_of(x, axis)}))


def _unsqueeze(x: Any, axis: Any) -> Any:
    for item in as_list(axis):
        x = x.unsqueeze(item)
    return x


def _split(x: Any, num_or_sections: Any, axis: Any = 0) -> Any:
    size = x.shape[scalar(axis)]
    if isinstance(num_or_sections, int):
        return x.split([size // num_or_sections] * num_or_sections, scalar(axis))
    rest = size - sum(section for section in num_or_sections if section != -1)
    return x.split([rest if section == -1 else section for section in num_or_sections], scalar(axis))


def _at_least(function: Callable[[Any], Any]) -> Callable[..., Any]:
    def apply(*inputs: Any) -> Any:
        items = inputs[0] if len(inputs) == 1 and isinstance(inputs[0], list | tuple) else inputs
        return [function(torch.as_tensor(item)) for item in items]

    return apply


def _roll(x: Any, shifts: Any, axis: Any = None) -> Any:
    return x.roll(as_list(shifts)) if axis is None else x.roll(as_list(shifts), as_list(axis))


def _as_strided(x: Any, shape: Any, stride: Any, offset: int = 0) -> Any:
    """Return a strided view. Paddle gives the offset in bytes."""
    return x.as_strided(shape, stride, offset // x.element_size())


def _set(x: Any, source: Any = None, shape: Any = None, stride: Any = None, offset: int = 0) -> Any:
    if source is None:
        return x.new_empty(0)
    if shape is None:
        return source.detach()
    return _as_strided(source.detach(), shape, stride or torch.empty(shape, device="meta").stride(), offset)


def _pad(
    x: Any,
    pad: Any,
    mode: str = "constant",
    value: Any = 0.0,
    data_format: str | None = None,
    pad_from_left_axis: bool = True,
) -> Any:
    value = value.item() if torch.is_tensor(value) else value
    if mode == "constant" and len(pad) == 2 * x.ndim:
        pairs = list(zip(pad[::2], pad[1::2], strict=True))
        return padded(x, pairs if pad_from_left_axis else pairs[::-1], value)
    return channels_first(x, data_format, lambda x: F.pad(x, pad, mode, value if mode == "constant" else None))


def _temporal_shift(x: Any, seg_num: int, shift_ratio: float = 0.25, data_format: str = "NCHW") -> Any:
    def shift(x: Any) -> Any:
        first, second = int(x.shape[1] * shift_ratio), int(x.shape[1] * 2 * shift_ratio)
        frames = F.pad(x.unflatten(0, (x.shape[0] // seg_num, seg_num)), (0, 0, 0, 0, 0, 0, 1, 1))
        parts = frames[:, :-2, :first], frames[:, 2:, first:second], frames[:, 1:-1, second:]
        return torch.cat(parts, 2).flatten(0, 1)

    return channels_first(x, data_format, shift)


def _shuffle(x: Any, groups: int) -> Any:
    return x.unflatten(1, (groups, x.shape[1] // groups)).transpose(1, 2).flatten(1, 2)


def _unshuffle(x: Any, factor: int) -> Any:
    """Compute `pixel_unshuffle`. Torch's own function leaves the shape of an empty input as it is."""
    if x.numel():
        return F.pixel_unshuffle(x, factor)
    return x.reshape(F.pixel_unshuffle(x.to("meta"), factor).shape)


def _to_parameters(vec: Any, parameters: Any) -> Any:
    pieces = vec.detach().split([math.prod(parameter.shape) for parameter in parameters])
    return [piece.reshape(parameter.shape) for piece, parameter in zip(pieces, parameters, strict=True)]


_TABLE: Table = {
    "reshape": _reshape,
    "view": lambda x, shape_or_dtype: x.view(shape_or_dtype),
    "view_as": lambda x, other: x.view_as(other),
    "flatten": lambda x, start_axis=0, stop_axis=-1: x.flatten(start_axis, stop_axis),
    "unflatten": lambda x, axis, shape: x.unflatten(axis, shape),
    "squeeze": _squeeze,
    "unsqueeze": _unsqueeze,
    "transpose permute": lambda x, perm: x.permute(perm),
    "t": lambda input: input.t(),
    "matrix_transpose linalg.matrix_transpose": lambda x: x.permute(*range(x.ndim - 2), -1, -2),
    "moveaxis": lambda x, source, destination: x.movedim(source, destination),
    "expand broadcast_to": lambda x, shape: x.expand(as_list(shape)),
    "expand_as": lambda x, y: x.expand_as(y),
    "broadcast_tensors": lambda input: torch.broadcast_tensors(*input),
    "tile": lambda x, repeat_times: x.tile(as_list(repeat_times)),
    "concat": lambda x, axis=0: torch.cat(list(x), scalar(axis)),
    "stack": lambda x, axis=0: torch.stack(x, axis),
    "hstack": lambda x: torch.hstack(x),
    "vstack row_stack": lambda x: torch.vstack(x),
    "dstack": lambda x: torch.dstack(x),
    "column_stack": lambda x: torch.column_stack(x),
    "block_diag": lambda inputs: torch.block_diag(*inputs),
    "split": _split,
    "chunk": lambda x, chunks, axis=0: x.chunk(chunks, scalar(axis)),
    "tensor_split": lambda x, num_or_indices, axis=0: x.tensor_split(num_or_indices, axis),
    "hsplit": lambda x, num_or_indices: x.tensor_split(num_or_indices, min(x.ndim - 1, 1)),
    "vsplit": lambda x, num_or_indices: x.tensor_split(num_or_indices, 0),
    "dsplit": lambda x, num_or_indices: x.tensor_split(num_or_indices, 2),
    "unbind": lambda input, axis=0: input.unbind(axis),
    "unstack": lambda x, axis=0, num=None: x.unbind(axis),
    **{f"atleast_{rank}d": _at_least(getattr(torch, f"atleast_{rank}d")) for rank in (1, 2, 3)},
    "flip reverse": lambda x, axis: x.flip(as_list(axis)),
    "rot90": lambda x, k=1, axes=(0, 1): x.rot90(k, axes),
    "roll": _roll,
    "tril": lambda x, diagonal=0: x.tril(diagonal),
    "triu": lambda x, diagonal=0: x.triu(diagonal),
    "diagonal": lambda x, offset=0, axis1=0, axis2=1: x.diagonal(offset, axis1, axis2),
    "as_strided": _as_strided,
    "Tensor.set_": _set,
    "unfold": lambda x, axis, size, step: x.unfold(axis, size, step),
    "as_complex": lambda x: torch.complex(*x.unbind(-1)),
    "as_real": lambda x: torch.view_as_real(x),
    "F.pad": _pad,
    "F.zeropad2d": lambda x, padding, data_format="NCHW": _pad(x, padding, data_format=data_format),
    "F.pixel_shuffle": lambda x, upscale_factor, data_format="NCHW": channels_first(
        x, data_format, lambda x: F.pixel_shuffle(x, upscale_factor)
    ),
    "F.pixel_unshuffle": lambda x, downscale_factor, data_format="NCHW": channels_first(
        x, data_format, lambda x: _unshuffle(x, downscale_factor)
    ),
    "F.channel_shuffle": lambda x, groups, data_format="NCHW": channels_first(
        x, data_format, lambda x: _shuffle(x, groups)
    ),
    "F.temporal_shift": _temporal_shift,
    "nn.utils.parameters_to_vector": lambda parameters: torch.cat([item.flatten() for item in parameters]),
    "nn.utils.vector_to_parameters": _to_parameters,
}
ROWS = rows("", _TABLE)
