"""The special values of `special_values`: what they are, which inputs take them, and where in a tensor they go."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from pytest_fluxperf.workloads.paddle_api.inputs import domains, rules_for
from pytest_fluxperf.workloads.paddle_api.lines.values import COMPLEXES, TensorSpec
from pytest_fluxperf.workloads.paddle_api.names import rows

INFINITIES, NAN, ZEROS, DENORMALS, LARGEST, TIES = KINDS = (
    "infinities",
    "NaN",
    "signed zeros",
    "denormals",
    "the largest values",
    "ties",
)
_EXTREME = (INFINITIES, NAN, LARGEST)
# For each dtype: the smallest denormal number, the smallest normal number and the largest number.
_LIMITS = {
    "float16": (2.0**-24, 2.0**-14, 65504.0),
    "bfloat16": (2.0**-133, 2.0**-126, (2 - 2.0**-7) * 2.0**127),
    "float32": (2.0**-149, 2.0**-126, (2 - 2.0**-23) * 2.0**127),
    "float64": (2.0**-1074, 2.0**-1022, (2 - 2.0**-52) * 2.0**1023),
}
_LIMITS |= {"complex64": _LIMITS["float32"], "complex128": _LIMITS["float64"]}

# These are the kinds for which an API's result is not defined. A name that ends in a dot is a namespace.
_UNDEFINED: dict[str, tuple[str, ...]] = rows(
    "",
    {
        # A sparse tensor stores no zero, and so no sign of one.
        "sparse.": (*_EXTREME, ZEROS),
        # The first operand must be positive.
        "gammainc gammaincc": (ZEROS, DENORMALS),
        # C leaves the exponent of these open, and Paddle documents that a search puts them after the end.
        "frexp searchsorted bucketize": (INFINITIES, NAN),
        # Interpolation subtracts one infinity from another in some formulas, and not in others.
        "quantile nanquantile median nanmedian lerp": (INFINITIES,),
        # The input must be in order, a tie has no winner, or the values are boxes, positions and bounds.
        "mode histogram histogramdd histogram_bin_edges vision.ops. linalg.eig linalg.eigvals linalg.cov "
        "linalg.corrcoef linalg.lu_unpack linalg.lstsq F.affine_grid": KINDS,
        # Every algorithm spreads a NaN or an overflow over other elements, each in its own way.
        "fft. signal. incubate. F.interpolate F.upsample F.grid_sample F.scaled_dot_product_attention "
        "F.flashmask_attention F.sparse_attention linalg.matrix_exp linalg.solve linalg.triangular_solve "
        "linalg.cholesky_solve linalg.householder_product linalg.ormqr F.conv1d F.conv2d F.conv3d F.conv1d_transpose "
        "F.conv2d_transpose F.conv3d_transpose": _EXTREME,
        # NaN has no place in an order, and the libraries disagree about its sign and about whether two are the same.
        "unique unique_consecutive sign sgn heaviside signbit copysign": (NAN,),
    },
)
_BOUNDS = frozenset({"min", "max", "scale", "p", "q", "dx", "sorted_sequence"})


def takers(
    kind: str, name: str, operands: Mapping[TensorSpec, str], given: Mapping[str, Any], reduces: bool
) -> list[TensorSpec]:
    """Return the operands that get this kind of values. `operands` gives the parameter of each.

    Labels, probabilities, boxes and matrices with a structure keep their values, since others would be invalid.
    """
    namespaces = [name[: match.end()] for match in re.finditer(r"\.", name)]
    if any(kind in _UNDEFINED.get(key, ()) for key in (name, *namespaces)):
        return []
    # Complex arithmetic with infinite parts is optional in C, and compilers differ.
    is_complex = any(spec.dtype in COMPLEXES for spec in operands) or complex in map(type, given.values())
    if kind in (*_EXTREME, DENORMALS) and (is_complex or name == "polar"):
        return []
    # A norm with p=0 counts elements, and the libraries disagree on whether NaN counts.
    if (kind in _EXTREME and _converts_to_integers(name, given)) or (kind == NAN and given.get("p") == 0):
        return []
    if given.get("assume_unique"):
        # The call promises distinct elements, and special values repeat.
        return []
    if reduces and not all(spec.size for spec in operands):
        # A sum of no terms is 0, but a formula that multiplies it by another operand's NaN is not.
        return []
    if kind == LARGEST and reduces and any(spec.dtype == "float64" for spec in operands):
        # The reference's own sums would overflow, and there is no wider dtype to check it in.
        return []
    ruled, ranges = rules_for(name), domains.ROWS.get(name, {})
    return [
        spec
        for spec, parameter in operands.items()
        if spec.size
        and parameter not in _BOUNDS
        and (
            parameter not in ruled
            or (parameter in ranges and parameter in ("x", "y"))
            or _is_logits(name, given, parameter)
        )
    ]


def _is_logits(name: str, given: Mapping[str, Any], parameter: str) -> bool:
    return name == "F.cross_entropy" and parameter == "input" and bool(given["use_softmax"])


def _converts_to_integers(name: str, given: Mapping[str, Any]) -> bool:
    """Return whether a call converts floats to integers, which is undefined for those that the dtype cannot hold."""
    target = given.get("dtype")
    if "int" in str(getattr(target, "name", target)) and name not in ("argmax", "argmin", "cummax", "cummin", "unique"):
        return True
    first = next(iter(given.values()), None)
    return name == "Tensor.__int__" or (name == "Tensor.__setitem__" and not getattr(first, "floating", True))


def placed(
    kind: str, spec: TensorSpec, order: int, given: Mapping[str, Any], reduces: bool, seed: int
) -> tuple[Any, Any]:
    """Return the flat indices in a tensor that get special values, and those values.

    `order` counts the tensors of the line that take them.
    """
    values = np.array(_values(kind, spec.dtype, given, reduces))
    if not (reduces and kind in _EXTREME):
        # Each tensor cycles through the values and one ordinary element. The first cycle is the same in all, and each
        # later one is shifted, so two operands meet in every combination.
        index, period = np.arange(spec.size), len(values) + 1
        slots = (index + order * (index // period)) % period
        return index[slots < len(values)], values[slots[slots < len(values)]]
    # A single extreme value decides a whole sum, so only the first operand gets a few. If it has several rows, the
    # first is filled, as a mask would fill it.
    row = spec.shape[-1] if spec.shape and spec.shape[-1] < spec.size else 0
    others = row + np.random.default_rng(seed).choice(spec.size - row, min(len(values), spec.size - row), False)
    places = np.concatenate((np.arange(row), others))[: 0 if order else None]
    return places, np.concatenate((np.full(row, values[0]), values))[: len(places)]


def _values(kind: str, dtype: str, given: Mapping[str, Any], reduces: bool) -> list[float]:
    least, normal, most = _LIMITS[dtype]
    if kind == LARGEST:
        # The square of the first overflows, and the exponential of the second. A sum gets no value whose overflow would
        # depend on the order of its terms.
        large = [4 * math.sqrt(most), -1.5 * math.log(most), 1.5 * math.log(most), -3 * math.sqrt(most)]
        return large if reduces else [*large, most, -most]
    if kind == TIES:
        # These are equal to each other, to the call's thresholds and bounds, or halfway between two integers.
        literals = [value for value in given.values() if type(value) in (int, float) and abs(value) < 100]
        return [1, 1, -1, 0.5, -0.5, 1.5, 2.5, *([] if reduces else [v for v in literals if v * 16 % 1 == 0])]
    return {
        INFINITIES: [-math.inf, math.inf],
        NAN: [math.nan],
        ZEROS: [-0.0, 0.0],
        DENORMALS: [normal / 2, -normal / 4, least, -least],
    }[kind]
