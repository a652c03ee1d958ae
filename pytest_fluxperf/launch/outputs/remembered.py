"""Remembers the paths that a case's run wrote its output to, so that its next run can claim them."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.devices import locks
from pytest_fluxperf.errors import FluxperfError


def remembered(case: Case) -> list[str]:
    """Return the files that the case's last run wrote its output to."""
    try:
        return paths_in(_memory_of(case).read_text(errors="replace"))
    except (OSError, FluxperfError):
        return []


def remember(case: Case, paths: Sequence[str]) -> None:
    with suppress(FluxperfError):
        if paths and list(paths) != remembered(case):
            write_atomically(_memory_of(case), json.dumps(paths))


def paths_in(text: str) -> list[str]:
    """Return the paths of a JSON list in the shared folder of locks, where anyone may have damaged it."""
    with suppress(ValueError):
        if isinstance(paths := json.loads(text), list):
            return [path for path in paths if isinstance(path, str) and "\0" not in path]
    return []


def _memory_of(case: Case) -> Path:
    owner = f"{os.getuid()} {case.origin.place.folder.absolute()} {case.id}"
    return locks.host_folder() / f"outputs-{locks.digest(owner)}"
