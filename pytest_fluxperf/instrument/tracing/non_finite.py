"""Finds where the first NaN or infinity of a step was made.

Healthy steps have such values too: a mask holds minus infinity, and a loss scaler lets gradients overflow. So they
count only in a step whose loss or weights end up not finite.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .access import Access


class NonFinite:
    """It is told the same things as `Numbers`, in the same order."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._bad_from_the_start: set[int] = set()
        """Weights that were never finite, such as a mask."""
        self.start_step()

    def start_step(self) -> None:
        self.origin: dict[str, Any] | None = None
        """The stage and the module of the step's first value that is not finite, with that value."""
        self.has_done_harm = False
        self._origins_at_entry: list[dict[str, Any] | None] = []

    def weights(self, weights: Sequence[tuple[str, str, Any]]) -> None:
        for module, _, weight in weights:
            if not math.isfinite(self._largest(weight, either_sign=True)):
                self._bad_from_the_start.add(id(weight))
                self._look("initial weights", module, [weight])

    def batch(self, tensors: Sequence[Any]) -> None:
        """A loader may fetch a later step's batch, so a batch is looked at when a model gets it."""

    def enter_model(self, module: str, given: Sequence[Any], computed: Sequence[Any], is_evaluation: bool) -> None:
        self._origins_at_entry.append(self.origin)
        self._look("inputs", None, given)
        self._look("forward", None, computed)

    def enter(self, module: str, tensors: Sequence[Any], caller: str | None) -> None:
        self._look("forward", caller, tensors)
        self._origins_at_entry.append(self.origin)

    def exit(self, module: str, tensors: Sequence[Any]) -> None:
        at_entry = self._origins_at_entry.pop() if self._origins_at_entry else None
        if self.origin is None:
            self._look("forward", module, tensors)
        elif at_entry is None and tensors and all(math.isfinite(self._largest(tensor)) for tensor in tensors):
            # The module has dealt with its own NaN, for example by masking it.
            self.origin = None

    def loss(self, value: float) -> None:
        if not math.isfinite(value):
            self.has_done_harm = True
            self.origin = self.origin or {"stage": "forward", "module": None, "value": str(value)}

    def gradient(self, module: str | None, tensor: Any, scale: float) -> None:
        self._look("backward", module, [tensor], either_sign=True)

    def end_backward(self, gradients: Sequence[tuple[str, str, Any]], scale: float) -> None:
        for module, _, gradient in reversed(gradients):
            self._look("backward", module, [gradient], either_sign=True)

    def before_update(self, weights: Sequence[tuple[str | None, str, Any]], gradients: Sequence[Any]) -> None:
        self._look("optimizer", None, gradients, either_sign=True)

    def after_update(self, weights: Sequence[tuple[str | None, str, Any]]) -> None:
        for module, _, weight in weights:
            if id(weight) not in self._bad_from_the_start and not math.isfinite(self._largest(weight, True)):
                self.has_done_harm = True
                self._look("optimizer", module, [weight], either_sign=True)
                return

    def _look(self, stage: str, module: str | None, tensors: Sequence[Any], either_sign: bool = False) -> None:
        for tensor in tensors:
            if self.origin is None and not math.isfinite(value := self._largest(tensor, either_sign)):
                self.origin = {"stage": stage, "module": module, "value": str(value)}

    def _largest(self, tensor: Any, either_sign: bool = False) -> float:
        """Return the tensor's largest value, which is NaN if it has one. Minus infinity counts with `either_sign`."""
        with self._access.reading():
            values = self._access.values(tensor)
            if values is None or "float" not in str(values.dtype):
                return 0.0
            return float(self._access.as_float(values.abs() if either_sign else values).max())
