"""References for elementwise activation functions."""

from typing import Any

import torch
from torch.nn import functional as F

from pytest_fluxperf.workloads.paddle_api.names import rows
from pytest_fluxperf.workloads.paddle_api.references.common import Table, channels_first


def _selu(x: Any, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772) -> Any:
    return scale * F.elu(x, alpha)


def _maxout(x: Any, groups: int, axis: int = 1) -> Any:
    axis %= x.ndim
    return x.unflatten(axis, (x.shape[axis] // groups, groups)).max(axis + 1).values


_TABLE: Table = {
    "relu": lambda x: F.relu(x),
    "relu6": lambda x: F.relu6(x),
    "sigmoid": lambda x: x.sigmoid(),
    "tanh": lambda x: x.tanh(),
    "log_sigmoid": lambda x: F.logsigmoid(x),
    "silu swish": lambda x, inplace=False: F.silu(x),
    "mish": lambda x: F.mish(x),
    "hardswish": lambda x: F.hardswish(x),
    "softsign": lambda x: F.softsign(x),
    "tanhshrink": lambda x: F.tanhshrink(x),
    "celu": lambda x, alpha=1.0: F.celu(x, alpha),
    "elu": lambda x, alpha=1.0: F.elu(x, alpha),
    "selu": _selu,
    "gelu": lambda x, approximate=False: F.gelu(x, approximate="tanh" if approximate in (True, "tanh") else "none"),
    "glu": lambda x, axis=-1: F.glu(x, axis),
    "hardshrink": lambda x, threshold=0.5: F.hardshrink(x, threshold),
    "softshrink": lambda x, threshold=0.5: F.softshrink(x, threshold),
    "hardsigmoid": lambda x, slope=0.1666667, offset=0.5: F.hardtanh(x * slope + offset, 0, 1),
    "hardtanh": lambda x, min=-1.0, max=1.0: F.hardtanh(x, min, max),
    "leaky_relu": lambda x, negative_slope=0.01: F.leaky_relu(x, negative_slope),
    "softplus": lambda x, beta=1, threshold=20: F.softplus(x, beta, threshold),
    "thresholded_relu": lambda x, threshold=1.0, value=0.0: F.threshold(x, threshold, value),
    "prelu": lambda x, weight, data_format="NCHW": channels_first(
        x, data_format if x.ndim > 1 else None, lambda x: torch.prelu(x, weight)
    ),
    "maxout": _maxout,
}
ROWS = rows("F.", _TABLE)
