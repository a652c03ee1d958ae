"""The third opinion on two gradients that disagree. It measures the slope of the reference's results in float64.

The forward results have already agreed, so the reference stands for both frameworks here.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from typing import Any

import torch

from pytest_fluxperf.workloads.paddle_api.engine.comparing import Pair
from pytest_fluxperf.workloads.paddle_api.engine.prepared_line import PreparedLine
from pytest_fluxperf.workloads.paddle_api.engine.tolerance import typical_size
from pytest_fluxperf.workloads.paddle_api.engine.torch_side import TorchSide
from pytest_fluxperf.workloads.paddle_api.references.differences import is_derivative, takes_hermitian

_STEP = 1e-5
# A measured slope is trusted to this share of the gradient's size.
_RESOLUTION = 1e-6


class Ruling(Enum):
    GOT = "finite differences agree with {got}"
    EXPECTED = "finite differences agree with {expected}"
    NEITHER = "finite differences agree with neither"
    KINK = "the function has a kink there, and the gradient lies between its two slopes"
    OUTSIDE = "only in directions that would make the matrix non-Hermitian"
    NOT_FINITE = "only where the input is not finite, and there is no slope"
    BOTH = "the difference is too small for finite differences"
    UNDECIDED = "finite differences cannot decide"

    @property
    def accepts(self) -> bool:
        """Return whether the gradient under test is right."""
        return self in (Ruling.GOT, Ruling.KINK, Ruling.OUTSIDE, Ruling.NOT_FINITE)


def rule_on(prepared: PreparedLine, side: TorchSide, pair: Pair, atol: float, rtol: float) -> Ruling:
    """Say which of two gradients is right. The one under test must be right at every element that is measured."""
    found = set()
    for ruling, _ in _rulings(prepared, side, pair, atol, rtol, 64):
        if not ruling.accepts and not (ruling is Ruling.BOTH and Ruling.GOT in found):
            return ruling
        found.add(ruling)
    return next((ruling for ruling in Ruling if ruling in found), Ruling.UNDECIDED)


def is_refuted(prepared: PreparedLine, side: TorchSide, pair: Pair, atol: float, rtol: float) -> bool:
    """Return whether the gradient under test is wrong, and the expected one right, where the function is smooth."""
    found = set(_rulings(prepared, side, pair, atol, rtol, 6))
    return (Ruling.EXPECTED, True) in found and not any(ruling in (Ruling.GOT, Ruling.NEITHER) for ruling, _ in found)


def _rulings(
    prepared: PreparedLine, side: TorchSide, pair: Pair, atol: float, rtol: float, most: int
) -> Iterator[tuple[Ruling, bool]]:
    """Yield a ruling for up to `most` disputed elements, the worst first, and whether the function is smooth there."""
    if not is_derivative(prepared.name, prepared.given):
        return
    slopes = _Slopes(prepared, side, pair)
    got, expected = (values.to(slopes.point) for values in (pair.got, pair.expected))
    # A wrong gradient may be huge, and must not widen the slack.
    size = min((size for values in (got, expected) if (size := typical_size(values, True))), default=0)
    for direction in slopes.directions(_disputed(got, expected, atol, rtol, most)):
        moved = direction != 0
        ours, theirs = (float((values[moved].conj() * direction[moved]).real.sum()) for values in (got, expected))
        if abs(ours - theirs) <= atol + rtol * abs(theirs):
            # The mirrored element makes up for this one, or the dispute is about the other part of a complex number.
            if slopes.hermitian:
                yield Ruling.OUTSIDE, True
            continue
        if math.isfinite(ours) and not math.isfinite(theirs) and not slopes.point[moved].isfinite().all():
            yield Ruling.NOT_FINITE, False
            continue
        left, right = slopes.along(direction, size)
        if math.isnan(left + right):
            yield Ruling.UNDECIDED, False
            continue
        slack = atol + (rtol + _RESOLUTION) * abs(left + right) / 2 + _RESOLUTION * size
        smooth = abs(left - right) <= 4 * slack
        ours_fits, theirs_fits = (min(left, right) - slack <= one <= max(left, right) + slack for one in (ours, theirs))
        if not ours_fits:
            yield Ruling.EXPECTED if theirs_fits else Ruling.NEITHER, smooth
        else:
            yield Ruling.KINK if not smooth else Ruling.BOTH if theirs_fits else Ruling.GOT, smooth


def _disputed(got: Any, expected: Any, atol: float, rtol: float, most: int) -> list[int]:
    """Return the flat indices at which two gradients disagree, the worst first. Of many, return evenly spaced ranks."""
    same = (got == expected) | (got.isnan() & expected.isnan())
    excess = ((got - expected).abs() - atol - rtol * expected.abs()).nan_to_num(math.inf).masked_fill(same, 0).flatten()
    order = excess.argsort(descending=True)[: int((excess > 0).sum())]
    return list(order[:: max(math.ceil(len(order) / most), 1)].tolist())


class _Slopes:
    """The slopes, with respect to one input, of the sum that the backward pass differentiates."""

    def __init__(self, prepared: PreparedLine, side: TorchSide, pair: Pair) -> None:
        self._prepared, self._side = prepared, replace(side, wide=True, amp=None)
        self._spec = next(spec for spec in prepared.tensors if pair.name == f"the gradient of {prepared.label(spec)}")
        self._tensors = self._side.leaves(prepared, True)
        self.point = self._tensors[self._spec].detach().contiguous()
        self.hermitian = takes_hermitian(prepared.name, prepared.given)
        # If the reference fails in float64, no result is measured and every slope is NaN.
        results = []
        with suppress(RuntimeError, ValueError):
            results = self._side.forward(prepared, self._tensors)
        self._start = {i: r.detach() for i, r in enumerate(results) if torch.is_tensor(r) and r.requires_grad}

    def directions(self, indices: list[int]) -> Iterator[Any]:
        """Yield a unit step for each part of each element. A Hermitian matrix stays so, since its mirror moves too."""
        for index in indices:
            for unit in (1, 1j) if self.point.is_complex() else (1,):
                direction = torch.zeros_like(self.point)
                direction.view(-1)[index] = unit
                yield (direction + direction.mH) / 2 if self.hermitian else direction

    def along(self, direction: Any, size: float) -> tuple[float, float]:
        """Return the slopes to the left and to the right. A side on which the function jumps or bends has NaN."""
        step = _STEP * max(float(self.point[direction != 0].abs().max()), 1)
        slopes = []
        for signed in (-step, step):
            near, far = (self._change(direction * signed * count) / (signed * count) for count in (1, 2))
            # The error of a one-sided slope grows with the step, so two steps show how large it is, and remove it.
            slopes.append(2 * near - far if abs(near - far) <= 0.01 * max(abs(near), size) else math.nan)
        return slopes[0], slopes[1]

    def _change(self, shift: Any) -> float:
        """Return by how much the sum changes when the input is shifted."""
        try:
            results = self._side.forward(self._prepared, {**self._tensors, self._spec: self.point + shift})
        except (RuntimeError, ValueError):
            return math.nan  # The step left the function's domain.
        total = 0.0 if self._start else math.nan
        for position, start in self._start.items():
            fed = self._prepared.cotangent(position, start.shape, start.dtype).to(start.device)
            now = results[position].detach()
            if now.shape != start.shape:
                return math.nan
            total += float((fed.conj() * (now - start).masked_fill(now == start, 0)).real.sum())
        return total
