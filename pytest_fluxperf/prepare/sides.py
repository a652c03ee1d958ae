"""Prepares one side of a comparison. Two sides share a stage's output only if the stage's code is the same on both.

The usual key knows a stage's scripts and the modules beside them. That is too little here: a change to a package that
the stage imports would be missed, and the sides would seem to be the same.
"""

import hashlib
import json
import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.values import Accelerator
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.prepare.cache import is_done, prepare
from pytest_fluxperf.prepare.scripts import script_texts
from pytest_fluxperf.prepare.stages import Recipe, Stage, stages_of
from pytest_fluxperf.revisions.checkout import Checkout
from pytest_fluxperf.revisions.reach import reached_files
from pytest_fluxperf.revisions.tree import Tree, content_of
from pytest_fluxperf.revisions.variables import variables_in

_TIED = "tied"
"""A file in a stage's home with the path of the one checkout for which its output is good."""


@dataclass(frozen=True)
class SideStages:
    working_tree: Tree
    checkout: Checkout | None
    cache: Path

    def prepare(self, case: Case, accelerator: Accelerator, folder: Path, observer: Observer) -> list[Stage]:
        """Run the stages that are not in the cache, and return all of them."""
        stages = stages_of(case, accelerator, self.cache, self._home_of)
        # A stage may turn out to be tied to another side's checkout, which moves it and those after it.
        while stage := next((stage for stage in stages if not is_done(stage.home)), None):
            if checkout := self.checkout:
                launch = replace(stage.launch, variables=variables_in(checkout, stage.launch.variables, self.cache))
                tie = partial(_tie_if_needed, checkout.root, _change_times(checkout.root))
                prepare([replace(stage, launch=launch)], folder, observer, tie)
            else:
                prepare([stage], folder, observer)
            stages = stages_of(case, accelerator, self.cache, self._home_of)
        return stages

    def _home_of(self, name: str, recipe: Recipe, earlier: Sequence[Stage]) -> Path:
        checkout = self.checkout
        usual = recipe.with_text(checkout.relocation.back) if checkout else recipe
        usual_home = self.cache / f"{name}-{usual.key(earlier)}"
        working_code = _code(usual, self.working_tree)
        code = _code(recipe, checkout.tree) if checkout else working_code
        is_usable = not self._is_stale(usual_home, usual, list(working_code)) if is_done(usual_home) else not checkout
        if code == working_code and is_usable:
            return usual_home
        # The scripts of the project are in `code`, and only those from elsewhere are added.
        own = {self.working_tree.read(name) for name in working_code}
        texts = [text for text in script_texts(usual.argv, usual.cwd) if text not in own]
        home = self.cache / f"{name}-{usual.key(earlier, [json.dumps(code).encode(), *texts])}"
        if content_of(home / _TIED) in (None, checkout and os.fsencode(checkout.root)):
            return home
        return checkout.home / "stages" / home.name if checkout else home.with_name(f"{home.name}-here")

    def _is_stale(self, home: Path, recipe: Recipe, code: Sequence[str]) -> bool:
        """Return whether code that the usual key leaves out has changed since the stage ran."""
        tree, ran_at = self.working_tree, (home / "done").stat().st_mtime_ns
        in_key = set(script_texts(recipe.argv, recipe.cwd))
        paths = [tree.root / name for name in code if (text := tree.read(name)) is not None and text not in in_key]
        return any(path.stat().st_mtime_ns > ran_at for path in paths)


def _tie_if_needed(root: Path, before: dict[Path, int], stage: Stage) -> None:
    """Mark the output as good for one checkout alone, if the stage has written into that checkout or refers to it."""
    if _change_times(root) != before or any(_mentions(path, os.fsencode(root)) for path in _files(stage.folder)):
        write_atomically(stage.home / _TIED, str(root))


def _change_times(folder: Path) -> dict[Path, int]:
    return {path: path.lstat().st_ctime_ns for path in _files(folder)}


def _code(recipe: Recipe, tree: Tree) -> dict[str, str]:
    """Return a hash for each file of the project that the stage may use."""
    settings = [value for name, value in recipe.settings.items() if value and not name.endswith("PATH")]
    names = reached_files([*recipe.argv, *settings], recipe.cwd.resolve(), tree)
    return {name: hashlib.sha256(tree.read(name) or b"").hexdigest() for name in names}


def _files(folder: Path) -> Iterator[Path]:
    """Yield the files and links below a folder, less those that Python and git write by themselves."""
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in ("__pycache__", ".git")]
        yield from (path for name in folders if (path := Path(parent, name)).is_symlink())
        yield from (Path(parent, name) for name in files)


def _mentions(path: Path, text: bytes) -> bool:
    if path.is_symlink():
        return text in os.fsencode(os.readlink(path))
    # An empty file cannot be mapped.
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                return content.find(text) >= 0
    return False
