"""The state of the working tree at the start of a pytest run."""

from typing import NamedTuple

import pytest

from pytest_fluxperf.plugin import options
from pytest_fluxperf.plugin.settings.setup import Setup
from pytest_fluxperf.report.files import RESULTS_FOLDER
from pytest_fluxperf.revisions.commit import commit_of, has_uncommitted_changes


class Tree(NamedTuple):
    commit: str | None
    dirty: bool


def tree_of(config: pytest.Config, setup: Setup) -> Tree:
    """Return the commit, and whether any file differs from it. What fluxperf itself writes does not count."""
    root = config.rootpath.resolve()
    written = [setup.options.output, setup.options.cache, setup.options.store.folder, root / RESULTS_FOLDER]
    history = options.ini_path(config, "fluxperf_history")
    dirty = has_uncommitted_changes(root, [*written, setup.summary_dir, history], setup.cases)
    commit = commit_of(root)
    return Tree(commit, commit is not None and dirty)
