"""References for pooling over regions of interest."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch

from pytest_fluxperf.workloads.paddle_api.references.common import Table, product, repeated


def _per_box(x: Any, boxes: Any, boxes_num: Any, shape: list[int], pool: Callable[[Any, list[float]], Any]) -> Any:
    """Pool each box from its own image, and stack the results."""
    images = torch.arange(len(x)).repeat_interleave(boxes_num.long()).tolist()
    pooled = [pool(x[image], box) for image, box in zip(images, boxes.tolist(), strict=True)]
    return torch.stack(pooled) if pooled else x.new_zeros(0, *shape)


def _bilinear_bins(start: float, extent: float, bins: int, samples: int, size: int) -> Any:
    """Return the weight of each pixel of one axis in each bin, with the shape [bins, size]."""
    samples = samples if samples > 0 else math.ceil(extent / bins)
    if samples < 1:
        return torch.zeros(bins, size)
    places = start + (torch.arange(bins * samples, dtype=torch.float64) + 0.5) * extent / (bins * samples)
    weights = (1 - (places.clamp(0, size - 1)[:, None] - torch.arange(size)).abs()).clamp(min=0)
    return (weights * ((places >= -1) & (places <= size))[:, None]).unflatten(0, (bins, samples)).mean(1)


def _roi_align(
    x: Any,
    boxes: Any,
    boxes_num: Any,
    output_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
) -> Any:
    bins = repeated(output_size, 2)

    def pool(image: Any, box: list[float]) -> Any:
        left, top, right, bottom = (edge * spatial_scale - 0.5 * aligned for edge in box)
        height, width = (extent if aligned else max(extent, 1) for extent in (bottom - top, right - left))
        down = _bilinear_bins(top, height, bins[0], sampling_ratio, x.shape[2])
        across = _bilinear_bins(left, width, bins[1], sampling_ratio, x.shape[3])
        return product(product(down.to(x.dtype), image), across.to(x.dtype).T)

    return _per_box(x, boxes, boxes_num, [x.shape[1], *bins], pool)


def _spans(start: float, extent: float, bins: int, shift: int = 0) -> list[slice]:
    edges = [start + index * extent / bins for index in range(bins + 1)]
    return [slice(max(math.floor(a) + shift, 0), max(math.ceil(b) + shift, 0)) for a, b in pairwise(edges)]


def _binned(down: list[slice], across: list[slice], cell: Callable[[int, int, slice, slice], Any]) -> Any:
    cells = [cell(i, j, rows, columns) for i, rows in enumerate(down) for j, columns in enumerate(across)]
    return torch.stack(cells, 1).unflatten(1, (len(down), len(across)))


def _roi_pool(x: Any, boxes: Any, boxes_num: Any, output_size: Any, spatial_scale: float = 1.0) -> Any:
    bins = repeated(output_size, 2)

    def pool(image: Any, box: list[float]) -> Any:
        left, top, right, bottom = (math.floor(edge * spatial_scale + 0.5) for edge in box)

        def cell(i: int, j: int, rows: slice, columns: slice) -> Any:
            pixels = image[:, rows, columns].flatten(1)
            return pixels.max(1).values if pixels.shape[1] else pixels.sum(1)

        down, across = (
            _spans(0, max(bottom - top + 1, 1), bins[0], top),
            _spans(0, max(right - left + 1, 1), bins[1], left),
        )
        return _binned(down, across, cell)

    return _per_box(x, boxes, boxes_num, [x.shape[1], *bins], pool)


def _psroi_pool(x: Any, boxes: Any, boxes_num: Any, output_size: Any, spatial_scale: float = 1.0) -> Any:
    bins = repeated(output_size, 2)
    shape = [x.shape[1] // math.prod(bins), *bins]

    def pool(image: Any, box: list[float]) -> Any:
        left, top, right, bottom = ((math.floor(edge + 0.5) + (i > 1)) * spatial_scale for i, edge in enumerate(box))

        def cell(i: int, j: int, rows: slice, columns: slice) -> Any:
            pixels = image.unflatten(0, shape)[:, i, j, rows, columns].flatten(1)
            return pixels.sum(1) / max(pixels.shape[1], 1)

        return _binned(
            _spans(top, max(bottom - top, 0.1), bins[0]), _spans(left, max(right - left, 0.1), bins[1]), cell
        )

    return _per_box(x, boxes, boxes_num, shape, pool)


ROWS: Table = {
    "vision.ops.roi_align": _roi_align,
    "vision.ops.roi_pool": _roi_pool,
    "vision.ops.psroi_pool": _psroi_pool,
}
