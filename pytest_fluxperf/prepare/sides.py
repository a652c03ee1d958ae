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
from dataclasses import replace
from pathlib import Path

from pytest_fluxperf.accelerators import Accelerator
from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.errors import CaseError
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.prepare.cache import is_done, prepare
from pytest_fluxperf.prepare.scripts import script_texts
from pytest_fluxperf.prepare.stages import Recipe, Stage, stages_of
from pytest_fluxperf.revisions.checkout import Checkout
from pytest_fluxperf.revisions.loaded_code import SideRun, file_name, find_shared_code, read_loaded_files
from pytest_fluxperf.revisions.reach import reached_files
from pytest_fluxperf.revisions.tree import Tree, content_of
from pytest_fluxperf.revisions.variables import variables_in

_TIED = "tied"
"""A file in the home of a stage whose result is not all in its output folder. It names the tree that has the rest."""


class SideStages:
    """The stages of the working tree, or of a checkout if there is one."""

    def __init__(self, working_tree: Tree, checkout: Checkout | None, cache: Path) -> None:
        self._working_tree, self._checkout, self._cache = working_tree, checkout, cache
        self._ready: dict[str, Path] = {}
        """The home of each stage that is done. It is not worked out again, since a stage may edit its own code."""
        self._states: dict[str, str] = {}
        """For each stage, a text that stands for the tree as it is now."""
        self._usual_homes: dict[str, Path] = {}

    def prepare(self, case: Case, accelerator: Accelerator, folder: Path, observer: Observer) -> dict[str, Path]:
        """Run the stages that are not in the cache, and return the output folder of each."""
        for index, name in enumerate(case.prepare):
            # If another side runs the stage first and ties it to its own tree, this side needs another home.
            while name not in self._ready:
                stage = stages_of(case, accelerator, self._cache, self._home_of)[index]
                is_usual = stage.home == self._usual_homes.get(name)
                if not is_done(stage.home):
                    self._run(stage, folder, observer)
                if is_usual or self._can_use(stage.home, name):
                    self._ready[name] = stage.home
        return {stage.name: stage.folder for stage in stages_of(case, accelerator, self._cache, self._home_of)}

    def _home_of(self, name: str, recipe: Recipe, earlier: Sequence[Stage]) -> Path:
        if name in self._ready or len(earlier) > len(self._ready):
            # A later stage's turn has not come yet.
            return self._ready.get(name, self._cache / name)
        checkout, working_tree = self._checkout, self._working_tree
        usual = recipe.with_text(checkout.relocation.back) if checkout else recipe
        usual_home = self._usual_homes[name] = self._cache / f"{name}-{usual.key(earlier)}"
        working_code = _code(usual, working_tree)
        code = _code(recipe, checkout.tree) if checkout else working_code
        # These are the files that the usual key leaves out.
        in_key = set(script_texts(usual.argv, usual.cwd))
        further = [file for file in working_code if working_tree.read(file) not in (None, *in_key)]
        changed_at = max(((working_tree.root / file).stat().st_mtime_ns for file in further), default=0)
        self._states[name] = checkout.home.name if checkout else str(changed_at)
        is_fresh = (usual_home / "done").stat().st_mtime_ns >= changed_at if is_done(usual_home) else not checkout
        if code == working_code and is_fresh:
            return usual_home
        elsewhere = sorted(in_key - {working_tree.read(file) for file in working_code})
        home = self._cache / f"{name}-{usual.key(earlier, [json.dumps(code).encode(), *elsewhere])}"
        if self._can_use(home, name):
            return home
        return checkout.home / "stages" / home.name if checkout else home.with_name(f"{home.name}-{changed_at}")

    def _can_use(self, home: Path, name: str) -> bool:
        return not is_done(home) or content_of(home / _TIED) in (None, self._states[name].encode())

    def _run(self, stage: Stage, folder: Path, observer: Observer) -> None:
        if self._checkout:
            self._run_in(self._checkout, stage, folder, observer)
            return
        # The working tree may be too large to look through. A stage that builds in it leaves no output.
        prepare([stage], folder, observer, lambda stage: self._mark(stage, is_tied=not any(stage.folder.iterdir())))

    def _run_in(self, checkout: Checkout, stage: Stage, folder: Path, observer: Observer) -> None:
        before, lists = _change_times(checkout.root), checkout.home / "loaded" / stage.home.name
        lists.mkdir(parents=True, exist_ok=True)
        variables = {**stage.launch.variables, "FLUXPERF_LOADED_FILES": str(lists / file_name(0))}
        launch = replace(stage.launch, variables=variables_in(checkout, variables, self._cache))

        def finish(stage: Stage) -> None:
            _refuse_foreign_code(stage, read_loaded_files(lists, 1), checkout, self._working_tree)
            mentions = (_mentions(path, os.fsencode(checkout.home)) for path in _files(stage.folder))
            self._mark(stage, is_tied=_change_times(checkout.root) != before or any(mentions))

        prepare([replace(stage, launch=launch)], folder, observer, finish)

    def _mark(self, stage: Stage, *, is_tied: bool) -> None:
        (stage.home / _TIED).unlink(missing_ok=True)
        if is_tied:
            write_atomically(stage.home / _TIED, self._states[stage.name])


def _refuse_foreign_code(stage: Stage, loaded: dict[Path, str], checkout: Checkout, working_tree: Tree) -> None:
    """Keep a stage out of the cache if it has run another copy of the code for which it was run again."""
    foreign = {path: module for path, module in loaded.items() if not path.is_relative_to(checkout.root)}
    ours = SideRun("the working tree", working_tree, foreign)
    theirs = SideRun(f"the prepare stage '{stage.name}' of {checkout.commit[:10]}", checkout.tree, loaded)
    if fault := find_shared_code(checkout.repository, ours, theirs):
        raise CaseError("undecided", f"{fault.headline}\n{fault.detail}")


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
