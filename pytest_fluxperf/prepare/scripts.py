"""Finds the code that a command runs, as far as that is possible without running it."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import pytest_fluxperf

_IMPORT = re.compile(rb"^[ \t]*(?:from [\w.]+ import \([^)]*|(?:from|import) .*)", re.MULTILINE)
_SCRIPT = re.compile(rb"[\w./-]+\.(?:py|sh)\b")


def script_texts(argv: Sequence[str], cwd: Path) -> Iterator[bytes]:
    """Yield the text of each script or `-m` module that the command names, and of the modules beside it that it
    imports. The scripts that a shell script names count too.
    """
    pending = list(_named(argv, cwd))
    seen = set(pending)
    while pending:
        script = pending.pop()
        try:
            text = script.read_bytes()
        except OSError:
            continue
        yield text
        words = dict.fromkeys(re.findall(rb"\w+", b" ".join(_IMPORT.findall(text))))
        further = [script.with_name(f"{word.decode()}.py") for word in words]
        for name in map(os.fsdecode, _SCRIPT.findall(text) if script.suffix == ".sh" else ()):
            # What is left of `$(dirname "$0")/make.py` starts with a slash.
            further += (cwd / name, script.parent / name.lstrip("/"), script.with_name(os.path.basename(name)))
        new = [path for path in dict.fromkeys(Path(os.path.normpath(path)) for path in further) if path not in seen]
        seen.update(new)
        pending += new


def _named(argv: Sequence[str], cwd: Path) -> Iterator[Path]:
    roots = (cwd, Path(pytest_fluxperf.__file__).parent.parent, *map(Path, sys.path))
    for before, word in pairwise(("", *argv)):
        if word.endswith((".py", ".sh")):
            yield cwd / word
        elif before == "-m" and word.replace(".", "").isidentifier():
            name = word.replace(".", "/")
            modules = (root / f"{name}{end}" for root in roots for end in (".py", "/__main__.py"))
            yield from [module for module in modules if module.is_file()][:1]
