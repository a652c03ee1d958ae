"""Names modules and weights. A name is `<model>:<path>`, where the path is the one that `named_modules()` gives."""

from __future__ import annotations

import gc
import weakref
from collections import Counter
from collections.abc import Iterator
from typing import Any

from .access import Access

# A search goes through all objects of the process, and a script may make a new loss module in each step.
_MOST_SEARCHES = 30


class Names:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._modules: dict[int, tuple[weakref.ref[Any], str]] = {}
        self._models: list[weakref.ref[Any]] = []
        self._labels: Counter[str] = Counter()
        self._searches = 0

    def known(self, module: Any) -> str | None:
        """Return the module's name, if it belongs to a model that has been added."""
        module = self._unwrapped(module)
        reference, name = self._modules.get(id(module), (None, None))
        return name if reference and reference() is module else None

    def add_model_of(self, module: Any) -> Any:
        """Name all modules of the model that holds this one, and return that model."""
        model = self._outermost(self._unwrapped(module))
        label = type(model).__name__
        if any(self._weights_of(model)):
            # A policy and its reference model have the same class.
            self._labels[label] += 1
            label += f"#{self._labels[label]}" if self._labels[label] > 1 else ""
            self._models.append(weakref.ref(model))
        for path, inner in self._walk(model):
            if not self.known(inner):
                self._modules[id(inner)] = weakref.ref(inner), f"{label}:{path}"
        return model

    def weights(self, model: Any = None) -> list[tuple[str, str, Any]]:
        """Return each weight of one model, or of all, with the name of its module and its own."""
        models = [reference() for reference in self._models] if model is None else [model]
        found: dict[int, tuple[str, str, Any]] = {}
        for one in models:
            for module, name, weight in self._weights_of(one) if one is not None else ():
                if owner := self.known(module):
                    found.setdefault(id(weight), (owner, name, weight))
        return list(found.values())

    def _weights_of(self, model: Any) -> Iterator[tuple[Any, str, Any]]:
        for _, module in self._walk(model):
            for name, weight in self._access.own_weights(module):
                yield module, name, weight

    def _walk(self, model: Any) -> Iterator[tuple[str, Any]]:
        seen, waiting = set(), [("", model)]
        while waiting:
            path, module = waiting.pop()
            module = self._unwrapped(module)
            if id(module) not in seen:
                seen.add(id(module))
                yield path, module
                children = reversed(list(self._access.children(module)))
                waiting += [(f"{path}.{name}" if path else name, child) for name, child in children]

    def _unwrapped(self, module: Any) -> Any:
        while (inner := self._access.wrapped_module(module)) is not None:
            module = inner
        return module

    def _outermost(self, module: Any) -> Any:
        """Return the largest module that holds this one. A script may call a model's parts, and never the model."""
        self._searches += 1
        if self._searches > _MOST_SEARCHES:
            return module
        # `isinstance` would wake lazy objects.
        modules = [one for one in gc.get_objects() if issubclass(type(one), self._access.module_class)]
        holders: dict[int, list[Any]] = {}
        for holder in modules:
            for _, child in self._access.children(holder):
                holders.setdefault(id(child), []).append(holder)
        above, waiting = {id(module): module}, [module]
        while waiting:
            new = {id(holder): holder for holder in holders.get(id(waiting.pop()), ()) if id(holder) not in above}
            above.update(new)
            waiting += new.values()
        return self._unwrapped(max(above.values(), key=lambda one: sum(1 for _ in self._walk(one))))
