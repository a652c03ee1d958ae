"""References for normalisation and the softmax."""

from typing import Any

import torch
from torch.nn import functional as F

from pytest_fluxperf.workloads.paddle_api.names import rows
from pytest_fluxperf.workloads.paddle_api.references.common import (
    Table,
    as_list,
    cast,
    channels_first,
    plus,
    scalar,
    times,
)


def _affine(x: Any, weight: Any, bias: Any) -> Any:
    """Scale and shift each channel. The weight and the bias may have a wider dtype than the input."""
    weight, bias = (item if item is None else item.reshape(-1, *[1] * (x.ndim - 2)) for item in (weight, bias))
    return plus(times(x, weight), bias).to(x.dtype)


def _batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
) -> Any:
    use_batch_stats = training if use_global_stats is None else not use_global_stats
    statistics = [None if use_batch_stats else item.detach() for item in (running_mean, running_var)]
    return channels_first(
        x, data_format, lambda x: torch.batch_norm(x, weight, bias, *statistics, use_batch_stats, 0, epsilon, False)
    )


def _instance_norm(
    x: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-5,
    data_format: str = "NCHW",
) -> Any:
    return _affine(F.layer_norm(x, x.shape[2:], eps=eps), weight, bias)


def _group_norm(
    x: Any, num_groups: int, epsilon: float = 1e-5, weight: Any = None, bias: Any = None, data_format: str = "NCHW"
) -> Any:
    return channels_first(x, data_format, lambda x: _affine(torch.group_norm(x, num_groups, eps=epsilon), weight, bias))


def layer_norm(x: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, epsilon: float = 1e-5) -> Any:
    shape = as_list(normalized_shape)
    weight, bias = (item if item is None else item.reshape(shape) for item in (weight, bias))
    return plus(times(F.layer_norm(x, shape, eps=epsilon), weight), bias).to(x.dtype)


def _local_response_norm(
    x: Any, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0, data_format: str = "NCHW"
) -> Any:
    return channels_first(x, data_format, lambda x: F.local_response_norm(x, size, alpha, beta, k))


_TABLE: Table = {
    "softmax": lambda x, axis=-1, dtype=None: cast(x, dtype).softmax(scalar(axis)),
    "log_softmax": lambda x, axis=-1, dtype=None: cast(x, dtype).log_softmax(axis),
    "batch_norm": _batch_norm,
    "instance_norm": _instance_norm,
    "group_norm": _group_norm,
    "layer_norm": layer_norm,
    "local_response_norm": _local_response_norm,
    "normalize": lambda x, p=2, axis=1, epsilon=1e-12: F.normalize(x, p, axis if x.ndim > 1 else 0, epsilon),
    "cosine_similarity": lambda x1, x2, axis=1, eps=1e-8: F.cosine_similarity(x1, x2, axis, eps),
    "pairwise_distance": lambda x, y, p=2.0, epsilon=1e-6, keepdim=False: F.pairwise_distance(
        x, y, p, epsilon, keepdim
    ),
}
ROWS = rows("F.", _TABLE)
