"""Input rules that keep values within a function's domain, and add the values that expose a wrong kernel."""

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
    mixed_with,
    one_of,
)
from pytest_fluxperf.workloads.paddle_api.lines.values import TensorSpec
from pytest_fluxperf.workloads.paddle_api.names import rows

_POSITIVE, _UNIT, _PROB = between(0.1, 4), between(-0.95, 0.95), between(0.05, 0.95)
_DIVISOR, _MODERATE, _WIDE = away_from_zero(0.25, 2), between(-3, 3), between(-8, 8)
_WITH_ZEROS = mixed_with(0, share=0.4)
_SPECIAL = mixed_with(math.nan, math.inf, -math.inf, share=0.5)


def _with_ties(draw: Draw) -> Any:
    """Draw values of which many are equal to each other, or to a literal operand."""
    literals = [value for value in draw.given.values() if type(value) in (int, float) and abs(value) < 100]
    return mixed_with(0, 1, *literals, share=0.6, among=between(-3, 3))(draw)


def _partly_x(draw: Draw) -> Any:
    """Draw values of which about half are equal to those of `x`."""
    if draw.shape != draw.shape_of("x"):
        return anything(draw)
    changed = draw.rng.random(draw.shape) < 0.5
    return np.where(changed, anything(draw), draw.value("x"))


def _often_x(draw: Draw) -> Any:
    """Return exactly the values of `x` for 60% of the lines, and partly equal values for the others."""
    return draw.value("x") if draw.shape == draw.shape_of("x") and draw.rng.random() < 0.6 else _partly_x(draw)


def _half_true(usual: bool) -> Any:
    """Return a rule for `all` or `any` with which about half of the results are true."""

    def rule(draw: Draw) -> Any:
        count = math.prod([draw.shape[axis] for axis in draw.numbers("axis")] or draw.shape)
        return (draw.rng.random(draw.shape) < 0.5 ** (1 / count)) == usual

    return rule


def _base(exponent: str) -> Any:
    """Return a rule for the base of a power, whose exponent is the parameter named `exponent`."""

    def rule(draw: Draw) -> Any:
        power = draw.given[exponent]
        if isinstance(power, TensorSpec | complex) or not float(power).is_integer():
            return between(0.25, 2 if draw.spec.floating else 5)(draw)
        # Large powers must neither overflow nor vanish.
        limit = 2 ** min(1, 8 / max(abs(power), 1))
        return away_from_zero(1 / limit, limit)(draw) if draw.spec.floating else between(-5, 5)(draw)

    return rule


def _exponent(draw: Draw) -> Any:
    return between(-2, 2)(draw) if draw.spec.floating else between(0, 3)(draw)


def _shift(draw: Draw) -> Any:
    return between(0, np.iinfo(draw.spec.dtype).bits - 1)(draw)


def _castable(draw: Draw) -> Any:
    """Draw values that the target dtype can hold. Compilers differ in how they convert any other value."""
    target = str(getattr(draw.given["dtype"], "name", draw.given["dtype"]))
    return mixed_with(0, among=between(0 if target == "uint8" else -100, 100))(draw)


def _factors(draw: Draw) -> Any:
    """Draw values whose product stays near 1, even when there are many."""
    if not draw.spec.floating:
        return mixed_with(2, share=min(0.3, 8 / draw.spec.size), among=one_of(-1, 1))(draw)
    limit = 1 + min(1, 2 / math.sqrt(draw.spec.size))
    sizes = np.exp(draw.rng.uniform(-math.log(limit), math.log(limit), draw.shape))
    phases = np.exp(6j * draw.rng.random(draw.shape)) if "complex" in draw.spec.dtype else one_of(-1, 1)(draw)
    return sizes * phases


def _with_nans(draw: Draw) -> Any:
    return mixed_with(math.nan, share=0.2, among=lambda draw: distinct(draw).reshape(draw.shape))(draw)


def _repeating(draw: Draw) -> Any:
    return draw.rng.integers(0, 4, draw.shape)


def _with_a_mode(draw: Draw) -> Any:
    """Draw values so that one is the most frequent in each slice, because APIs break a tie in different ways."""
    axis = draw.axis(-1)
    values = np.moveaxis(distinct(draw).reshape(draw.shape), axis, -1).copy()
    values[..., : values.shape[-1] // 2 + 1] = values[..., :1]
    return np.moveaxis(draw.rng.permuted(values, axis=-1), -1, axis)


def _ascending(draw: Draw) -> Any:
    return np.sort(anything(draw))


def _sparse(draw: Draw, rule: Any = anything) -> Any:
    """Draw values with a rule, and set about 40% of them to 0."""
    return rule(draw) * (draw.rng.random(draw.shape) < 0.6)


def _sparse_sites(draw: Draw) -> Any:
    """Draw distinct values, and set all channels to 0 at about 30% of the positions."""
    return distinct(draw).reshape(draw.shape) * (draw.rng.random((*draw.shape[:-1], 1)) < 0.7)


_TABLE: Rules = {
    "log log2 log10 log1p sqrt rsqrt digamma lgamma gammaln polygamma poisson standard_gamma": {"x": _POSITIVE},
    "asin acos atanh erfinv": {"x": _UNIT},
    "acosh": {"x": between(1.1, 5)},
    "tan": {"x": between(-1.4, 1.4)},
    "exp expm1 sinh cosh i0 i1 logsumexp logcumsumexp sin cos": {"x": _MODERATE},
    "logaddexp": {"x": _MODERATE, "y": _MODERATE},
    "logit bernoulli multinomial": {"x": _PROB},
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
    "equal not_equal greater_than greater_equal less less_than less_equal": {"x": _with_ties, "y": _with_ties},
    " ".join(f"Tensor.__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge")): {"x": _with_ties, "y": _with_ties},
    "isclose": {"y": _partly_x},
    "allclose equal_all": {"y": _often_x},
    "isin": {"x": _with_ties, "test_x": _with_ties},
    "logical_and logical_or logical_xor logical_not": {"x": _WITH_ZEROS, "y": _WITH_ZEROS},
    "nonzero count_nonzero sign sgn heaviside Tensor.__nonzero__ Tensor.__bool__": {"x": _WITH_ZEROS},
    "where": {"condition": one_of(0, 1)},
    "masked_fill": {"mask": one_of(0, 1)},
    "isreal": {"x": mixed_with(1.5, share=0.5)},
    "isnan isinf isfinite isposinf isneginf nan_to_num": {"x": _SPECIAL},
    "nansum nanmean nanmedian": {"x": _with_nans},
    "quantile": {"x": distinct, "q": _PROB},
    "nanquantile": {"x": _with_nans, "q": _PROB},
    "all": {"x": _half_true(True)},
    "any": {"x": _half_true(False)},
    "max min argmax argmin sort argsort topk kthvalue median cummax cummin F.maxout": {"x": distinct},
    " ".join(f"F.{kind}max_pool{n}d" for kind in ("", "adaptive_", "fractional_") for n in "123"): {"x": distinct},
    "mode": {"x": _with_a_mode},
    "unique unique_consecutive": {"x": _repeating},
    "searchsorted bucketize": {"sorted_sequence": _ascending},
    "histogramdd": {"bins": _ascending, "weights": _POSITIVE},
    "histogram": {"input": _WIDE, "weight": _POSITIVE},
    "bincount": {"x": between(0, 20), "minlength": between(0, 30)},
    "normal log_normal": {"std": between(0.2, 1.5)},
    "binomial": {"count": between(1, 20), "prob": _PROB},
    "F.dropout F.dropout2d F.dropout3d Tensor.bernoulli_": {"p": _PROB},
    "Tensor.geometric_": {"probs": _PROB},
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
    "abs asinh atan deg2rad expm1 neg rad2deg sin sinh square tanh pow cast coalesce": {"x": _sparse},
    "matmul mv addmm reshape transpose slice sum F.relu F.relu6 F.leaky_relu F.softmax": {"x": _sparse},
    "asin atanh tan": {"x": lambda draw: _sparse(draw, _UNIT)},
    "log1p sqrt": {"x": lambda draw: _sparse(draw, _POSITIVE)},
    "isnan": {"x": mixed_with(math.nan, among=_sparse)},
    "add subtract multiply": {"x": _sparse, "y": _sparse},
    "divide": {"x": _DIVISOR, "y": _DIVISOR},
    "mask_as masked_matmul": {"mask": _sparse},
    "F.max_pool3d F.conv2d F.conv3d F.subm_conv2d F.subm_conv3d": {"x": _sparse_sites},
}
ROWS = rows("", _TABLE) | rows("sparse.", _SPARSE)
