"""The references, which compute in Torch what each Paddle API should return.

A reference is a function with the parameters and defaults that Paddle documents. It gets Torch's tensors and dtypes. A
size, axis or count that the line gives as a tensor arrives as plain numbers.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from pytest_fluxperf.workloads.paddle_api.names import candidates
from pytest_fluxperf.workloads.paddle_api.references import (
    activations,
    attention,
    convolution,
    creation,
    detection,
    elementwise,
    fused,
    graphs,
    indexing,
    linalg,
    losses,
    norms,
    pooling,
    reductions,
    regions,
    resampling,
    sampling,
    searching,
    sequence_losses,
    shapes,
    sparse,
    spectral,
)

_POINTWISE = (activations, creation, elementwise, indexing, shapes)
_REDUCING = (
    *(attention, convolution, detection, fused, graphs, linalg, losses, norms, pooling, reductions, regions),
    *(resampling, sampling, searching, sequence_losses, sparse, spectral),
)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: function for family in (*_POINTWISE, *_REDUCING) for name, function in family.ROWS.items()
}
_NOT_REDUCING = {name for family in _POINTWISE for name in family.ROWS}
_ELEMENTWISE = {*activations.ROWS, *elementwise.ROWS}


@dataclass(frozen=True)
class Reference:
    name: str
    """The key of this API in every table."""
    function: Callable[..., Any]
    signature: inspect.Signature
    reduces: bool
    """Whether one element of a result may be a sum of many."""
    elementwise: bool
    """Whether each element of a result depends only on the inputs' elements at its position."""


@cache
def reference_for(api: str) -> Reference | None:
    """Return the reference of an API, or None if it has none."""
    name = next((name for name in candidates(api) if name in _FUNCTIONS), None)
    if name is None:
        return None
    function, is_elementwise = _FUNCTIONS[name], name in _ELEMENTWISE
    return Reference(name, function, inspect.signature(function), name not in _NOT_REDUCING, is_elementwise)
