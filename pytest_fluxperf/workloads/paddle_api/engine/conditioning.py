"""A second check for values that differ too much. It asks whether rounding alone can explain the difference.

The reference runs in double precision, and then again with its inputs changed by one rounding error of the line's
dtype. No kernel can be expected to be closer to the exact result than those runs, or than Torch in that dtype.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

import torch

from pytest_fluxperf.workloads.paddle_api.engine.comparing import Pair, pairs_of, value_mismatch
from pytest_fluxperf.workloads.paddle_api.engine.prepared_line import PreparedLine
from pytest_fluxperf.workloads.paddle_api.engine.side import SideRun
from pytest_fluxperf.workloads.paddle_api.engine.tolerance import FP32_EPS, typical_size
from pytest_fluxperf.workloads.paddle_api.engine.torch_side import TorchSide
from pytest_fluxperf.workloads.paddle_api.references.differences import DIFFERENCES

_PERTURBED_RUNS = 3
_MARGIN = 4


class RoundingCheck:
    def __init__(self, prepared: PreparedLine, side: TorchSide, got: SideRun) -> None:
        self._prepared, self._got = prepared, got
        self._side = replace(side, wide=True, amp=None)
        self._perturbed: dict[float, list[dict[str, Any]]] = {}
        self.needed_float32_attributes = False
        """Whether a difference was explained only by rounding the arguments to float32."""

    def explains(self, pair: Pair, epsilon: float, atol: float, rtol: float, settled: Any = None) -> bool:
        """Return whether the line is so sensitive to rounding that this explains the pair's difference.

        `settled` marks the elements that need no explanation.
        """
        exact = self._exact.get(pair.name)
        if not _same_shape(exact, pair):
            return False
        exact = _to_double(exact) if settled is None else torch.where(settled, _to_double(pair.got), exact)
        candidates = [exact, *(run[pair.name] for run in self._float32_attribute_runs if pair.name in run)]
        # When the exact value is 0, as for the gradient of a sum of probabilities, a kernel returns the rounding errors
        # of the terms that cancel. The limit for 0 is no wider for 16 bits, or the gradient of a long mean would be 0.
        is_zero = typical_size(exact, False) < 16 * min(epsilon, FP32_EPS) ** 2 + 1e-14
        residue = rtol if is_zero and (pair.backward or self._prepared.reduces) else 0
        # A changed input may also cross a jump of the function. That is not rounding, so the slack is limited.
        max_slack = epsilon ** (1 / 3) * exact.abs().clamp(min=1)
        noise = torch.zeros_like(max_slack)
        # Each further run can only increase the slack, so stop at the first one that is enough.
        for other in chain([pair.expected], (run.get(pair.name) for run in self._perturbed_runs(epsilon))):
            if _same_shape(other, pair):
                noise = noise.maximum((_to_double(other) - self._exact[pair.name]).abs().nan_to_num(0, 0, 0))
                slack = (_MARGIN * noise.maximum(noise.median())).minimum(max_slack) + residue
                for value in candidates:
                    if value_mismatch(replace(pair, expected=value), atol, rtol, slack) is None:
                        self.needed_float32_attributes |= value is not exact
                        return True
        return False

    def _perturbed_runs(self, epsilon: float) -> Iterator[dict[str, Any]]:
        """Yield the values of the runs with slightly changed inputs. Each run is made when it is first needed."""
        runs = self._perturbed.setdefault(epsilon, [])
        for number in range(_PERTURBED_RUNS):
            if number == len(runs):
                self._side.seed(self._prepared.seed + number)
                runs.append(self._values(replace(self._side, perturbation=epsilon * 0.75)))
            yield runs[number]

    @cached_property
    def _exact(self) -> dict[str, Any]:
        return self._values(self._side)

    @cached_property
    def _float32_attribute_runs(self) -> list[dict[str, Any]]:
        """Return the values of a run with float32 attributes, if Paddle's operator is known to store them so."""
        difference = DIFFERENCES.get(self._prepared.name)
        single = difference and difference.float32_attributes
        return [self._values(replace(self._side, float32_attributes=True))] if single else []

    def _values(self, side: TorchSide) -> dict[str, Any]:
        """Run the reference, and return its results and gradients by name."""
        run = side.run(self._prepared, self._got.gradients is not None)
        return {pair.name: pair.expected for pair in pairs_of(self._got, run)}


def _same_shape(value: Any, pair: Pair) -> bool:
    return bool(torch.is_tensor(value) and value.shape == pair.expected.shape)


def _to_double(value: Any) -> Any:
    return value.to(torch.complex128 if value.is_complex() else torch.float64)
