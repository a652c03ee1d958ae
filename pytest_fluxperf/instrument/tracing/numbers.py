"""Records the fingerprints of one step, in the order in which the training makes its tensors.

An event is `[kind, module, weight, backward passes so far, rounding, fingerprints, tensors with a gradient]`.
`explain/model.py` has the kinds.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from .access import Access
from .fingerprints import Sketch, Sketcher, joined

# A script may run a model over a whole data set before its first step, or accumulate hundreds of batches.
_CALLS_IN_DETAIL, _MOST_CALLS, _MOST_EVENTS = 3, 32, 100_000


class Numbers:
    def __init__(self, access: Access) -> None:
        self._access, self._sketcher = access, Sketcher(access)
        self._trained: set[str] = set()
        """The models that have been called in training mode, or with gradients. A frozen encoder never is."""
        self._updated: list[Any] = []
        """The weights of the last update, until the next step has looked at them."""
        self.start_step()

    def start_step(self) -> None:
        self.events: list[list[Any]] = []
        self._passes = 0
        self._calls: Counter[str] = Counter()
        self._depth = 0
        self._deepest = 0.0
        """Calls that are nested deeper than this are left out."""
        self._before_update: dict[int, Sketch | None] = {}

    def weights(self, weights: Sequence[tuple[str, str, Any]]) -> None:
        for module, name, weight in weights:
            self._add("weights", module, [self._sketcher.sketch(weight)], name)

    def batch(self, tensors: Sequence[Any]) -> None:
        self._calls["batch"] += 1
        if self._calls["batch"] <= _MOST_CALLS:
            self._add_tensors("batch", None, tensors)

    def enter_model(self, module: str, given: Sequence[Any], computed: Sequence[Any], is_evaluation: bool) -> None:
        """Note a call from outside all modules, with the inputs that no trained weight has had a part in."""
        if self._updated and not self._passes:
            self._add_total("kept weights", [self._sketcher.sketch(weight) for weight in self._updated])
            self._updated = []
        model = module.partition(":")[0]
        if not is_evaluation and model not in self._trained:
            self._trained.add(model)
            # So its calls up to here were a check before the training, and a script may gain or lose such a check.
            self.events = [one for one in self.events if one[0] == "weights" or not str(one[1]).startswith(f"{model}:")]
            self._calls = Counter(
                {name: count for name, count in self._calls.items() if not name.startswith(f"{model}:")}
            )
        is_left_out = is_evaluation and model in self._trained
        self._calls[module] += not is_left_out
        calls = self._calls[module]
        is_left_out = is_left_out or calls > _MOST_CALLS or len(self.events) > _MOST_EVENTS
        self._deepest = 0 if is_left_out else 1 if calls > _CALLS_IN_DETAIL else float("inf")
        if not is_left_out:
            self._add_tensors("inputs", module, given)
        self.enter(module, computed, None)

    def enter(self, module: str, tensors: Sequence[Any], caller: str | None) -> None:
        self._depth += 1
        if self._depth <= self._deepest:
            self._add_tensors("enter", module, tensors)

    def exit(self, module: str, tensors: Sequence[Any]) -> None:
        if self._depth <= self._deepest:
            self._add_tensors("exit", module, tensors)
        self._depth -= 1

    def loss(self, value: float) -> None:
        if self._passes < _MOST_CALLS:
            self.events.append(["loss", None, "", self._passes, 0.0, [["float32", 1, abs(value), value, value]]])

    def gradient(self, module: str | None, tensor: Any, scale: float) -> None:
        if self._passes < _CALLS_IN_DETAIL and len(self.events) < _MOST_EVENTS:
            self._add("gradient", module, [self._sketcher.sketch(tensor)], scale=scale)

    def end_backward(self, gradients: Sequence[tuple[str, str, Any]], scale: float) -> None:
        if self._passes < _CALLS_IN_DETAIL:
            sketches = [self._sketcher.sketch(gradient) for _, _, gradient in gradients]
            for index, (module, name, _) in enumerate(gradients):
                self._add("weight gradient", module, [sketches[index]], name, scale)
            self._add_total("all gradients", sketches, scale)
        self._passes += 1

    def before_update(self, weights: Sequence[tuple[str | None, str, Any]], gradients: Sequence[Any]) -> None:
        self._add_total("applied gradients", [self._sketcher.sketch(gradient) for gradient in gradients])
        self._before_update = {id(weight): self._sketcher.sketch(weight) for _, _, weight in weights}

    def after_update(self, weights: Sequence[tuple[str | None, str, Any]]) -> None:
        ends, updates, self._updated = [], [], [weight for _, _, weight in weights]
        for module, name, weight in weights:
            before, after = self._before_update.get(id(weight)), self._sketcher.sketch(weight)
            if before and after and before.size == after.size:
                ends.append(after)
                updates.append(after.since(before))
                self._add("update", module, updates[-1:], name, rounding=after.rounding_in(updates[-1]))
        if updates:
            total = joined(updates)
            self._add("all updates", None, [total], rounding=joined(ends).rounding_in(total))

    def _add_tensors(self, kind: str, module: str | None, tensors: Sequence[Any]) -> None:
        self._add(kind, module, [self._sketcher.sketch(tensor) for tensor in tensors])
        self.events[-1].append(sum(map(self._access.wants_gradient, tensors)))

    def _add_total(self, kind: str, sketches: Sequence[Sketch | None], scale: float = 1.0) -> None:
        if present := [sketch for sketch in sketches if sketch]:
            self._add(kind, None, [joined(present)], scale=scale)

    def _add(
        self,
        kind: str,
        module: str | None,
        sketches: Sequence[Sketch | None],
        weight: str = "",
        scale: float = 1.0,
        rounding: float = 0.0,
    ) -> None:
        fingerprints = [sketch.fingerprint(scale) for sketch in sketches if sketch]
        self.events.append([kind, module, weight, self._passes, rounding, fingerprints])
