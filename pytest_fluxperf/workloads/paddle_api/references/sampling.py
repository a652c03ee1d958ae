"""References for random APIs. Their results are compared as samples of a distribution."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as F

from pytest_fluxperf.workloads.paddle_api.names import rows
from pytest_fluxperf.workloads.paddle_api.references.common import Arguments, Table, as_list


def dropout(
    x: Any, p: Any = 0.5, axis: Any = None, training: bool = True, inplace: bool = False, mode: str = "upscale_in_train"
) -> Any:
    p, upscale = float(p), mode == "upscale_in_train"
    if not training:
        return x * (1 if upscale else 1 - p)
    axes = range(x.ndim) if axis is None else as_list(axis)
    kept = torch.bernoulli(torch.full([size if axis in axes else 1 for axis, size in enumerate(x.shape)], 1 - p)).bool()
    return x * kept / (1 - p if upscale and p < 1 else 1)


def _channel_dropout(x: Any, p: Any = 0.5, training: bool = True, data_format: str = "NC") -> Any:
    return dropout(x, p, [0, 1 if data_format.startswith("NC") else x.ndim - 1], training)


def _normal(mean: Any = 0.0, std: Any = 1.0, shape: Any = None) -> Any:
    given = [item for item in (mean, std) if torch.is_tensor(item)]
    if not given:
        return mean + std * torch.randn(as_list(shape), dtype=torch.complex64 if isinstance(mean, complex) else None)
    std = std.reshape(mean.shape) if len(given) == 2 else std
    noise = torch.randn(given[0].shape, dtype=torch.result_type(given[0], mean))
    return (mean + std * noise).to(torch.result_type(given[0], mean))


def _bounds(low: int, high: int | None) -> tuple[int, int]:
    return (0, low) if high is None else (low, high)


def _rrelu(x: Any, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = True) -> Any:
    return torch.where(x >= 0, x, x * (torch.empty_like(x).uniform_(lower, upper) if training else (lower + upper) / 2))


def _filled(name: str, x: Any, *parameters: Any) -> Any:
    return getattr(torch.empty_like(x), name)(*parameters)


_ALWAYS: Table = {
    "rand": lambda shape, dtype=None: torch.rand(as_list(shape), dtype=dtype),
    "randn standard_normal": lambda shape, dtype=None: torch.randn(as_list(shape), dtype=dtype),
    "uniform": lambda shape, dtype=None, min=-1.0, max=1.0: torch.empty(as_list(shape), dtype=dtype).uniform_(min, max),
    "normal": _normal,
    "log_normal": lambda mean=1.0, std=2.0, shape=None: _normal(mean, std, shape).exp(),
    "randint": lambda low=0, high=None, shape=(1,), dtype=None: torch.randint(*_bounds(low, high), shape, dtype=dtype),
    "randint_like": lambda x, low=0, high=None, dtype=None: torch.randint(*_bounds(low, high), x.shape).to(
        dtype or x.dtype
    ),
    "randperm": lambda n, dtype=torch.int64: torch.randperm(n).to(dtype),
    "bernoulli": lambda x, p=None: torch.bernoulli(x.detach()) if p is None else _filled("bernoulli_", x, p),
    "binomial": lambda count, prob: torch.binomial(*torch.broadcast_tensors(count.double(), prob.double())).long(),
    "poisson": lambda x: torch.poisson(x.detach()),
    "standard_gamma": lambda x: torch.distributions.Gamma(x.detach(), 1, validate_args=False).sample(),
    "multinomial": lambda x, num_samples=1, replacement=False: torch.multinomial(x, num_samples, replacement),
    "Tensor.bernoulli_": lambda x, p=0.5: _filled("bernoulli_", x, p),
    "Tensor.cauchy_": lambda x, loc=0, scale=1: _filled("cauchy_", x, loc, scale),
    "Tensor.exponential_": lambda x, lam=1.0: _filled("exponential_", x, lam),
    "Tensor.geometric_": lambda x, probs: (torch.rand_like(x).log() / torch.as_tensor(-probs).log1p()).to(x.dtype),
    "Tensor.log_normal_": lambda x, mean=1.0, std=2.0: _filled("log_normal_", x, mean, std),
    "Tensor.normal_": lambda x, mean=0.0, std=1.0: mean + std * torch.randn_like(x),
    "Tensor.uniform_": lambda x, min=-1.0, max=1.0: _filled("uniform_", x, min, max),
    "F.gumbel_softmax": lambda x, temperature=1.0, hard=False, axis=-1: F.gumbel_softmax(
        x, temperature, hard, dim=axis
    ),
}
_IN_TRAINING: Table = {
    "F.dropout": dropout,
    "F.dropout2d F.dropout3d": _channel_dropout,
    "F.alpha_dropout": lambda x, p=0.5, training=True: F.alpha_dropout(x, p, training),
    "F.feature_alpha_dropout": lambda x, p=0.5, training=True: F.feature_alpha_dropout(x, p, training),
    "F.rrelu": _rrelu,
}
ROWS = rows("", _ALWAYS | _IN_TRAINING)

_RATES = ("dropout", "dropout_p", "dropout_rate", "attn_dropout_rate", "dropout1_rate", "dropout2_rate")
_RANDOM = rows("", _ALWAYS)
IGNORE_THEIR_INPUT = frozenset(name for name in _RANDOM if name.endswith(("_", "_like")))
# For these APIs, the draws of one call are independent only along the listed axes.
_AXES: dict[str, Callable[[Arguments], Any]] = {
    "F.dropout": lambda given: given["axis"],
    "F.dropout2d": lambda given: [0, 1 if given["data_format"].startswith("NC") else -1],
    "F.dropout3d": lambda given: [0, 1 if given["data_format"].startswith("NC") else -1],
    "F.feature_alpha_dropout": lambda given: [0, 1],
}


def is_random(name: str, given: Arguments) -> bool:
    """Return whether a call gives random results. A dropout does so only in training, with a rate other than 0 or 1."""
    if name in _RANDOM or not given.get("training", True):
        return name in _RANDOM
    rates = [given.get(rate, 0) for rate in (*_RATES, *(("p",) if "dropout" in name else ()))]
    return name == "F.rrelu" or any(rate not in (0, 1) for rate in rates)


def independent_draws(name: str, given: Arguments, shape: tuple[int, ...]) -> int:
    """Return the number of independent random draws in a result or gradient of this shape."""
    if name not in ROWS and name != "incubate.F.fused_dropout_add":
        # This is a dropout inside a larger layer, which mixes the rows of each sample.
        return shape[0] if len(shape) > 2 else 1
    axes = _AXES[name](given) if name in _AXES else None
    return math.prod(shape if axes is None else (shape[axis] for axis in as_list(axes) if axis < len(shape)))
