"""Calls a function as soon as the script has imported a module. It imports no module itself."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Finder:
    """Lets the other finders find a module, and makes its loader call the waiting functions afterwards."""

    def __init__(self) -> None:
        self.waiting: dict[str, list[Callable[[ModuleType], None]]] = {}
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        # Another finder of this kind asks all finders in turn, and so comes back here.
        if name not in self.waiting or name in self._searching:
            return None
        self._searching.add(name)
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, specs), None)
        finally:
            self._searching.discard(name)
        if spec and hasattr(spec.loader, "exec_module") and hasattr(spec.loader, "__dict__"):
            self._call_after(spec.loader)
        return spec

    def _call_after(self, loader: Any) -> None:
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            name = module.__name__
            execute(module)
            for function in self.waiting.pop(name, ()):
                function(module)

        loader.exec_module = exec_module


_finder = _Finder()


def when_imported(name: str, function: Callable[[ModuleType], None]) -> None:
    """Call `function` with the module once it has been imported, which may be now."""
    if sys.modules.get(name):
        function(sys.modules[name])
        return
    _finder.waiting.setdefault(name, []).append(function)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
