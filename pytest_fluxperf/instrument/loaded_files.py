"""Lists the files of code that a process loads, so that a comparison can tell whether each side ran its own.

Each file is written down as it is loaded. So nothing is lost when the process is killed, and a step costs nothing.
All processes of a node append to one file. A line is a module's name, a tab and a path. The name may be empty.
"""

from __future__ import annotations

import os
import sys
import zipimport
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from importlib.machinery import ExtensionFileLoader, SourceFileLoader, SourcelessFileLoader
from types import ModuleType
from typing import Any

from .importing import when_imported

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


class _List:
    def __init__(self, path: str) -> None:
        self._path = path
        self._open()
        # The launcher has often imported the framework before, and the ranks need not list it again.
        with open(path, "rb") as file:
            self._known = set(file)

    def add(self, name: str, path: Any) -> None:
        try:
            path = os.path.abspath(os.fsdecode(path))
            line = os.fsencode(f"{name}\t{path}\n")
            if line in self._known or (path.startswith(_STANDARD_LIBRARY) and "-packages" not in path):
                return
            self._known.add(line)
            if not self._is_open():
                self._open()
            os.write(self._file, line)
        except (OSError, TypeError, ValueError):
            # The training must go on, whatever it has tried to load.
            pass

    def _open(self) -> None:
        self._file = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        self._status = os.fstat(self._file)

    def _is_open(self) -> bool:
        """Return False if the script has closed all descriptors. Our number may then be one of its own files."""
        try:
            return os.path.samestat(os.fstat(self._file), self._status)
        except OSError:
            return False


def _before(owner: Any, name: str, note: Callable[..., None]) -> None:
    """Make a function of `owner` call `note` first, with the same arguments."""
    function = getattr(owner, name)

    @wraps(function)
    def noted(*args: Any, **kwargs: Any) -> Any:
        # A subclass of a loader may have neither a name nor a path.
        with suppress(AttributeError, TypeError):
            note(*args, **kwargs)
        return function(*args, **kwargs)

    setattr(owner, name, noted)


def watch(path: str) -> None:
    """List what is loaded already, and from now on all that is loaded, in the file at `path`."""
    files = _List(path)
    files.add("", sys.executable)
    if (script := next(iter(getattr(sys, "argv", ())), "")) and os.path.isfile(script):
        files.add("__main__", script)
    for name, module in list(sys.modules.items()):
        if not name.startswith(("_fluxperf_instrument", "sitecustomize")):
            files.add(name, getattr(module, "__dict__", {}).get("__file__"))

    def note_module(loader: Any, *args: Any, **kwargs: Any) -> None:
        if not loader.name.startswith("_fluxperf_instrument"):
            files.add(loader.name, loader.path)

    def note_zipped(importer: Any, fullname: str) -> None:
        files.add(fullname, importer.archive)

    def note_library(library: Any, name: Any = None, *args: Any, **kwargs: Any) -> None:
        if name and os.sep in str(name):
            files.add("", name)

    def note_script(path_name: Any, *args: Any, **kwargs: Any) -> None:
        files.add("__main__", path_name)

    def watch_libraries(ctypes: ModuleType) -> None:
        _before(ctypes.CDLL, "__init__", note_library)

    # The loaders also see `python -m`, and a module that is loaded by its path. A finder would see neither. What runs a
    # module is left as it is, since a frame of ours would then stand in every traceback and warning of an import.
    _before(SourceFileLoader, "get_code", note_module)
    _before(SourcelessFileLoader, "get_code", note_module)
    _before(ExtensionFileLoader, "create_module", note_module)
    _before(zipimport.zipimporter, "get_code", note_zipped)
    when_imported("ctypes", watch_libraries)
    when_imported("runpy", lambda runpy: _before(runpy, "run_path", note_script))
