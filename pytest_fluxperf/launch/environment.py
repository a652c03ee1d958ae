"""The interpreter, folder and variables that each child of a case gets, whether it prepares or trains."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import pytest_fluxperf
from pytest_fluxperf.atomic import writing
from pytest_fluxperf.cases.placeholders import Placeholders
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.devices.device import Variables
from pytest_fluxperf.redaction import Redactor

# An outer launcher or pytest may have set these. A child that inherited them would take itself for a rank or a test.
_NOT_INHERITED = (
    *("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"),
    *("PYTEST_CURRENT_TEST", "PYTEST_XDIST_WORKER", "PYTEST_XDIST_WORKER_COUNT", "PYTEST_XDIST_TESTRUNUID"),
    *("FLUXPERF_STEPS", "FLUXPERF_PARTS"),
)


def interpreter(case: Case) -> str:
    return case.python or sys.executable


def working_folder(case: Case, placeholders: Placeholders) -> Path:
    return case.origin.place.folder.absolute() / placeholders.text(case.cwd or "")


def program(words: Sequence[str], python: str) -> tuple[str, ...]:
    """Put the case's interpreter in place of a first word `python`, or in front of a first word such as `train.py`."""
    if words[0] in ("python", "python3"):
        return (python, *words[1:])
    return (python, *words) if words[0].endswith(".py") else tuple(words)


def child_variables(case: Case, placeholders: Placeholders, cache: Path) -> Variables:
    """Return the variables of a child that differ from those of pytest."""
    variables: dict[str, str | None] = {name: None for name in _NOT_INHERITED if name in os.environ}
    # With these, steps reach the log at once, and a segfault or an abort leaves a stack there.
    variables |= {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
    variables |= {name: value and placeholders.text(value) for name, value in case.env.items()}
    current = {**os.environ, **variables}
    # This acts like activating the interpreter's environment, for scripts that call `python` or `torchrun`.
    folder, path = os.path.dirname(interpreter(case)), current.get("PATH") or ""
    # An interpreter that the case names must come before the one that is active.
    if folder and folder not in path.split(os.pathsep)[: 1 if case.python else None]:
        variables["PATH"] = os.pathsep.join(filter(None, (folder, path)))
    if case.python:
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, (current.get("PYTHONPATH"), str(cache / "import"))))
    return variables


def lend_package(cache: Path) -> None:
    """Let another interpreter import the probe and the workloads, and nothing else of pytest's environment."""
    link, package = cache / "import" / "pytest_fluxperf", Path(pytest_fluxperf.__file__).parent
    if link.resolve() == package.resolve():
        return
    with writing(link):
        link.parent.mkdir(parents=True, exist_ok=True)
        draft = link.with_name(os.urandom(6).hex())
        draft.symlink_to(package)
        draft.replace(link)


def redactor_for(case: Case) -> Redactor:
    """Return a redactor for the secrets in the inherited environment and in the case."""
    # A secret variable may take its value from a param whose name does not look secret.
    filled = Placeholders(case, case.params, {}).text
    own = ((name, filled(value) if "{params." in value else value) for name, value in case.env.items() if value)
    words = [word for command in (case.command or (), *case.prepare.values(), *case.after.values()) for word in command]
    # A flag's value may also be the next word.
    flags = (
        f"{flag}={value}"
        for flag, value in pairwise(words)
        if flag.startswith("--") and "=" not in flag and value[:1] != "-"
    )
    return Redactor([*os.environ.items(), *own, *_texts("", case.params)], [*words, *flags])


def _texts(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Yield each text in a tree of params, with its key written as the name of a variable."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _texts(re.sub(r"\W", "_", key.upper(), flags=re.ASCII), inner)
    elif isinstance(value, list):
        # Most lists with a name that looks secret, such as `input_keys` or `stop_token`, hold ordinary words.
        is_credential = re.search("API|ACCESS|SECRET|PRIVATE|PASS", name)
        for item in value:
            yield from _texts(name if is_credential else "PARAM", item)
    elif isinstance(value, str):
        yield name, value
