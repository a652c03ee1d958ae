"""References for interpolation and sampling grids."""

from typing import Any

import torch
from torch.nn import functional as F

from pytest_fluxperf.workloads.paddle_api.names import rows
from pytest_fluxperf.workloads.paddle_api.references.common import Table, channels_first, repeated


def _from_origin(x: Any, sizes: list[int], ratios: list[float], linear: bool) -> Any:
    """Resample so that output `i` is read at `i * ratio`.

    Paddle does this for `align_mode=1` and for its nearest modes. Torch has no such mode.
    """
    dtype, x = x.dtype, x.float() if x.dtype.itemsize == 2 else x
    # The last axis is the slowest to index, so it goes first, while the tensor is small.
    for axis, (size, ratio) in reversed(list(enumerate(zip(sizes, ratios, strict=True), 2))):
        last = x.shape[axis] - 1
        places = torch.arange(size, dtype=torch.float64 if linear else torch.float32) * ratio
        lower = places.long().clamp(max=last)
        below = x.index_select(axis, lower)
        if linear:
            share = (places - lower).to(x.dtype).reshape(-1, *[1] * (x.ndim - axis - 1))
            below = below + share * (x.index_select(axis, (lower + 1).clamp(max=last)) - below)
        x = below
    return x.to(dtype)


def _interpolate(
    x: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    mode = mode.lower()

    def apply(x: Any) -> Any:
        old = x.shape[2:]
        scales = None if size is not None else [float(scale) for scale in repeated(scale_factor, len(old))]
        new = [int(n * s) for n, s in zip(old, scales, strict=True)] if scales else repeated(size, len(old))
        scales = None if recompute_scale_factor else scales
        ratios = [1 / scale for scale in scales] if scales else [a / b for a, b in zip(old, new, strict=True)]
        if mode == "nearest":
            if align_corners:
                raise ValueError("nearest has no corners to align")
            return _from_origin(x, new, ratios, False)
        if mode.endswith("linear") and align_mode == 1 and not align_corners:
            return _from_origin(x, new, ratios, True)
        corners = None if mode == "area" else align_corners
        return F.interpolate(x, None if scales else new, scales, mode, corners, antialias=antialias)

    return channels_first(x, data_format, apply)


_TABLE: Table = {
    "interpolate upsample": _interpolate,
    "affine_grid": lambda theta, out_shape, align_corners=True: F.affine_grid(theta, list(out_shape), align_corners),
    "grid_sample": lambda x, grid, mode="bilinear", padding_mode="zeros", align_corners=True: F.grid_sample(
        x, grid, mode, padding_mode, align_corners
    ),
}
ROWS = rows("F.", _TABLE)
