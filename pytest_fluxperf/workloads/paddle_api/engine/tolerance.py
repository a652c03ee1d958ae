"""How far two floating results may be apart."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from pytest_fluxperf.workloads.paddle_api.lines.values import Call
from pytest_fluxperf.workloads.paddle_api.settings import Orders

_SINGLE = torch.finfo(torch.float32).eps


@dataclass(frozen=True)
class Bounds:
    """What the user has set. None leaves it to the dtype."""

    atol: float | None = None
    rtol: float | None = None

    @property
    def default(self) -> bool:
        return self.atol is None and self.rtol is None


EXACT = Bounds(0, 0)


def bounds_for(call: Call, orders: Orders) -> Bounds:
    if orders.settings.bitwise_alignment:
        return EXACT
    name = str(call.args[0]) if call.api.endswith("._run_custom_op") and call.args else call.api
    return Bounds(*orders.thresholds.get(name, (orders.settings.atol, orders.settings.rtol)))


def relative(epsilon: float, terms: float) -> float:
    """For a sum of `terms`, whose rounding errors add up as a random walk."""
    walk = 32 + 16 * math.sqrt(terms)
    if epsilon < _SINGLE:
        # Room for the special functions, and still far below the 1e-8 that single precision costs.
        return min(256 * walk * epsilon, 2e-10)
    # Narrower dtypes are expected to add up in float32, and to round a few times.
    return min(walk * _SINGLE, 2e-3) + (0 if epsilon == _SINGLE else min(4 * epsilon, max(epsilon, 1 / 64)))


def typical(expected: Any, summed: bool) -> float:
    """The size of the finite elements, next to which one that cancelled to nearly nothing is judged.

    The terms of a sum are about as large as the larger results, even where most results are 0.
    """
    flat = expected.reshape(-1)
    some = flat[:: len(flat) >> 16 | 1]
    sizes = (some if some.dtype.itemsize >= 4 else some.float()).abs().double().nan_to_num(0, 0, 0)
    return max(float(sizes.mean()), float(sizes.max()) / 4 if summed else 0) if sizes.numel() else 0.0
