"""The commit that a project is at, and whether its working tree differs from that commit."""

import os
from pathlib import Path
from typing import NamedTuple

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.folders import Folders
from pytest_fluxperf.revisions.repository import GitTimeout, Repository, run_git

# A run only notes these facts, so a git that hangs must not hold it up.
_GIT_SECONDS = 10.0


class TreeState(NamedTuple):
    commit: str | None
    dirty: bool


def state_of(folders: Folders, *outputs: Path) -> TreeState:
    """Return the commit, and whether any file differs from it. `outputs` are further folders of results."""
    commit = commit_of(folders.root)
    return TreeState(commit, commit is not None and _has_uncommitted_changes(folders, folders.written(*outputs)))


def commit_of(folder: Path) -> str | None:
    """Return the hash of the commit that is checked out in `folder`, or None if git cannot tell."""
    try:
        return run_git(folder, "rev-parse", "--verify", "HEAD", timeout=_GIT_SECONDS)
    except FluxperfError:
        return None


def _has_uncommitted_changes(folders: Folders, written: list[Path]) -> bool:
    """Return whether a tracked file has changed or a source file is new, anywhere in the project's repository.

    What fluxperf itself writes does not count: the paths in `written`, and the results of earlier runs.
    """
    try:
        repository = Repository.at(folders.root, _GIT_SECONDS)
        status = repository.names("status", "--porcelain", "--no-renames", "--untracked-files=no")
        # Each entry is two letters for the kind of change, a space and the path.
        names = [*(entry[3:] for entry in status), *repository.new_sources()]
    except GitTimeout:
        # A bisection relies on a run that is marked as clean, and nothing has shown that this one is.
        return True
    except FluxperfError:
        return False
    ours = {path.resolve() for path in written}
    # A setting such as `fluxperf_baselines = .` must not hide the whole project.
    project = {place for path in (folders.root.resolve(), folders.cases) if path for place in (path, *path.parents)}

    def is_output(file: Path) -> bool:
        return any(place in ours or _holds_results(place) for place in (file, *file.parents) if place not in project)

    return any(not is_output(repository.root / name) for name in names)


def _holds_results(folder: Path) -> bool:
    """Return whether this is a case's folder from an earlier run, which may have had another output folder."""
    return all(os.path.exists(folder / name) for name in ("repro.sh", "train.log"))
