"""The state of the working tree at the start of a pytest run."""

import os
from pathlib import Path
from typing import NamedTuple

import pytest

from pytest_fluxperf.commit import commit_of, has_uncommitted_changes
from pytest_fluxperf.plugin import options
from pytest_fluxperf.plugin.settings.setup import Setup
from pytest_fluxperf.report.files import RESULTS_FOLDER


class Tree(NamedTuple):
    commit: str | None
    dirty: bool


def tree_of(config: pytest.Config, setup: Setup) -> Tree:
    """Return the commit, and whether any file differs from it. What fluxperf itself writes does not count."""
    root = config.rootpath.resolve()
    written = [setup.options.output, setup.options.cache, setup.options.store.folder, root / RESULTS_FOLDER]
    written += filter(None, [setup.summary_dir, options.ini_path(config, "fluxperf_history")])
    ours = {path.resolve() for path in written}
    # A setting such as `fluxperf_baselines = .` must not hide the whole project.
    project = {root, *root.parents, setup.cases, *setup.cases.parents}

    def is_output(file: Path) -> bool:
        places = (place for place in (file, *file.parents) if place not in project)
        return any(place in ours or _holds_results(place) for place in places)

    commit = commit_of(root)
    return Tree(commit, commit is not None and has_uncommitted_changes(root, is_output))


def _holds_results(folder: Path) -> bool:
    """Return whether this is a case's folder from an earlier run, which may have had another output folder."""
    return all(os.path.exists(folder / name) for name in ("repro.sh", "train.log"))
