"""Makes the editable installs of a project lead into a checkout of another revision."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from typing import Any


class _Move:
    def __init__(self, source: str, target: str, cache: str) -> None:
        self._source, self._target, self._cache = source, target, cache

    def __call__(self, path: str) -> str:
        """Return the checkout's path for one in the working tree. Environments and the cache are the same for both."""
        folder = real = os.path.realpath(path)
        if not os.path.isabs(path) or not (real + os.sep).startswith(self._source + os.sep):
            return path
        while folder != self._source:
            marks = (os.path.join(folder, name) for name in ("pyvenv.cfg", "conda-meta"))
            if folder in (self._cache, self._target) or any(map(os.path.exists, marks)):
                return path
            folder = os.path.dirname(folder)
        return self._target + real[len(self._source) :]


class _MovedFinder:
    """Stands in for the import hook of an editable install, and moves what it finds."""

    def __init__(self, finder: Any, move: _Move) -> None:
        self._finder, self._move = finder, move

    def __getattr__(self, name: str) -> Any:
        return getattr(self._finder, name)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec: ModuleSpec | None = self._finder.find_spec(name, path, target)
        if spec is None or not spec.origin or (origin := self._move(spec.origin)) == spec.origin:
            return spec
        if not os.path.exists(origin):
            return None
        folders = spec.submodule_search_locations
        if folders is not None:
            # Some hooks give a made-up folder, which leads back to their own list of the working tree's files.
            folders = list(dict.fromkeys([os.path.dirname(origin), *map(self._move, folders)]))
        return spec_from_file_location(name, origin, submodule_search_locations=folders)


def redirect(source: str, target: str, cache: str) -> None:
    """Move what the installed packages have added to the import system. Call it once `site` has read them."""
    move = _Move(source, target, cache)
    sys.path[:] = map(move, sys.path)
    for index, finder in enumerate(sys.meta_path):
        module = getattr(finder, "__module__", "")
        if "editable" in module and not module.startswith("__editable__"):
            sys.meta_path[index] = _MovedFinder(finder, move)
    for name, loaded in list(sys.modules.items()):
        # setuptools' hook has two tables, and other code than its finder reads them too.
        if name.startswith("__editable__"):
            mapping, namespaces = getattr(loaded, "MAPPING", {}), getattr(loaded, "NAMESPACES", {})
            mapping.update({package: move(path) for package, path in mapping.items()})
            namespaces.update({package: list(map(move, paths)) for package, paths in namespaces.items()})
