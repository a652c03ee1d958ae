"""References for object detection, which encode, suppress and distribute boxes."""

import math
from typing import Any

import numpy as np
import torch

from pytest_fluxperf.workloads.paddle_api.names import rows
from pytest_fluxperf.workloads.paddle_api.references.common import NoReference, Table, as_list


def _suppress(boxes: Any, threshold: float, offset: float = 0, most: int | None = None) -> list[int]:
    """Return the indices that greedy non-maximum suppression keeps, taking the boxes in the given order."""
    # This uses NumPy, which is faster for thousands of steps on short vectors.
    left, top, right, bottom = boxes.detach().cpu().T.contiguous().numpy()
    areas, alive, kept = (right - left + offset) * (bottom - top + offset), np.ones(len(boxes), bool), list[int]()
    for i in range(len(boxes)):
        if alive[i] and len(kept) != most:
            kept.append(i)
            width = np.minimum(right[i:], right[i]) - np.maximum(left[i:], left[i]) + offset
            height = np.minimum(bottom[i:], bottom[i]) - np.maximum(top[i:], top[i]) + offset
            overlap_area = np.maximum(width, 0) * np.maximum(height, 0)
            alive[i:] &= overlap_area / (areas[i] + areas[i:] - overlap_area) <= threshold
    return kept


def _nms(
    boxes: Any,
    iou_threshold: float = 0.3,
    scores: Any = None,
    category_idxs: Any = None,
    categories: Any = None,
    top_k: int | None = None,
) -> Any:
    order = torch.arange(len(boxes)) if scores is None else scores.argsort(descending=True)
    if category_idxs is None:
        return order[_suppress(boxes[order], iou_threshold)][:top_k]
    groups = [order[category_idxs[order] == category] for category in categories]
    kept = torch.cat([group[_suppress(boxes[group], iou_threshold)] for group in groups])
    return kept[scores[kept].argsort(descending=True)][:top_k]


def _decode_boxes(priors: Any, deltas: Any, offset: float, widest: float = math.inf) -> Any:
    sizes = priors[..., 2:] - priors[..., :2] + offset
    centres, halves = (
        priors[..., :2] + sizes * (0.5 + deltas[..., :2]),
        deltas[..., 2:].clamp(max=widest).exp() * sizes / 2,
    )
    return torch.cat((centres - halves, centres + halves - offset), -1)


def _box_coder(
    prior_box: Any,
    prior_box_var: Any,
    target_box: Any,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
) -> Any:
    offset = 0 if box_normalized else 1
    variance = torch.as_tensor(1 if prior_box_var is None else prior_box_var, dtype=prior_box.dtype)
    if code_type == "decode_center_size":
        variance = variance.unsqueeze(axis) if variance.ndim == 2 else variance
        return _decode_boxes(prior_box.unsqueeze(axis), target_box * variance, offset).detach()
    sizes, targets = prior_box[:, 2:] - prior_box[:, :2] + offset, target_box[:, None]
    shifts = ((targets[..., :2] + targets[..., 2:]) / 2 - prior_box[:, :2] - sizes / 2) / sizes
    scales = ((targets[..., 2:] - targets[..., :2] + offset) / sizes).abs().log()
    return (torch.cat((shifts, scales), -1) / variance).detach()


def _proposals(
    scores: Any,
    bbox_deltas: Any,
    img_size: Any,
    anchors: Any,
    variances: Any,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    pixel_offset: bool = False,
    return_rois_num: bool = False,
) -> Any:
    if eta < 1:
        raise NoReference("no reference for an adaptive threshold")
    found, offset = [], int(pixel_offset)
    for score, delta, size in zip(scores.detach(), bbox_deltas.detach(), img_size.detach(), strict=True):
        score, order = score.permute(1, 2, 0).flatten().sort(descending=True)
        score, order = score[:pre_nms_top_n], order[:pre_nms_top_n]
        delta = delta.permute(1, 2, 0).reshape(-1, 4)[order] * variances.detach().reshape(-1, 4)[order]
        boxes = _decode_boxes(anchors.detach().reshape(-1, 4)[order], delta, offset, math.log(1000 / 16))
        boxes = boxes.minimum(size.flip(0).repeat(2) - offset).clamp(min=0)
        large = (boxes[:, 2:] - boxes[:, :2] + offset >= min_size).all(1)
        boxes, score = boxes[large], score[large]
        kept = _suppress(boxes, nms_thresh, offset, post_nms_top_n)
        found.append((boxes[kept], score[kept, None]))
    counts = torch.tensor([len(boxes) for boxes, _ in found], dtype=torch.int32)
    return *map(torch.cat, zip(*found, strict=True)), counts if return_rois_num else None


def _distribute(
    fpn_rois: Any,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = False,
    rois_num: Any = None,
) -> Any:
    boxes = fpn_rois.detach()
    scale = (boxes[:, 2:] - boxes[:, :2] + int(pixel_offset)).prod(1).sqrt()
    level = (torch.log2(scale / refer_scale + 1e-6) + refer_level).floor().clamp(min_level, max_level)
    masks = [level == number for number in range(min_level, max_level + 1)]
    restore = level.argsort(stable=True).argsort().int()[:, None]
    if rois_num is None:
        return [boxes[mask] for mask in masks], restore, None
    counts = [torch.stack([part.sum() for part in mask.split(rois_num.tolist())]).int() for mask in masks]
    return [boxes[mask] for mask in masks], restore, counts


def _prior_box(
    input: Any,
    image: Any,
    min_sizes: Any,
    max_sizes: Any = None,
    aspect_ratios: Any = (1.0,),
    variance: Any = (0.1, 0.1, 0.2, 0.2),
    flip: bool = False,
    clip: bool = False,
    steps: Any = (0.0, 0.0),
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> Any:
    ratios = list(
        dict.fromkeys([1.0, *(r for ratio in as_list(aspect_ratios) for r in (ratio, 1 / ratio)[: 1 + flip])])
    )
    sizes = []
    for index, least in enumerate(as_list(min_sizes)):
        shaped = [(least * ratio**0.5, least / ratio**0.5) for ratio in ratios]
        square = [((least * as_list(max_sizes)[index]) ** 0.5,) * 2] if max_sizes else []
        sizes += shaped[:1] + square + shaped[1:] if min_max_aspect_ratios_order else shaped + square
    extent, cells = torch.tensor(image.shape[:1:-1]), torch.tensor(input.shape[:1:-1])
    grid = torch.stack(torch.meshgrid(*map(torch.arange, cells.tolist()), indexing="xy"), -1).double()
    centres = ((grid + offset) * (torch.tensor(steps) if all(steps) else extent / cells.double()))[:, :, None]
    halves = torch.tensor(sizes, dtype=torch.float64) / 2
    boxes = (torch.cat((centres - halves, centres + halves), -1) / extent.repeat(2)).to(input.dtype)
    return boxes.clamp(0, 1) if clip else boxes, torch.tensor(variance, dtype=input.dtype).expand(boxes.shape)


def _yolo_box(
    x: Any,
    img_size: Any,
    anchors: Any,
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> Any:
    count, cells = len(anchors) // 2, torch.tensor(x.shape[:1:-1])
    overlap, x = x.detach().split([count * iou_aware, count * (5 + class_num)], 1)
    x = x.unflatten(1, (count, 5 + class_num)).movedim(2, -1)
    confidence = x[..., 4:5].sigmoid()
    if iou_aware:
        confidence = confidence ** (1 - iou_aware_factor) * overlap[..., None].sigmoid() ** iou_aware_factor
    grid = torch.stack(torch.meshgrid(*map(torch.arange, cells.tolist()), indexing="xy"), -1)
    centres = (grid + x[..., :2].sigmoid() * scale_x_y - (scale_x_y - 1) / 2) / cells
    halves = x[..., 2:4].exp() * torch.tensor(anchors).reshape(count, 1, 1, 2) / (downsample_ratio * cells) / 2
    extent = img_size.flip(1)[:, None, None, None]
    low, high, seen = (centres - halves) * extent, (centres + halves) * extent, confidence >= conf_thresh
    boxes = torch.cat((low.clamp(min=0), high.minimum(extent - 1)) if clip_bbox else (low, high), -1)
    return (boxes * seen).flatten(1, 3), (x[..., 5:].sigmoid() * confidence * seen).flatten(1, 3)


_TABLE: Table = {
    "nms": _nms,
    "box_coder": _box_coder,
    "generate_proposals": _proposals,
    "distribute_fpn_proposals": _distribute,
    "prior_box": _prior_box,
    "yolo_box": _yolo_box,
}
ROWS = rows("vision.ops.", _TABLE)
