"""References for convolutions, and for `fold` and `unfold`."""

from collections.abc import Callable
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


def convolution(rank: int) -> Callable[..., Any]:
    """Return the reference for a convolution over `rank` spatial axes."""

    def convolve(
        x: Any,
        weight: Any,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        data_format: str = "NC",
    ) -> Any:
        def apply(x: Any) -> Any:
            strides, spacing = repeated(stride, rank), repeated(dilation, rank)
            pairs = paddings(padding, x.shape[2:], _extents(weight, spacing), strides, data_format)
            return getattr(F, f"conv{rank}d")(padded(x, pairs), weight, bias, strides, 0, spacing, groups)

        return channels_first(x, data_format, apply)

    return convolve


def _extents(weight: Any, dilations: list[int]) -> list[int]:
    """Return the length that the dilated kernel covers on each axis."""
    return [(size - 1) * dilation + 1 for size, dilation in zip(weight.shape[2:], dilations, strict=True)]


def _transposed(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    output_size: Any = None,
    data_format: str = "NC",
) -> Any:
    rank = weight.ndim - 2

    def apply(x: Any) -> Any:
        strides, spacing = repeated(stride, rank), repeated(dilation, rank)
        if str(padding).upper() == "SAME" and any(n % s for n, s in zip(x.shape[2:], strides, strict=True)):
            raise NoReference("neither Torch nor Paddle's docs define SAME where the stride does not divide the size")
        pairs = paddings(padding, x.shape[2:], _extents(weight, spacing), strides, data_format)
        full = getattr(F, f"conv_transpose{rank}d")(x, weight, None, strides, 0, 0, groups, spacing)
        extras = repeated(output_padding, rank)
        if output_size is not None:
            wanted = zip(repeated(output_size, rank), full.shape[2:], pairs, strict=True)
            extras = [size - (have - sum(pair)) for size, have, pair in wanted]
        result = padded(full, [(-before, extra - after) for (before, after), extra in zip(pairs, extras, strict=True)])
        return result if bias is None else result + bias.reshape(-1, *[1] * rank)

    return channels_first(x, data_format, apply)


def _transposed_2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    output_size: Any = None,
    data_format: str = "NC",
) -> Any:
    """Compute `conv2d_transpose`, the only one of the three that takes `dilation` before `groups`."""
    return _transposed(x, weight, bias, stride, padding, output_padding, groups, dilation, output_size, data_format)


def _sides(padding: Any) -> list[tuple[int, int]]:
    top, left, bottom, right = (repeated(padding, 2) * 2)[:4]
    return [(top, bottom), (left, right)]


def _fold(x: Any, output_sizes: Any, kernel_sizes: Any, strides: Any = 1, paddings: Any = 0, dilations: Any = 1) -> Any:
    sides = _sides(paddings)
    sizes = [size + sum(pair) for size, pair in zip(repeated(output_sizes, 2), sides, strict=True)]
    return padded(F.fold(x, sizes, kernel_sizes, dilations, 0, strides), [(-first, -last) for first, last in sides])


def _deformable(
    x: Any,
    offset: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    deformable_groups: int = 1,
    groups: int = 1,
    mask: Any = None,
) -> Any:
    (batch, channels, *sizes), kernel, outputs = x.shape, weight.shape[2:], offset.shape[2:]
    offsets = offset.reshape(batch * deformable_groups, *kernel, 2, *outputs)
    places = []
    for axis, (step, pad, gap) in enumerate(zip(*(repeated(v, 2) for v in (stride, padding, dilation)), strict=True)):
        taps = (torch.arange(kernel[axis]) * gap).reshape(-1, *[1] * (3 - axis))
        starts = (torch.arange(outputs[axis]) * step - pad).reshape(-1, *[1] * (1 - axis))
        places.append((2 * (offsets[:, :, :, axis] + taps + starts) + 1) / sizes[axis] - 1)
    planes = x.reshape(batch * deformable_groups, channels // deformable_groups, *sizes)
    taken = F.grid_sample(planes, torch.stack(places[::-1], -1).flatten(1, 2).flatten(2, 3), align_corners=False)
    if mask is not None:
        taken = taken * mask.reshape(len(taken), 1, *taken.shape[2:])
    columns = taken.reshape(batch, groups, weight.shape[1:].numel(), outputs.numel())
    result = (weight.flatten(1).unflatten(0, (groups, -1)) @ columns).reshape(batch, len(weight), *outputs)
    return result if bias is None else result + bias[:, None, None]


_TABLE: Table = {
    **{f"F.conv{rank}d": convolution(rank) for rank in (1, 2, 3)},
    "F.conv1d_transpose F.conv3d_transpose": _transposed,
    "F.conv2d_transpose": _transposed_2d,
    "F.unfold": lambda x, kernel_sizes, strides=1, paddings=0, dilations=1: F.unfold(
        padded(x, _sides(paddings)), kernel_sizes, dilations, 0, strides
    ),
    "F.fold": _fold,
    "vision.ops.deform_conv2d": _deformable,
}
ROWS = rows("", _TABLE)
