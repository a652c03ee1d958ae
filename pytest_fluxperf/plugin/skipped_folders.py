"""Finds the cases in folders that pytest skips for their names alone, such as `dist` for distributed ones."""

import warnings
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

import pytest

from pytest_fluxperf.cases.loader import case_files, may_hold_cases
from pytest_fluxperf.plugin.settings.setup import Setup
from pytest_fluxperf.wording import shown

PYTEST_DEFAULTS = ("*.egg", ".*", "_darcs", "build", "CVS", "dist", "node_modules", "venv", "{arch}")
"""The default of `norecursedirs`. pytest has no public way to tell it from a value that the user wrote."""


class SkippedFolders:
    def __init__(self, setup: Setup) -> None:
        self._cases, self._root = setup.cases, setup.folders.root.resolve()
        self._not_cases = setup.folders.not_cases(setup.options.output)
        self._entered: set[Path] = set()

    @pytest.hookimpl(wrapper=True)
    def pytest_ignore_collect(
        self, collection_path: Path, config: pytest.Config
    ) -> Generator[None, bool | None, bool | None]:
        """Enter such a folder if it leads to case files. pytest still applies all its other reasons to ignore one."""
        path, patterns = collection_path, config.getini("norecursedirs")
        if not (set(PYTEST_DEFAULTS) <= set(patterns) and _has_a_skipped_name(path)):
            is_ignored = yield
            # A folder is entered for its cases alone, so the Python tests in it stay out.
            is_other = not (self._entered.isdisjoint(path.parents) or self._leads_to_cases(path))
            return True if is_other else is_ignored
        with _without_defaults(patterns):
            is_ignored = yield
        if is_ignored is not None:
            return is_ignored
        if not self._leads_to_cases(path):
            return True
        if self._cases == self._root:
            _warn_of_skipping(path)
            return True
        self._entered.add(path)
        return None

    def _leads_to_cases(self, path: Path) -> bool:
        """Return whether a path is a case file, or a folder with one somewhere below it."""
        if self._cases.is_relative_to(path.resolve()):
            return True
        # The folder of the cases may be reached through a link.
        return any(
            may_hold_cases(one, self._cases, self._not_cases) and case_files(one, self._not_cases)
            for one in {path, path.parent.resolve() / path.name}
        )


def _has_a_skipped_name(path: Path) -> bool:
    return any(fnmatch(path.name, pattern) for pattern in PYTEST_DEFAULTS) and path.is_dir()


@contextmanager
def _without_defaults(patterns: list[str]) -> Iterator[None]:
    """Take the defaults out of pytest's own list for a moment."""
    whole = patterns.copy()
    patterns[:] = [pattern for pattern in whole if pattern not in PYTEST_DEFAULTS]
    try:
        yield
    finally:
        patterns[:] = whole


def _warn_of_skipping(folder: Path) -> None:
    """Where the cases share the root with the code, the folder may as well hold a build's copies of them."""
    name = shown(folder)
    text = (
        f"the YAML files in {name} are not collected; rename the folder if they are cases, or else add --ignore={name}"
    )
    # A project that turns warnings into errors must not fail for having been built.
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.warn(pytest.PytestCollectionWarning(text), stacklevel=1)
