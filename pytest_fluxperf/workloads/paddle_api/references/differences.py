"""The intended differences between Paddle and Torch that a reference cannot express."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pytest_fluxperf.workloads.paddle_api.names import rows


@dataclass(frozen=True)
class Difference:
    reason: str
    keeps_dtype: bool = False
    """Whether the result has the dtype of the first input."""
    constant: tuple[str, ...] = ()
    """The parameters that have no gradient."""
    float32_attributes: bool = False
    """Whether the numbers among the arguments may be rounded to float32."""


def _no_gradient(*parameters: str) -> Difference:
    return Difference("Paddle's operator defines no gradient for it", constant=parameters)


_TABLE = {
    "diag_embed": _no_gradient("input"),
    "nextafter linalg.lstsq linalg.eigvals sparse.coalesce Tensor.coalesce": _no_gradient("x", "y"),
    "linalg.ormqr": _no_gradient("x", "tau", "y"),
    "diagonal_scatter Tensor.fill_diagonal_tensor": _no_gradient("y"),
    "gammainc gammaincc": _no_gradient("x"),
    "lerp": _no_gradient("weight"),
    "trapezoid cumulative_trapezoid": _no_gradient("dx"),
    "nn.utils.parameters_to_vector": _no_gradient("parameters"),
    "F.binary_cross_entropy_with_logits": _no_gradient("label", "pos_weight"),
    "F.binary_cross_entropy F.kl_div F.log_loss F.sigmoid_focal_loss "
    "F.cross_entropy F.softmax_with_cross_entropy": Difference("Paddle takes labels for data", constant=("label",)),
    "F.dropout F.dropout2d F.dropout3d": Difference(
        "the rate is a float32 attribute, even when a tensor gives it", constant=("p",), float32_attributes=True
    ),
    "addmm diag stanh F.celu F.elu F.selu F.hardsigmoid F.hardtanh F.hardshrink F.softshrink F.softplus F.rrelu "
    "F.thresholded_relu F.leaky_relu F.label_smooth F.batch_norm F.instance_norm F.layer_norm F.group_norm "
    "vision.ops.psroi_pool": Difference(
        "Paddle's operator declares its attributes as float32", float32_attributes=True
    ),
    "copysign": Difference("Paddle keeps an integer dtype, which Torch promotes", keeps_dtype=True),
}
DIFFERENCES = rows("", _TABLE)

# With one of these arguments the gradient is meant to be something else than the derivative of the result.
_RESCALING = ("norm_by_times", "fastemit_lambda", "scale_grad_by_freq")
_ONE_DTYPE = """F.linear F.bilinear F.hsigmoid_loss F.log_loss F.sigmoid_focal_loss F.softmax_with_cross_entropy add_n
    concat dot heaviside lerp linalg.triangular_solve put_along_axis multiplex incubate.F.swiglu"""


def is_derivative(name: str, given: Mapping[str, Any]) -> bool:
    """Return whether the gradient of a call is the derivative of the results, as they are compared."""
    if "lowrank" in name or any(given.get(parameter) for parameter in _RESCALING):
        return False
    return not (name == "F.embedding" and given.get("max_norm"))


def takes_one_dtype(name: str, first_dtype: str) -> bool:
    """Return whether Paddle may refuse mixed dtypes, although the reference accepts them.

    Torch's own function refuses them, Torch has none, or Paddle documents the limit. Torch's norms do take float32
    weights for a 16-bit input.
    """
    if name in ("F.layer_norm", "F.group_norm", "F.instance_norm"):
        return not first_dtype.endswith("16")
    return name in _ONE_DTYPE.split() or name.startswith(("geometric.", "sparse.", "vision.ops."))


def takes_hermitian(name: str, given: Mapping[str, Any]) -> bool:
    """Return whether a call is defined only for a Hermitian matrix."""
    return name in ("linalg.eigh", "linalg.eigvalsh", "linalg.cholesky") or bool(given.get("hermitian"))
