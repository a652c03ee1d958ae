"""Where functions are defined, and the values without which a wrong kernel would give the right answer."""

import math
from typing import Any

import numpy as np

from pytest_fluxperf.workloads.paddle_api.inputs.draw import (
    Draw,
    Rules,
    anything,
    away_from_zero,
    between,
    distinct,
    one_of,
    sprinkled,
)
from pytest_fluxperf.workloads.paddle_api.lines.values import TensorSpec
from pytest_fluxperf.workloads.paddle_api.names import rows

_POSITIVE, _UNIT, _CHANCE = between(0.1, 4), between(-0.95, 0.95), between(0.05, 0.95)
_DIVISOR, _MODERATE, _WIDE = away_from_zero(0.25, 2), between(-3, 3), between(-8, 8)
_WITH_ZEROS = sprinkled(0, share=0.4)
_SPECIAL = sprinkled(math.nan, math.inf, -math.inf, share=0.5)


def _few(draw: Draw) -> Any:
    """Many are equal, to each other and to a literal operand."""
    literals = [value for value in draw.given.values() if type(value) in (int, float) and abs(value) < 100]
    return sprinkled(0, 1, *literals, share=0.6, among=between(-3, 3))(draw)


def _near_x(draw: Draw) -> Any:
    if draw.shape != draw.shape_of("x"):
        return anything(draw)
    changed = draw.rng.random(draw.shape) < 0.5
    return np.where(changed, anything(draw), draw.value("x"))


def _often_x(draw: Draw) -> Any:
    return draw.value("x") if draw.shape == draw.shape_of("x") and draw.rng.random() < 0.6 else _near_x(draw)


def _undecided(usual: bool) -> Any:
    """For `all` and `any`: about half of the results come out each way."""

    def rule(draw: Draw) -> Any:
        count = math.prod([draw.shape[axis] for axis in draw.numbers("axis")] or draw.shape)
        return (draw.rng.random(draw.shape) < 0.5 ** (1 / count)) == usual

    return rule


def _base(exponent: str) -> Any:
    def rule(draw: Draw) -> Any:
        power = draw.given[exponent]
        if isinstance(power, TensorSpec | complex) or not float(power).is_integer():
            return between(0.25, 2 if draw.spec.floating else 5)(draw)
        # Large powers must neither overflow nor vanish.
        reach = 2 ** min(1, 8 / max(abs(power), 1))
        return away_from_zero(1 / reach, reach)(draw) if draw.spec.floating else between(-5, 5)(draw)

    return rule


def _exponent(draw: Draw) -> Any:
    return between(-2, 2)(draw) if draw.spec.floating else between(0, 3)(draw)


def _shift(draw: Draw) -> Any:
    return between(0, np.iinfo(draw.spec.dtype).bits - 1)(draw)


def _castable(draw: Draw) -> Any:
    """A value that the target cannot hold converts differently from one compiler to the next."""
    target = str(getattr(draw.given["dtype"], "name", draw.given["dtype"]))
    return sprinkled(0, among=between(0 if target == "uint8" else -100, 100))(draw)


def _factors(draw: Draw) -> Any:
    """A long product of them stays near 1."""
    if not draw.spec.floating:
        return sprinkled(2, share=min(0.3, 8 / draw.spec.size), among=one_of(-1, 1))(draw)
    reach = 1 + min(1, 2 / math.sqrt(draw.spec.size))
    sizes = np.exp(draw.rng.uniform(-math.log(reach), math.log(reach), draw.shape))
    turns = np.exp(6j * draw.rng.random(draw.shape)) if "complex" in draw.spec.dtype else one_of(-1, 1)(draw)
    return sizes * turns


def _with_nans(draw: Draw) -> Any:
    return sprinkled(math.nan, share=0.2, among=lambda draw: distinct(draw).reshape(draw.shape))(draw)


def _repeating(draw: Draw) -> Any:
    return draw.rng.integers(0, 4, draw.shape)


def _with_a_mode(draw: Draw) -> Any:
    """One value is the most frequent in each slice, since APIs differ over a tie."""
    axis = draw.axis(-1)
    values = np.moveaxis(distinct(draw).reshape(draw.shape), axis, -1).copy()
    values[..., : values.shape[-1] // 2 + 1] = values[..., :1]
    return np.moveaxis(draw.rng.permuted(values, axis=-1), -1, axis)


def _ascending(draw: Draw) -> Any:
    return np.sort(anything(draw))


def _thinned(draw: Draw, rule: Any = anything) -> Any:
    return rule(draw) * (draw.rng.random(draw.shape) < 0.6)


def _thinned_sites(draw: Draw) -> Any:
    return distinct(draw).reshape(draw.shape) * (draw.rng.random((*draw.shape[:-1], 1)) < 0.7)


_TABLE: Rules = {
    "log log2 log10 log1p sqrt rsqrt digamma lgamma gammaln polygamma poisson standard_gamma": {"x": _POSITIVE},
    "asin acos atanh erfinv": {"x": _UNIT},
    "acosh": {"x": between(1.1, 5)},
    "tan": {"x": between(-1.4, 1.4)},
    "exp expm1 sinh cosh i0 i1 logsumexp logcumsumexp sin cos": {"x": _MODERATE},
    "logaddexp": {"x": _MODERATE, "y": _MODERATE},
    "logit bernoulli multinomial": {"x": _CHANCE},
    "multigammaln": {"x": lambda draw: _POSITIVE(draw) + draw.given["p"] // 2},
    "gammainc gammaincc": {"x": _POSITIVE, "y": _POSITIVE},
    "reciprocal Tensor.__rtruediv__ Tensor.__rdiv__ Tensor.__rmod__ Tensor.__rfloordiv__": {"x": _DIVISOR},
    "divide floor_divide mod floor_mod remainder": {"y": _DIVISOR},
    "Tensor.__truediv__ Tensor.__div__ Tensor.__floordiv__ Tensor.__mod__": {"y": _DIVISOR},
    "pow Tensor.__pow__": {"x": _base("y"), "y": _exponent},
    "Tensor.__rpow__": {"x": _exponent, "y": _base("x")},
    "ldexp": {"y": _MODERATE},
    "lcm gcd": {"x": between(-120, 120), "y": between(-120, 120)},
    "bitwise_left_shift bitwise_right_shift Tensor.__lshift__ Tensor.__rshift__": {"y": _shift},
    "Tensor.__rlshift__ Tensor.__rrshift__": {"x": _shift},
    "polar": {"abs": _POSITIVE},
    "prod cumprod": {"x": _factors},
    "vander": {"x": _MODERATE},
    "cast Tensor.astype": {"x": _castable},
    "clip clamp": {"min": between(-1, 0), "max": between(0.1, 1)},
    "ceil floor round trunc frac F.relu6 F.hardswish F.hardsigmoid F.hardtanh F.softplus": {"x": _WIDE},
    "equal not_equal greater_than greater_equal less less_than less_equal": {"x": _few, "y": _few},
    " ".join(f"Tensor.__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge")): {"x": _few, "y": _few},
    "isclose": {"y": _near_x},
    "allclose equal_all": {"y": _often_x},
    "isin": {"x": _few, "test_x": _few},
    "logical_and logical_or logical_xor logical_not": {"x": _WITH_ZEROS, "y": _WITH_ZEROS},
    "nonzero count_nonzero sign sgn heaviside Tensor.__nonzero__ Tensor.__bool__": {"x": _WITH_ZEROS},
    "where": {"condition": one_of(0, 1)},
    "masked_fill": {"mask": one_of(0, 1)},
    "isreal": {"x": sprinkled(1.5, share=0.5)},
    "isnan isinf isfinite isposinf isneginf nan_to_num": {"x": _SPECIAL},
    "nansum nanmean nanmedian": {"x": _with_nans},
    "quantile": {"x": distinct, "q": _CHANCE},
    "nanquantile": {"x": _with_nans, "q": _CHANCE},
    "all": {"x": _undecided(True)},
    "any": {"x": _undecided(False)},
    "max min argmax argmin sort argsort topk kthvalue median cummax cummin F.maxout": {"x": distinct},
    " ".join(f"F.{kind}max_pool{n}d" for kind in ("", "adaptive_", "fractional_") for n in "123"): {"x": distinct},
    "mode": {"x": _with_a_mode},
    "unique unique_consecutive": {"x": _repeating},
    "searchsorted bucketize": {"sorted_sequence": _ascending},
    "histogramdd": {"bins": _ascending, "weights": _POSITIVE},
    "histogram": {"input": _WIDE, "weight": _POSITIVE},
    "bincount": {"x": between(0, 20), "minlength": between(0, 30)},
    "normal log_normal": {"std": between(0.2, 1.5)},
    "binomial": {"count": between(1, 20), "prob": _CHANCE},
    "F.dropout F.dropout2d F.dropout3d Tensor.bernoulli_": {"p": _CHANCE},
    "Tensor.geometric_": {"probs": _CHANCE},
    "F.batch_norm F.instance_norm": {"running_var": _POSITIVE},
    "F.lp_pool1d F.lp_pool2d": {"x": _POSITIVE},
    "F.grid_sample": {"grid": between(-1.2, 1.2)},
    "signal.istft": {"window": between(0.5, 1.5)},
    "linalg.cov": {"fweights": lambda draw: draw.rng.integers(1, 5, draw.shape), "aweights": _POSITIVE},
    "linalg.matrix_rank": dict.fromkeys(("tol", "atol", "rtol"), between(0.01, 0.2)),
    "geometric.send_uv geometric.send_ue_recv": {"y": _DIVISOR},
    "incubate.F.fused_bias_act": {"dequant_scales": between(1e-5, 3e-5)},
}
_SPARSE: Rules = {
    "abs asinh atan deg2rad expm1 neg rad2deg sin sinh square tanh pow cast coalesce": {"x": _thinned},
    "matmul mv addmm reshape transpose slice sum F.relu F.relu6 F.leaky_relu F.softmax": {"x": _thinned},
    "asin atanh tan": {"x": lambda draw: _thinned(draw, _UNIT)},
    "log1p sqrt": {"x": lambda draw: _thinned(draw, _POSITIVE)},
    "isnan": {"x": sprinkled(math.nan, among=_thinned)},
    "add subtract multiply": {"x": _thinned, "y": _thinned},
    "divide": {"x": _DIVISOR, "y": _DIVISOR},
    "mask_as masked_matmul": {"mask": _thinned},
    "F.max_pool3d F.conv2d F.conv3d F.subm_conv2d F.subm_conv3d": {"x": _thinned_sites},
}
ROWS = rows("", _TABLE) | rows("sparse.", _SPARSE)
