"""References for losses over elements and classes."""

from typing import Any

import torch
from torch.nn import functional as F

from pytest_fluxperf.workloads.paddle_api.names import rows
from pytest_fluxperf.workloads.paddle_api.references.common import Table, plus, promoted, reduce_loss, times


def _gather_labels(logs: Any, label: Any, axis: int, ignore_index: int) -> tuple[Any, Any, Any]:
    """Return each label's log-probability, the labels, and a mask of those not ignored. All keep the class axis."""
    label = (label if label.ndim == logs.ndim else label.unsqueeze(axis)).long()
    counted = label != ignore_index
    if label.shape != logs.sum(axis, keepdim=True).shape:
        raise ValueError("the labels do not fit the input")
    return logs.gather(axis, label * counted) * counted, label * counted, counted


def _cross_entropy(
    input: Any,
    label: Any,
    weight: Any = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
) -> Any:
    logs, classes = input.log_softmax(axis) if use_softmax else input.log(), input.shape[axis]
    if soft_label or label_smoothing:
        is_soft = label.shape == input.shape
        target = label if is_soft else F.one_hot(label.long().reshape(input.shape[:-1]), classes)
        target = target.to(input.dtype) * (1 - label_smoothing) + label_smoothing / max(classes, 1)
        loss = -(target * logs).sum(axis, keepdim=True)
        weights = torch.ones_like(loss) if weight is None else (target.movedim(axis, -1) @ weight).reshape(loss.shape)
    else:
        picked, classes, counted = _gather_labels(logs, label, axis, ignore_index)
        loss, weights = -picked, counted if weight is None else weight[classes] * counted
    loss = loss * weights
    if reduction == "mean":
        return loss.sum() / weights.sum()
    return reduce_loss(loss if label.ndim == input.ndim else loss.squeeze(axis), reduction)


def _softmax_with_cross_entropy(
    logits: Any,
    label: Any,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    logs = logits.log_softmax(axis)
    loss = -(
        (label * logs).sum(axis, keepdim=True) if soft_label else _gather_labels(logs, label, axis, ignore_index)[0]
    )
    return (loss, logs.exp()) if return_softmax else loss


def _margin_cross_entropy(
    logits: Any,
    label: Any,
    margin1: float = 1.0,
    margin2: float = 0.5,
    margin3: float = 0.0,
    scale: float = 64.0,
    group: Any = None,
    return_softmax: bool = False,
    reduction: str | None = "mean",
) -> Any:
    label = label.long().reshape(len(logits), 1)
    target = torch.cos(margin1 * logits.gather(1, label).acos() + margin2) - margin3
    logs = (logits.scatter(1, label, target) * scale).log_softmax(1)
    loss = reduce_loss(-logs.gather(1, label), reduction)
    return (loss, logs.exp()) if return_softmax else loss


def _focal(
    logit: Any, label: Any, normalizer: Any = None, alpha: float = 0.25, gamma: float = 2.0, reduction: str = "sum"
) -> Any:
    right = logit.sigmoid() * label + (1 - logit.sigmoid()) * (1 - label)
    loss = F.binary_cross_entropy_with_logits(logit, label, reduction="none") * (1 - right) ** gamma
    loss = loss * (alpha * label + (1 - alpha) * (1 - label))
    return reduce_loss(loss if normalizer is None else loss / normalizer, reduction)


def _with_logits(logit: Any, label: Any, weight: Any = None, reduction: str = "mean", pos_weight: Any = None) -> Any:
    if logit.shape != label.shape:
        raise ValueError("the labels do not fit the input")
    loss = -(times(label * F.logsigmoid(logit), pos_weight) + (1 - label) * F.logsigmoid(-logit))
    return reduce_loss(times(loss, weight), reduction)


def _log_loss(input: Any, label: Any, epsilon: float = 1e-4) -> Any:
    if input.shape != label.shape or input.shape[1:] != (1,):
        raise ValueError("the input and the labels must have the shape [N, 1]")
    return -label * (input + epsilon).log() - (1 - label) * (1 - input + epsilon).log()


def _dice(input: Any, label: Any, epsilon: float = 1e-5) -> Any:
    target = F.one_hot(label.long().squeeze(-1), input.shape[-1]).flatten(1)
    shared, total = (input.flatten(1) * target).sum(1), input.flatten(1).sum(1) + target.sum(1)
    return (1 - (2 * shared + epsilon) / (total + epsilon)).mean()


def _npair(anchor: Any, positive: Any, labels: Any, l2_reg: float = 0.002) -> Any:
    same = (labels[:, None] == labels).to(anchor.dtype)
    same = same / same.sum(1, keepdim=True)
    entropy = -(same * (anchor @ positive.T).log_softmax(1)).sum(1, keepdim=True)
    return (same * entropy).sum(0).mean() + (
        anchor.square().sum(1).mean() + positive.square().sum(1).mean()
    ) * l2_reg / 4


def _smooth_l1(input: Any, label: Any, reduction: str = "mean", delta: float = 1.0, is_huber: bool = True) -> Any:
    return F.huber_loss(*promoted(input, label), reduction, delta) / (1 if is_huber else delta)


def _triplet(
    input: Any,
    positive: Any,
    negative: Any,
    distance_function: Any = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Any:
    return F.triplet_margin_with_distance_loss(input, positive, negative, margin=margin, swap=swap, reduction=reduction)


def _triplet_by_norm(
    input: Any,
    positive: Any,
    negative: Any,
    margin: float = 1.0,
    p: float = 2,
    epsilon: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
) -> Any:
    return F.triplet_margin_loss(input, positive, negative, margin, p, epsilon, swap, reduction=reduction)


def _multi_margin(
    input: Any, label: Any, p: int = 1, margin: float = 1.0, weight: Any = None, reduction: str = "mean"
) -> Any:
    loss = F.multi_margin_loss(input, label.long(), p, margin, reduction="none")
    return reduce_loss(loss if weight is None else loss * weight[label.long()], reduction)


def _hsigmoid(
    input: Any,
    label: Any,
    num_classes: int,
    weight: Any,
    bias: Any = None,
    path_table: Any = None,
    path_code: Any = None,
    is_sparse: bool = False,
) -> Any:
    if path_table is None:
        # The default tree is a heap, in which class c is the leaf c + num_classes.
        leaves, levels = label.reshape(-1, 1) + num_classes, torch.arange((num_classes - 1).bit_length())
        path_table, path_code = (leaves >> (levels + 1)) - 1, (leaves >> levels) & 1
    nodes = path_table.clamp(min=0)
    scores = plus((weight[nodes] * input[:, None]).sum(-1), None if bias is None else bias.flatten()[nodes])
    costs = torch.logaddexp(scores, torch.zeros_like(scores)) - path_code * scores
    return costs.masked_fill(path_table < 0, 0).sum(1, keepdim=True)


def _adaptive(input: Any, label: Any, head_weight: Any, tail_weights: Any, cutoffs: Any, head_bias: Any = None) -> Any:
    head, short = plus(input @ head_weight, head_bias).log_softmax(-1), cutoffs[0]
    tails = [(input @ a @ b).log_softmax(-1) + head[:, short + i, None] for i, (a, b) in enumerate(tail_weights)]
    output = torch.cat([head[:, :short], *tails], 1).gather(1, label.long()[:, None])[:, 0]
    return output, -output.mean()


_TABLE: Table = {
    "cross_entropy": _cross_entropy,
    "softmax_with_cross_entropy": _softmax_with_cross_entropy,
    "margin_cross_entropy": _margin_cross_entropy,
    "nll_loss": lambda input, label, weight=None, ignore_index=-100, reduction="mean": F.nll_loss(
        input, label.long(), weight if weight is None else weight.detach(), None, ignore_index, None, reduction
    ),
    "binary_cross_entropy": lambda input, label, weight=None, reduction="mean": reduce_loss(
        times(F.binary_cross_entropy(input, label, reduction="none"), weight), reduction
    ),
    "binary_cross_entropy_with_logits": _with_logits,
    "sigmoid_focal_loss": _focal,
    "l1_loss": lambda input, label, reduction="mean": reduce_loss((input - label).abs(), reduction),
    "mse_loss": lambda input, label, reduction="mean": reduce_loss((input - label).square(), reduction),
    "square_error_cost": lambda input, label: (input - label).square(),
    "smooth_l1_loss": _smooth_l1,
    "kl_div": lambda input, label, reduction="mean", log_target=False: F.kl_div(
        *promoted(input, label), reduction=reduction, log_target=log_target
    ),
    "log_loss": _log_loss,
    "poisson_nll_loss": lambda input, label, log_input=True, full=False, epsilon=1e-8, reduction="mean": (
        F.poisson_nll_loss(input, label, log_input, full, eps=epsilon, reduction=reduction)
    ),
    "gaussian_nll_loss": lambda input, label, variance, full=False, epsilon=1e-6, reduction="mean": F.gaussian_nll_loss(
        input, label, variance, full, epsilon, reduction
    ),
    "soft_margin_loss": lambda input, label, reduction="mean": reduce_loss(
        -F.logsigmoid(input * label.to(input.dtype)), reduction
    ),
    "multi_label_soft_margin_loss": lambda input, label, weight=None, reduction="mean": F.multilabel_soft_margin_loss(
        input, label, weight, reduction=reduction
    ),
    "hinge_embedding_loss": lambda input, label, margin=1.0, reduction="mean": F.hinge_embedding_loss(
        input, label.detach(), margin, reduction=reduction
    ),
    "cosine_embedding_loss": lambda input1, input2, label, margin=0, reduction="mean": F.cosine_embedding_loss(
        torch.atleast_2d(input1), torch.atleast_2d(input2), label.detach(), margin, reduction=reduction
    ),
    "margin_ranking_loss": lambda input, other, label, margin=0.0, reduction="mean": reduce_loss(
        F.relu(margin - label * (input - other)), reduction
    ),
    "multi_margin_loss": _multi_margin,
    "triplet_margin_with_distance_loss": _triplet,
    "triplet_margin_loss": _triplet_by_norm,
    "dice_loss": _dice,
    "npair_loss": _npair,
    "hsigmoid_loss": _hsigmoid,
    "adaptive_log_softmax_with_loss": _adaptive,
    "label_smooth": lambda label, prior_dist=None, epsilon=0.1: (
        (1 - epsilon) * label + epsilon * (1 / max(label.shape[-1], 1) if prior_dist is None else prior_dist.flatten())
    ),
}
ROWS = rows("F.", _TABLE)
