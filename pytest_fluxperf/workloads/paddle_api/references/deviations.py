"""The places where a reference follows Paddle's documentation and not Torch. A line's detail names those that apply.

A row belongs here only if the docstring of Paddle's function states it, or its example plainly shows it. Anywhere else
the reference does what Torch does. Other names, orders and defaults of parameters are not listed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pytest_fluxperf.workloads.paddle_api.lines.values import TensorSpec, leaves
from pytest_fluxperf.workloads.paddle_api.references.common import Arguments


@dataclass(frozen=True)
class Deviation:
    text: str
    applies: Callable[[Arguments], Any] = lambda given: True


def _is_integer(value: Any) -> bool:
    return isinstance(value, TensorSpec) and not value.floating


def _rank(value: Any) -> int:
    return len(value.shape) if isinstance(value, TensorSpec) else 0


def _copies_a_size(given: Arguments) -> bool:
    return isinstance(given["x"], TensorSpec) and given["x"].size > 0 and 0 in leaves(given["shape"])


def _pads_from_the_first_axis(given: Arguments) -> bool:
    whole = isinstance(given["pad"], list | tuple) and len(given["pad"]) == 2 * _rank(given["x"])
    return bool(whole and given["mode"] == "constant" and given["pad_from_left_axis"])


_ROWS: list[tuple[str, Deviation]] = [
    ("reshape sparse.reshape", Deviation("a size of 0 copies the input's size", _copies_a_size)),
    ("F.pad", Deviation("the padding starts at the first axis", _pads_from_the_first_axis)),
    (
        "as_strided Tensor.set_",
        Deviation("the offset counts bytes (the example of set_)", lambda given: given["offset"]),
    ),
    ("gather", Deviation("the index selects whole slices")),
    ("scatter", Deviation("the rows are set to 0 before the updates are added", lambda given: not given["overwrite"])),
    ("put_along_axis", Deviation("the indices are broadcast", lambda given: given["broadcast"])),
    (
        "F.embedding",
        Deviation("the row of padding_idx reads as zeros", lambda given: given["padding_idx"] is not None),
    ),
    ("F.one_hot", Deviation("the result is float32")),
    ("full", Deviation("an integer fills a float32 tensor", lambda g: type(g["fill_value"]) is int and not g["dtype"])),
    ("equal", Deviation("the result has a value for each element")),
    ("mean prod trace copysign scale", Deviation("integers keep their dtype", lambda given: _is_integer(given["x"]))),
    ("atan2", Deviation("integers give float64", lambda given: _is_integer(given["x"]))),
    ("frexp", Deviation("the exponent has the input's dtype")),
    ("histogram", Deviation("the counts are int64", lambda given: given["weight"] is None and not given["density"])),
    ("binomial", Deviation("the result is int64")),
    ("Tensor.geometric_", Deviation("the draws are not rounded to whole numbers (its example)")),
    ("median nanmedian", Deviation("the two middle values are averaged", lambda given: given["mode"] == "avg")),
    ("mode", Deviation("the index is that of the last occurrence (its example)")),
    (
        "unique_consecutive",
        Deviation("the input is flattened first", lambda given: given["return_inverse"] and given["axis"] is None),
    ),
    ("renorm", Deviation("the new norm is exactly max_norm")),
    ("sparse.sum", Deviation("the sum of all elements has the shape [1] (its example)", lambda g: g["axis"] is None)),
    ("dot", Deviation("each row has a product of its own", lambda given: _rank(given["x"]) == 2)),
    ("tensordot", Deviation("the longer list of axes completes the other", lambda g: type(g["axes"]) is not int)),
    ("linalg.slogdet", Deviation("the sign and the logarithm are one tensor")),
    (
        " ".join(f"F.{kind}max_pool{rank}d" for kind in ("", "adaptive_", "fractional_") for rank in "123"),
        Deviation("the indices may be int32 (see max_unpool2d)", lambda given: given["return_mask"]),
    ),
    (
        "F.fractional_max_pool2d F.fractional_max_pool3d",
        Deviation("window i starts at ceil(alpha * (i + u) - 1)", lambda given: not given["kernel_size"]),
    ),
    (
        "F.interpolate F.upsample",
        Deviation(
            "align_mode=1 reads output i at i * ratio",
            lambda g: g["align_mode"] == 1 and str(g["mode"]).lower().endswith("linear") and not g["align_corners"],
        ),
    ),
    (
        "F.instance_norm",
        Deviation("the running statistics are ignored", lambda given: not given["use_input_stats"]),
    ),
    ("F.hardsigmoid", Deviation("the slope is 0.1666667, and not 1/6", lambda given: given["slope"] == 0.1666667)),
    ("F.dropout", Deviation("inference scales the input down", lambda given: given["mode"] != "upscale_in_train")),
    ("F.smooth_l1_loss", Deviation("this is the Huber loss", lambda given: given["is_huber"] and given["delta"] != 1)),
    (
        "F.cross_entropy",
        Deviation(
            "a sample with a soft label has one weight",
            lambda given: given["weight"] is not None and (given["soft_label"] or given["label_smoothing"]),
        ),
    ),
    (
        "F.cross_entropy",
        Deviation(
            "the loss keeps the class axis",
            lambda given: given["reduction"] == "none" and _rank(given["label"]) == _rank(given["input"]),
        ),
    ),
    ("F.ctc_loss", Deviation("log_probs goes through the softmax first")),
    ("F.rnnt_loss", Deviation("the input holds log-probabilities, on the CPU")),
    ("vision.ops.psroi_pool", Deviation("the boxes are rounded as in R-FCN")),
    (
        "incubate.F.fused_rotary_position_embedding",
        Deviation("the neox style rotates neighbouring pairs", lambda given: given["use_neox_rotary_style"]),
    ),
]
_DEVIATIONS: dict[str, list[Deviation]] = {}
for _names, _deviation in _ROWS:
    for _name in _names.split():
        _DEVIATIONS.setdefault(_name, []).append(_deviation)


def deviations_of(name: str, given: Arguments) -> list[str]:
    """Return the documented deviations from Torch that apply to a call."""
    return [deviation.text for deviation in _DEVIATIONS.get(name, ()) if given and deviation.applies(given)]
