"""The printer that turns a `Call` back into a config line, in PaddleAPITest's own layout."""

import math
from typing import Any

from pytest_fluxperf.workloads.paddle_api.lines.values import Call, DType, Place, TensorSpec


def line_of(call: Call) -> str:
    """Return a line that parses to this call."""
    words = [*map(_text, call.args), *(f"{name}={_text(value)}" for name, value in call.kwargs.items())]
    return f"{call.api}({''.join(word + ', ' for word in words)})"


def _text(value: Any) -> str:
    if isinstance(value, TensorSpec):
        place = f",place={_text(value.place)}" if value.place else ""
        strides = f",is_contiguous=False,strides={list(value.strides)}" if value.strides else ""
        return f'Tensor({list(value.shape)},"{value.dtype}"{place}{strides})'
    if isinstance(value, list | tuple):
        items = "".join(_text(item) + "," for item in value)
        return f"list[{items}]" if isinstance(value, list) else f"tuple({items})"
    if isinstance(value, DType):
        forms = {"python": f"type({value.name})", "numpy": f"type(numpy.{value.name})"}
        return forms.get(value.form, f"{value.form}({value.name})")
    if isinstance(value, Place):
        return "Place(cpu)" if value == Place("cpu") else f"Place({value.kind}:{value.index})"
    if isinstance(value, slice):
        return f"slice({value.start},{value.stop},{value.step})"
    if isinstance(value, complex):
        return f"complex({_text(value.real)},{_text(value.imag)})"
    if isinstance(value, str):
        return f"'{value}'" if '"' in value else f'"{value}"'
    if isinstance(value, float) and math.isinf(value):
        return "math.inf" if value > 0 else "-math.inf"
    return repr(value)
