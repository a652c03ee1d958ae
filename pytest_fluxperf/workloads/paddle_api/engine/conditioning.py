"""A second opinion on values that are too far apart: is the problem itself that sensitive to rounding?

The reference is run in double precision, and again with its inputs moved by one rounding of the line's dtype.
No kernel can be expected to be nearer to the exact result than those runs, or Torch's own in that dtype, are.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

import torch

from pytest_fluxperf.workloads.paddle_api.engine.comparing import Pair, apart, pairs_of
from pytest_fluxperf.workloads.paddle_api.engine.side import Trial
from pytest_fluxperf.workloads.paddle_api.engine.subject import Subject
from pytest_fluxperf.workloads.paddle_api.engine.tolerance import typical
from pytest_fluxperf.workloads.paddle_api.engine.torch_side import TorchSide
from pytest_fluxperf.workloads.paddle_api.references.differences import DIFFERENCES

_NUDGES = 3
_MARGIN = 4


class SecondOpinion:
    def __init__(self, subject: Subject, side: TorchSide, got: Trial) -> None:
        self._subject, self._got = subject, got
        self._side = replace(side, wide=True, amp=None)
        self._nudged: dict[float, list[dict[str, Any]]] = {}

    def excuses(self, pair: Pair, epsilon: float, atol: float, rtol: float) -> bool:
        exact = self._exact.get(pair.name)
        if not _fits(exact, pair):
            return False
        exact = _wide(exact)
        candidates = [exact, *(run[pair.name] for run in self._also_right if pair.name in run)]
        # What is 0 on paper, as the gradient of a sum of shares, is whatever is left of its terms.
        left = rtol if typical(exact, False) < 16 * epsilon**2 + 1e-14 and (pair.backward or self._cancels) else 0
        # A nudge may also cross a step of the function, and that is no rounding.
        most = epsilon ** (1 / 3) * exact.abs().clamp(min=1)
        noise = torch.zeros_like(most)
        # Each further run can only add to the slack, so the first that is enough ends it.
        for other in chain([pair.expected], (run.get(pair.name) for run in self._nudged_runs(epsilon))):
            if _fits(other, pair):
                noise = noise.maximum((_wide(other) - exact).abs().nan_to_num(0, 0, 0))
                slack = (_MARGIN * noise.maximum(noise.median())).minimum(most) + left
                if any(apart(replace(pair, expected=value), atol, rtol, slack) is None for value in candidates):
                    return True
        return False

    def _nudged_runs(self, epsilon: float) -> Iterator[dict[str, Any]]:
        runs = self._nudged.setdefault(epsilon, [])
        for number in range(_NUDGES):
            if number == len(runs):
                self._side.seed(self._subject.seed + number)
                runs.append(self._values(replace(self._side, nudge=epsilon * 0.75)))
            yield runs[number]

    @property
    def _cancels(self) -> bool:
        return bool(self._subject.reference and self._subject.reference.reduces)

    @cached_property
    def _exact(self) -> dict[str, Any]:
        return self._values(self._side)

    @cached_property
    def _also_right(self) -> list[dict[str, Any]]:
        """The run with float32 attributes, for an operator that is known to hold them so."""
        difference = DIFFERENCES.get(self._subject.name)
        single = difference and difference.single_attributes
        return [self._values(replace(self._side, single_attributes=True))] if single else []

    def _values(self, side: TorchSide) -> dict[str, Any]:
        trial = side.run(self._subject, self._got.gradients is not None)
        return {pair.name: pair.expected for pair in pairs_of(self._got, trial)}


def _fits(value: Any, pair: Pair) -> bool:
    return bool(torch.is_tensor(value) and value.shape == pair.expected.shape)


def _wide(value: Any) -> Any:
    return value.to(torch.complex128 if value.is_complex() else torch.float64)
