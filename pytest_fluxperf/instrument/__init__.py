"""Measures a training from inside its process, with no change to the script.

This package runs in the training's interpreter, where fluxperf may not be installed. So it uses the standard library
alone, runs on Python 3.8 and later, and imports its own modules by relative names.

`with_torch`, `with_paddle` and the like turn a framework's calls into events. `recorder` makes steps of them.
"""

from __future__ import annotations

import importlib
import os
import sys
from functools import partial
from types import ModuleType

from .importing import when_imported

_FRAMEWORKS = ("torch", "paddle")
# For each variable that is set, the module's `attach` is called with the framework, the recorder and the value.
_ADDITIONS = {"FLUXPERF_TURNS": "turns", "FLUXPERF_TRACE": "tracing"}


def start_process() -> None:
    """Do what the variables ask for. It is called as Python starts."""
    if folders := os.environ.get("FLUXPERF_CHECKOUT"):
        importlib.import_module(".redirect", __name__).redirect(*folders.split("\n"))
    if path := os.environ.get("FLUXPERF_INSTRUMENT"):
        start(path)
    if path := os.environ.get("FLUXPERF_LOADED_FILES"):
        importlib.import_module(".loaded_files", __name__).watch(path)


def start(path: str) -> None:
    """Wait for a framework to be imported, and then report its training to the file at `path`."""
    for name in _FRAMEWORKS:
        when_imported(name, partial(_attach, path))


def _attach(path: str, framework: ModuleType) -> None:
    try:
        recorder = importlib.import_module(f".with_{framework.__name__}", __name__).attach(framework, path)
        for variable, module in _ADDITIONS.items():
            if value := os.environ.get(variable):
                importlib.import_module(f".{module}", __name__).attach(framework, recorder, value)
    except Exception as error:
        sys.stderr.write(f"fluxperf: the instrument did not start: {error!r}\n")
