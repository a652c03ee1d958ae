"""Describes the software of this process. pytest picks the packages that matter."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import Any


def describe_software() -> dict[str, Any]:
    """Return Python's version, the metadata folders on `sys.path`, and the modules that were imported from elsewhere.

    A module from elsewhere, such as a source tree, may differ from the installed package, so its own version counts.
    """
    installed: dict[str, list[str]] = {}
    for folder in sys.path:
        with suppress(OSError, TypeError):
            names = os.listdir(folder or ".")
            installed[os.path.abspath(folder)] = [name for name in names if name.endswith((".dist-info", ".egg-info"))]
    elsewhere = {}
    for name, module in list(sys.modules.items()):
        # A lazy module would import something if it were asked for an attribute in the usual way.
        with suppress(AttributeError):
            attributes = {} if "." in name else object.__getattribute__(module, "__dict__")
            version, file = attributes.get("__version__"), attributes.get("__file__")
            if isinstance(version, str) and isinstance(file, str):
                folder = os.path.dirname(os.path.dirname(file) if "__path__" in attributes else file)
                beside = installed.get(os.path.abspath(folder), ())
                if not any(entry.lower().startswith(name.lower()) for entry in beside):
                    elsewhere[name.lower()] = str(version)
    return {
        "python": sys.version.split()[0],
        "installed": [name for names in installed.values() for name in names],
        "elsewhere": elsewhere,
    }
