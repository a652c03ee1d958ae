"""Input rules for axes, sizes and counts that a line gives as tensors."""

import math
from typing import Any

import numpy as np

from pytest_fluxperf.workloads.paddle_api.inputs.draw import Draw, Rule, Rules, between, number_list, one_of
from pytest_fluxperf.workloads.paddle_api.names import rows

_SMALL = one_of(1, 2, 3, 4)


def _axes(draw: Draw, slots: list[Any]) -> list[int]:
    rank, rng = max(len(draw.first), 1), draw.common_rng()
    free = [axis for axis in rng.permutation(rank) if axis not in slots and axis - rank not in slots]
    return [free.pop() - rank * rng.integers(2) if slot is None else slot for slot in slots]


def _factors(total: int, slots: list[Any]) -> list[int]:
    """Fill the slots that are None, so that the product of all slots is `total`."""
    rest = total // max(math.prod(slot for slot in slots if slot and slot > 0), 1)
    open_slots = [position for position, slot in enumerate(slots) if slot is None]
    filled = list(slots)
    for position in open_slots:
        last = position == open_slots[-1] and -1 not in slots
        filled[position] = rest if last else next((n for n in (2, 3, 5, 7) if rest % n == 0), 1)
        rest //= max(filled[position], 1)
    return filled


def _reshape_sizes(draw: Draw, slots: list[Any]) -> list[int]:
    return _factors(math.prod(draw.first), [draw.first[i] if slot == 0 else slot for i, slot in enumerate(slots)])


def _expand_sizes(draw: Draw, slots: list[Any]) -> list[int]:
    return [2 if size == 1 else size for size in (1,) * (len(slots) - len(draw.first)) + draw.first]


def _split_axis(draw: Draw) -> int:
    """Return an axis whose size fits the parts that the call splits it into."""
    parts = draw.given.get("num_or_sections", draw.given.get("chunks"))
    if isinstance(parts, int):
        return next(axis for axis, size in enumerate(draw.first) if size % parts == 0)
    known = all(isinstance(part, int) and part >= 0 for part in parts) if isinstance(parts, list | tuple) else False
    return draw.first.index(sum(parts) if known else max(draw.first))


def _sections(draw: Draw, slots: list[Any]) -> list[int]:
    rest = draw.first[draw.axis()] - sum(slot for slot in slots if slot and slot > 0)
    sharing = [position for position, slot in enumerate(slots) if slot in (None, -1)]
    return [rest // len(sharing) + (rest % len(sharing) if i == sharing[0] else 0) for i in range(len(slots))]


def _bounds(fraction: float) -> Rule:
    return number_list(lambda draw, slots: [math.ceil(draw.first[axis] * fraction) for axis in draw.given["axes"]])


def _grid(draw: Draw) -> Any:
    return [draw.first[0], 2, 3, 4, 5][: draw.spec.size]


def _transposed_size(draw: Draw, slots: list[Any]) -> Any:
    spatial = draw.first[2:] if draw.given["data_format"].startswith("NC") else draw.first[1:-1]
    stride, padding, dilation = (np.array(draw.given[name]) for name in ("stride", "padding", "dilation"))
    return (np.array(spatial) - 1) * stride - 2 * padding + dilation * (np.array(draw.shape_of("weight")[2:]) - 1) + 1


def _tensordot_axes(draw: Draw) -> Any:
    if not draw.shape:
        return 1
    return np.arange(draw.shape[-1]) + np.zeros(draw.shape, int)


BY_PARAMETER: dict[str, Rule] = {
    "axis": number_list(_axes),
    **dict.fromkeys(("shape", "repeat_times", "repeats", "num_rows", "num_columns", "shifts"), _SMALL),
    **dict.fromkeys(("size", "output_size", "num", "num_classes", "out_size"), one_of(3, 4, 5, 6, 7, 8)),
    **dict.fromkeys(("pad", "padding"), between(0, 1)),
    "scale_factor": one_of(2, 3),
    "starts": _bounds(0.2),
    "ends": _bounds(0.9),
    "strides": between(1, 2),
}
_TABLE: Rules = {
    "reshape": {"shape": number_list(_reshape_sizes)},
    "unflatten": {"shape": number_list(lambda draw, slots: _factors(draw.first[draw.axis()], slots))},
    "expand broadcast_to": {"shape": number_list(_expand_sizes)},
    "split chunk": {"axis": _split_axis, "num_or_sections": number_list(_sections)},
    "concat": {"axis": lambda draw: int(np.argmax(np.ptp([item.shape for item in draw.given["x"]], axis=0)))},
    "unsqueeze": {"axis": lambda draw: between(0, len(draw.first))(draw)},
    "gather": {"axis": lambda draw: between(0, len(draw.first) - 1)(draw)},
    "crop": {
        "shape": number_list(lambda draw, slots: [(size + 1) // 2 for size in draw.first]),
        "offsets": lambda draw: 0 if draw.shape_of("shape") == () else np.array(draw.first) // 2,
    },
    "topk": {"k": lambda draw: between(1, draw.first[draw.axis(-1)])(draw)},
    "tensordot": {"axes": _tensordot_axes},
    "arange": {"start": one_of(0, 1, 2), "end": one_of(7, 10, 12), "step": one_of(1, 2)},
    "linspace logspace": {"start": between(-2, 0), "stop": between(1, 3), "base": between(2, 4)},
    "full full_like": {"fill_value": between(1, 100)},
    "scale": {"scale": between(1, 3)},
    "F.affine_grid": {"out_shape": _grid},
    "F.conv1d_transpose F.conv2d_transpose F.conv3d_transpose": {"output_size": number_list(_transposed_size)},
}
ROWS = rows("", _TABLE)
