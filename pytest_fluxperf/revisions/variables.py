"""The variables that make a child process use a checkout in place of the working tree."""

import os
from pathlib import Path

import pytest_fluxperf
from pytest_fluxperf import instrument
from pytest_fluxperf.devices.device import Variables
from pytest_fluxperf.revisions.checkout import Checkout
from pytest_fluxperf.revisions.repository import REPOSITORY_VARIABLES
from pytest_fluxperf.revisions.tree import COMPILED_SOURCES

STARTUP = str(Path(instrument.__file__).with_name("startup"))
"""The folder that loads the instrument into each Python that has it in PYTHONPATH."""


def variables_in(checkout: Checkout, variables: Variables, cache: Path) -> Variables:
    """Return a child's variables, changed so that it imports the checkout's code."""
    relocation = checkout.relocation
    inherited = {name: value for name, value in os.environ.items() if name not in variables}
    moved = {name: _moved(checkout, value) for name, value in inherited.items() if name not in ("HOME", "_")}
    changed: dict[str, str | None] = {name: value for name, value in moved.items() if value != inherited[name]}
    changed |= {name: None for name in REPOSITORY_VARIABLES if name in inherited}
    if path := variables.get("PATH"):
        variables = {**variables, "PATH": _moved(checkout, path)}
    # torch keeps one build for each name of an extension, and transformers one copy of a model's code.
    changed["HF_MODULES_CACHE"] = str(checkout.home / "modules")
    if any(name.endswith(COMPILED_SOURCES) for name in checkout.tree.files):
        changed["TORCH_EXTENSIONS_DIR"] = str(checkout.home / "torch_extensions")
    # `uv run` would install the checkout into the user's environment.
    changed["UV_NO_SYNC"] = "1"
    written = {**inherited, **variables}.get("PYTHONPATH")
    entries = [
        _lent_package(checkout, cache) if entry == str(cache / "import") else relocation.text(entry)
        for entry in (written.split(os.pathsep) if written else ())
        if entry != STARTUP
    ]
    return {
        **changed,
        **variables,
        "PYTHONPATH": os.pathsep.join([STARTUP, *entries]),
        "FLUXPERF_CHECKOUT": f"{relocation.source}\n{relocation.target}\n{relocation.cache}",
    }


def _moved(checkout: Checkout, value: str) -> str:
    """Move the paths in an inherited variable that lead to the project's own files. Caches and outputs stay."""

    def move(entry: str) -> str:
        path = Path(checkout.relocation.text(entry))
        return str(path) if checkout.tree.name_of(path) or checkout.tree.below(path) else entry

    return os.pathsep.join(map(move, value.split(os.pathsep))) if "/" in value else value


def _lent_package(checkout: Checkout, cache: Path) -> str:
    """Return the folder from which another interpreter imports fluxperf, which may be a part of the project."""
    package = checkout.relocation.path(Path(pytest_fluxperf.__file__).parent)
    if not checkout.tree.name_of(package / "__init__.py"):
        return str(cache / "import")
    link = checkout.home / "import" / package.name
    if not link.is_symlink():
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(package)
    return str(link.parent)
