"""The tolerances, which say how much two floating results may differ."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from pytest_fluxperf.workloads.paddle_api.lines.values import Call
from pytest_fluxperf.workloads.paddle_api.settings import WorkerOptions

FP32_EPS = torch.finfo(torch.float32).eps


@dataclass(frozen=True)
class Bounds:
    """The tolerances that the user has set. Where one is None, it is derived from the dtype."""

    atol: float | None = None
    rtol: float | None = None

    @property
    def default(self) -> bool:
        return self.atol is None and self.rtol is None


EXACT = Bounds(0, 0)


def bounds_for(call: Call, options: WorkerOptions) -> Bounds:
    """Return the user's tolerances for a call. A threshold for its API comes before `atol` and `rtol`."""
    if options.settings.bitwise_alignment:
        return EXACT
    name = str(call.args[0]) if call.api.endswith("._run_custom_op") and call.args else call.api
    return Bounds(*options.thresholds.get(name, (options.settings.atol, options.settings.rtol)))


def relative_tolerance(epsilon: float, terms: float) -> float:
    """Return the relative tolerance for a sum of `terms` numbers, whose rounding errors add up like a random walk."""
    roundings = 32 + 16 * math.sqrt(terms)
    if epsilon < FP32_EPS:
        # This leaves room for the special functions, and is still far below the error of 1e-8 that float32 would cause.
        return min(256 * roundings * epsilon, 2e-10)
    # Narrower dtypes are expected to add up in float32, and to round a few times.
    return min(roundings * FP32_EPS, 2e-3) + (0 if epsilon == FP32_EPS else min(4 * epsilon, max(epsilon, 1 / 64)))


def typical_size(expected: Any, summed: bool) -> float:
    """Return the typical size of the finite elements. An element that cancelled to nearly 0 is judged against it.

    With `summed`, the size is at least a quarter of the largest element. The terms of a sum are about as large as the
    larger results, even where most results are 0.
    """
    flat = expected.reshape(-1)
    some = flat[:: len(flat) >> 16 | 1]
    sizes = (some if some.dtype.itemsize >= 4 else some.float()).abs().double().nan_to_num(0, 0, 0)
    return max(float(sizes.mean()), float(sizes.max()) / 4 if summed else 0) if sizes.numel() else 0.0
