"""Follows the calls of modules, the backward passes and the updates, and tells listeners of their tensors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from ..hooks import RAISED, Hooks
from .access import Access
from .names import Names
from .non_finite import NonFinite
from .numbers import Numbers

if TYPE_CHECKING:
    from ..hooks import Hook

_MOST_TENSORS, _DEEPEST_CONTAINER = 16, 3


class ModuleObserver:
    def __init__(self, access: Access, hooks: Hooks, names: Names) -> None:
        self._access, self._names = access, names
        self.listeners: list[Numbers | NonFinite] = []
        self.flags: dict[str, Any] = {}
        """The precision flags, as they were inside the first model that was trained."""
        self._note_gradient = partial(hooks.call, self._gradient)
        self._stack: list[str] = []
        self._backwards = 0
        """How many backward passes are running. Gradient checkpointing starts one inside another."""
        self._scale = 1.0
        self._wants_flags = True

    def call(self, module: Any, /, *args: Any, **kwargs: Any) -> Hook:
        """Note a module's call. In a backward pass it is a recomputation, of which only the gradients are new."""
        caller = self._stack[-1] if self._stack else None
        name = self._names.known(module)
        if name is None and caller is None:
            self._tell("weights", self._names.weights(self._names.add_model_of(module)))
            name = self._names.known(module)
        # A module that is made inside another counts as that one's code, and a wrapper as the module inside it.
        if name is None or name == caller:
            return
        inputs = self._tensors([*args, *(kwargs[key] for key in sorted(kwargs))])
        self._access.follow_gradients(inputs, caller, name, self._note_gradient)
        if not self._backwards:
            self._enter(module, name, caller, inputs)
        self._stack.append(name)
        result = yield
        self._stack.pop()
        outputs = [] if result is RAISED else self._tensors([result])
        self._access.follow_gradients(outputs, name, caller, self._note_gradient)
        if not self._backwards:
            self._tell("exit", name, outputs)

    def backward(self, losses: Any = (), *args: Any, **kwargs: Any) -> Hook:
        if not self._backwards:
            tensors = self._tensors([losses])
            self._access.follow_gradients(tensors, None, None, self._note_gradient)
            for tensor in tensors:
                self._loss(tensor)
        self._backwards += 1
        yield
        self._backwards -= 1
        if not self._backwards:
            found = ((module, name, self._access.gradient(weight)) for module, name, weight in self._names.weights())
            self._tell("end_backward", [one for one in found if one[2] is not None], self._scale)

    def fetch(self, *args: Any, **kwargs: Any) -> Hook:
        batch = yield
        # An evaluation fetches its batches without gradients.
        if batch is not RAISED and self._access.computes_gradients():
            self._tell("batch", self._tensors([batch]))

    def before_update(self, optimizer: Any) -> None:
        weights = self._trained(optimizer)
        gradients = (self._access.gradient(weight) for _, _, weight in weights)
        self._tell("before_update", weights, [gradient for gradient in gradients if gradient is not None])

    def after_update(self, optimizer: Any) -> None:
        self._tell("after_update", self._trained(optimizer))

    def _enter(self, module: Any, name: str, caller: str | None, inputs: list[Any]) -> None:
        if caller is None:
            computed = [tensor for tensor in inputs if self._access.has_history(tensor)]
            given = [tensor for tensor in inputs if not self._access.has_history(tensor)]
            is_evaluation = not module.training and not self._access.computes_gradients()
            self._wants_flags = not (self.flags or is_evaluation) and self._is_trained(module)
            self._tell("enter_model", name, given, computed, is_evaluation)
        else:
            self._tell("enter", name, inputs, caller)
        if self._wants_flags:
            # accelerate turns mixed precision on inside the model, so the flags at its first child are better.
            self.flags, self._wants_flags = self._access.flags(), caller is None

    def _is_trained(self, module: Any) -> bool:
        return any(self._access.wants_gradient(weight) for weight in module.parameters())

    def _loss(self, tensor: Any) -> None:
        with self._access.reading():
            values = self._access.values(tensor)
            if values is None or math.prod(values.shape) != 1:
                return
            scaled = float(values.reshape([-1]).tolist()[0])
        # The instrument keeps the loss with the copy that a loss scaler has made.
        value = float(getattr(tensor, "_fluxperf_unscaled", scaled))
        self._scale = scaled / value if value and 0 < scaled / value < math.inf else self._scale
        self._tell("loss", value)

    def _gradient(self, module: str | None, tensor: Any) -> None:
        self._tell("gradient", module, tensor, self._scale)

    def _trained(self, optimizer: Any) -> list[tuple[str | None, str, Any]]:
        """Return the optimizer's weights with their names. A float32 copy or a shard of a weight has none."""
        names: dict[int, tuple[str | None, str]] = {id(weight): (at, own) for at, own, weight in self._names.weights()}
        return [(*names.get(id(weight), (None, "")), weight) for weight in self._access.trained_weights(optimizer)]

    def _tell(self, method: str, *args: Any) -> None:
        for listener in self.listeners:
            getattr(listener, method)(*args)

    def _tensors(self, values: list[Any]) -> list[Any]:
        return list(islice(self._tensors_in(values, _DEEPEST_CONTAINER + 1), _MOST_TENSORS))

    def _tensors_in(self, value: Any, depth: int) -> Iterator[Any]:
        if self._access.is_tensor(value):
            yield value
        elif depth:
            if isinstance(value, Mapping):
                value = list(value.values())
            elif hasattr(type(value), "__dataclass_fields__"):
                value = [getattr(value, name, None) for name in value.__dataclass_fields__]
            for inner in value if isinstance(value, (list, tuple)) else ():
                yield from self._tensors_in(inner, depth - 1)
