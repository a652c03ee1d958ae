"""Input rules for labels, lengths and boxes."""

from typing import Any

import numpy as np

from pytest_fluxperf.workloads.paddle_api.inputs.draw import Draw, Rule, Rules, below, between, distinct, one_of
from pytest_fluxperf.workloads.paddle_api.names import rows

_PROB, _POSITIVE, _SIGNS = between(0.05, 0.95), between(0.2, 3), one_of(-1, 1)


def _probabilities(draw: Draw) -> Any:
    """Draw probabilities that add up to 1 along the call's axis."""
    values = draw.rng.uniform(0.1, 1, draw.shape)
    return values / values.sum(draw.axis(-1), keepdims=True)


def _classes(axis: int) -> Rule:
    """Return a rule for class labels, or for soft labels if the tensor is floating and has the input's shape."""

    def rule(draw: Draw) -> Any:
        if draw.spec.floating and draw.shape == draw.first:
            return _probabilities(draw)
        labels = below(lambda draw: draw.first[draw.axis(axis)])(draw)
        ignored = (np.arange(draw.spec.size) % 5 == 4).reshape(draw.shape) & (not draw.given.get("label_smoothing"))
        # Ignored labels are drawn only if the line names a class to ignore.
        ignore = draw.given.get("ignore_index", -1)
        return np.where(ignored, ignore, labels) if ignore >= 0 else labels

    return rule


def _tokens(draw: Draw) -> Any:
    """Draw labels that are never the blank token."""
    labels = below(lambda draw: draw.first[-1] - 1)(draw)
    return labels + (labels >= draw.given["blank"])


def _lengths_up_to(longest: Any) -> Rule:
    """Return a rule for sequence lengths. The first is the full length, which the transducer loss requires."""

    def rule(draw: Draw) -> Any:
        lengths = between((longest(draw) + 1) // 2, longest(draw))(draw)
        lengths.flat[0] = longest(draw)
        return lengths

    return rule


def _boxes(extent: Any) -> Rule:
    def rule(draw: Draw) -> Any:
        halves = (*draw.shape[:-1], 2)
        corners = draw.rng.uniform(0, 0.6, halves) * extent(draw)
        return np.concatenate((corners, corners + draw.rng.uniform(0.05, 0.4, halves) * extent(draw)), -1)

    return rule


def _counts(total: str) -> Rule:
    """Return a rule for counts that divide the rows of the parameter `total` evenly."""
    return lambda draw: np.diff(np.linspace(0, draw.shape_of(total)[0], draw.spec.size + 1).astype(int))


def _scores(draw: Draw) -> Any:
    return distinct(draw) / 4 + 0.5


_LOSSES: Rules = {
    "cross_entropy": {
        "input": lambda draw: between(-2, 2)(draw) if draw.given["use_softmax"] else _probabilities(draw),
        "label": _classes(-1),
        "weight": _POSITIVE,
    },
    "softmax_with_cross_entropy": {"label": _classes(-1)},
    "nll_loss multi_margin_loss": {"label": _classes(1), "weight": _POSITIVE},
    "margin_cross_entropy": {"logits": between(-0.9, 0.9), "label": _classes(-1)},
    "dice_loss": {"input": _PROB, "label": _classes(-1)},
    "binary_cross_entropy log_loss": {"input": _PROB, "label": _PROB},
    "binary_cross_entropy_with_logits": {"label": _PROB, "pos_weight": _POSITIVE},
    "sigmoid_focal_loss multi_label_soft_margin_loss": {"label": one_of(0, 1), "normalizer": _POSITIVE},
    "soft_margin_loss hinge_embedding_loss cosine_embedding_loss margin_ranking_loss": {"label": _SIGNS},
    "kl_div": {"label": _PROB},
    "poisson_nll_loss": {"input": _POSITIVE, "label": _POSITIVE},
    "gaussian_nll_loss": {"variance": _POSITIVE},
    "npair_loss": {"labels": one_of(0, 1, 2)},
    "class_center_sample": {"label": below(lambda draw: draw.given["num_classes"])},
    "hsigmoid_loss": {
        "label": below(lambda draw: draw.given["num_classes"]),
        "path_table": below(lambda draw: draw.shape_of("weight")[0]),
        "path_code": one_of(0, 1),
    },
    "adaptive_log_softmax_with_loss": {"label": below(lambda draw: draw.given["cutoffs"][-1])},
    "ctc_loss": {
        "labels": _tokens,
        "input_lengths": lambda draw: between(draw.first[0] * 3 // 4 + 1, draw.first[0])(draw),
        # A repeated label needs a blank before it, so a longer sequence might have no valid alignment.
        "label_lengths": _lengths_up_to(lambda draw: min(draw.shape_of("labels")[-1], max(draw.first[0] * 3 // 8, 1))),
    },
    "rnnt_loss": {
        "input": between(-3, -0.5),
        "label": _tokens,
        "input_lengths": _lengths_up_to(lambda draw: draw.first[1]),
        "label_lengths": _lengths_up_to(lambda draw: draw.first[2] - 1),
    },
}
_VISION: Rules = {
    "roi_align roi_pool psroi_pool": {
        "x": distinct,
        "boxes": _boxes(lambda draw: np.array(draw.first[:1:-1]) / draw.given["spatial_scale"]),
        "boxes_num": _counts("boxes"),
    },
    "nms": {
        "boxes": _boxes(lambda draw: 64),
        "scores": _scores,
        "category_idxs": lambda draw: draw.rng.choice(draw.given["categories"], draw.shape),
    },
    "matrix_nms": {"bboxes": _boxes(lambda draw: 1), "scores": _scores},
    "box_coder": {"prior_box": _boxes(lambda draw: 4), "prior_box_var": _PROB, "target_box": _boxes(lambda draw: 2)},
    "distribute_fpn_proposals": {"fpn_rois": _boxes(lambda draw: 1500), "rois_num": _counts("fpn_rois")},
    "generate_proposals": {
        "scores": _scores,
        "img_size": between(200, 256),
        "anchors": _boxes(lambda draw: 256),
        "variances": between(0.1, 0.3),
    },
    "yolo_box": {"img_size": between(32, 128)},
    "yolo_loss": {
        "gt_box": between(0.1, 0.9),
        "gt_label": below(lambda draw: draw.given["class_num"]),
        "gt_score": _PROB,
    },
}
ROWS = rows("F.", _LOSSES) | rows("vision.ops.", _VISION)
