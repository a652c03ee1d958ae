"""References for elementwise functions and operators."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from pytest_fluxperf.workloads.paddle_api.names import rows
from pytest_fluxperf.workloads.paddle_api.references.common import Table, as_float, promoted, tensor_like

_UNARY = """abs acos acosh angle asin asinh atan atanh bitwise_not ceil cos cosh deg2rad erf erfinv exp expm1
    floor i0 isfinite isinf isnan isneginf isposinf isreal lgamma log log10 log1p log2 neg negative
    positive rad2deg real reciprocal rsqrt sgn sigmoid signbit sin sinc sinh sqrt square tan tanh trunc"""
_BINARY = """bitwise_and bitwise_or bitwise_xor floor_divide fmax fmin gcd greater_equal hypot lcm less less_equal
    logaddexp logical_and logical_or logical_xor maximum minimum multiply nextafter not_equal remainder"""
_OPERATORS = "add sub mul truediv floordiv mod pow and or xor"


def _unary(function: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda x: function(x)


def _binary(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda x, y: function(x, tensor_like(y, x))


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    function = getattr(operator, f"__{name}__")

    def apply(x: Any, y: Any) -> Any:
        if torch.is_tensor(y) and x.dtype != y.dtype and torch.bool in (x.dtype, y.dtype):
            x, y = promoted(x, y)
        # Paddle has no complex number of half precision.
        x = x.float() if isinstance(y, complex) and x.dtype.itemsize == 2 else x
        return function(y, x) if reflected else function(x, y)

    return apply


def _right_shift(x: Any, y: Any, is_arithmetic: bool = True) -> Any:
    x, y = (tensor_like(x, y), y) if torch.is_tensor(y) else (x, tensor_like(y, x))
    if is_arithmetic or not x.dtype.is_signed:
        return x >> y
    # The first shift by one clears the sign bit. After that, an arithmetic shift equals a logical shift.
    return torch.where(y == 0, x, ((x >> 1) & torch.iinfo(x.dtype).max) >> (y - 1))


def _scale(x: Any, scale: Any = 1.0, bias: float = 0.0, bias_after_scale: bool = True, act: str | None = None) -> Any:
    scale = scale.item() if torch.is_tensor(scale) else scale
    wide = x
    if not (x.is_floating_point() or x.is_complex()):
        # Whole numbers stay exact as integers. Fractions are cut off in the result, and not before.
        wide, scale, bias = (x.double(), scale, bias) if scale % 1 or bias % 1 else (x, int(scale), int(bias))
    result = (wide * scale + bias if bias_after_scale else (wide + bias) * scale).to(x.dtype)
    return getattr(torch, act)(result) if act else result


def _clip(x: Any, min: Any = None, max: Any = None) -> Any:
    bounds = [bound.item() if torch.is_tensor(bound) and bound.numel() == 1 else bound for bound in (min, max)]
    if any(map(torch.is_tensor, bounds)):
        bounds = [bound if bound is None else tensor_like(bound, x) for bound in bounds]
    return x.clone() if min is None and max is None else x.clamp(*bounds)


def _frexp(x: Any) -> Any:
    exponent = torch.frexp(x.detach()).exponent.to(x.dtype)
    return x / 2**exponent, exponent


def _polygamma(x: Any, n: int) -> Any:
    """Compute polygamma from the zeta function, which has full precision. Torch's trigamma has only nine digits."""

    def exact(order: int) -> Any:
        at = as_float(x).detach()
        return (
            (-1) ** (order + 1) * math.factorial(order) * torch.special.zeta(order + 1, at) if order else at.digamma()
        )

    return exact(n) + exact(n + 1) * (x - x.detach())


def _atan2(x: Any, y: Any) -> Any:
    return torch.atan2(*(value if value.is_floating_point() else value.double() for value in (x, y)))


def _heaviside(x: Any, y: Any) -> Any:
    return torch.where(x == 0, y, (x > 0).to(x.dtype))


_TABLE: Table = {
    **{name: _unary(getattr(torch, name)) for name in _UNARY.split()},
    **{name: _unary(getattr(torch.special, name)) for name in ("gammaln", "i0e", "i1", "i1e")},
    **{name: _binary(getattr(torch, name)) for name in _BINARY.split()},
    **{f"Tensor.__{name}__": _operator(name) for name in f"{_OPERATORS} eq ne lt le gt ge".split()},
    **{f"Tensor.__r{name}__": _operator(name, reflected=True) for name in _OPERATORS.split()},
    "Tensor.__div__": _operator("truediv"),
    "Tensor.__rdiv__": _operator("truediv", reflected=True),
    "Tensor.__abs__": lambda x: x.abs(),
    "Tensor.__neg__": lambda x: -x,
    "Tensor.__pos__": lambda x: +x,
    "Tensor.__invert__ bitwise_invert": lambda x: ~x,
    "Tensor.__lshift__ bitwise_left_shift": lambda x, y, is_arithmetic=True: x << y,
    "Tensor.__rlshift__": lambda x, y, is_arithmetic=True: tensor_like(y, x) << x,
    "Tensor.__rshift__ bitwise_right_shift": _right_shift,
    "Tensor.__rrshift__": lambda x, y, is_arithmetic=True: _right_shift(y, x, is_arithmetic),
    "add": lambda x, y, alpha=1: torch.add(x, y, alpha=alpha),
    "subtract": lambda x, y, alpha=1: torch.sub(x, y, alpha=alpha),
    "divide": lambda x, y, rounding_mode=None: torch.div(x, y, rounding_mode=rounding_mode),
    "add_n": lambda inputs: inputs.clone() if torch.is_tensor(inputs) else sum(inputs[1:], inputs[0]),
    "mod floor_mod": _binary(torch.remainder),
    "pow": lambda x, y: x**y,
    "equal": _binary(torch.eq),
    "greater_than greater": _binary(torch.gt),
    "less_than": _binary(torch.lt),
    "copysign": lambda x, y: torch.copysign(x, y),
    "heaviside": _heaviside,
    "gammainc": _binary(torch.special.gammainc),
    "gammaincc": _binary(torch.special.gammaincc),
    "ldexp": lambda x, y: x * 2 ** y.to(torch.promote_types(as_float(x).dtype, as_float(y).dtype)),
    "sign": lambda x: x.sgn(),
    "logical_not": lambda x, out=None: x.logical_not(),
    "frac": lambda x: x - x.trunc(),
    "frexp": _frexp,
    "conj": lambda x: x.conj_physical(),
    "imag": lambda x: x.imag,
    "complex": lambda real, imag: torch.complex(real, imag),
    "polar": lambda abs, angle: torch.complex(abs * angle.cos(), abs * angle.sin()),
    "round": lambda x, decimals=0: x.round(decimals=decimals) if decimals else x.round(),
    "logit": lambda x, eps=None: torch.logit(x, eps or None),
    "polygamma": _polygamma,
    "digamma": lambda x: _polygamma(x, 0),
    "atan2": _atan2,
    "multigammaln": lambda x, p: torch.special.multigammaln(x, p),
    "stanh": lambda x, scale_a=0.67, scale_b=1.7159: scale_b * torch.tanh(scale_a * x),
    "scale": _scale,
    "increment": lambda x, value=1.0: _scale(x, 1, value),
    "clip clamp": _clip,
    "lerp": lambda x, y, weight: x + weight * (y - x),
    "nan_to_num": lambda x, nan=0.0, posinf=None, neginf=None: torch.nan_to_num(x, nan, posinf, neginf),
    "isclose": lambda x, y, rtol=1e-5, atol=1e-8, equal_nan=False: torch.isclose(x, y, rtol, atol, equal_nan),
    "cast Tensor.astype": lambda x, dtype: x.to(dtype),
}
ROWS = rows("", _TABLE)
