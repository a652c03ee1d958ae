"""Gives a checkout the files of the working tree that git does not track, such as data.

A launch script may empty its output folder, or write over a file. So the checkout gets folders of its own and copies of
small files. Only what is too large to copy is linked.
"""

import os
import shutil
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pytest_fluxperf.commit import is_source_file
from pytest_fluxperf.revisions.paths import Relocation, is_environment
from pytest_fluxperf.revisions.repository import Repository

LARGEST_COPY = 16 * 2**20
ALL_COPIES = 256 * 2**20
MOST_FILES = 10_000
"""A folder with more files than this is linked as a whole."""
_MOST_NEIGHBOURS = 1_000
_NEVER_SHARED = {".git", "__pycache__", "fluxperf-results", ".fluxperf-cache", ".checkouts"}
_NEVER_SHARED |= {".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"}
# These hold the working tree's absolute paths, so a build in the checkout would compile the working tree.
_MADE_BY_CMAKE = {"CMakeCache.txt", "CMakeFiles", "Makefile", "build.ninja", "cmake_install.cmake"}


def share_untracked(repository: Repository, relocation: Relocation) -> None:
    """Give the checkout the untracked files that it lacks. A new source file is a part of the change, and stays out."""
    _Sharing(relocation).share(repository)


def link_neighbours(relocation: Relocation) -> None:
    """Link what lies beside the working tree, so that a path such as `../data` works from the checkout too."""
    with suppress(OSError):
        for neighbour in islice(relocation.source.parent.iterdir(), _MOST_NEIGHBOURS):
            if neighbour != relocation.source:
                (relocation.target.parent / neighbour.name).symlink_to(relocation.path(neighbour))


def link_target(link: Path, text: str, relocation: Relocation) -> Path:
    """Return where the checkout's copy of a link must lead. `link` is its place in the working tree."""
    return relocation.path(Path(os.path.normpath(link.parent / text)))


class _Sharing:
    def __init__(self, relocation: Relocation) -> None:
        self._relocation, self._bytes_left = relocation, ALL_COPIES

    def share(self, repository: Repository) -> None:
        others = ("ls-files", "--others", "--exclude-standard")
        ignored = {repository.root / name for name in repository.names(*others, "--directory", "--ignored")}
        new_code = {repository.root / name for name in repository.names(*others) if is_source_file(name)}
        new = {repository.root / name for name in repository.names(*others, "--directory")}
        for path in sorted(ignored | new):
            # git may list what is inside a folder that we leave out, or link as a whole.
            if path.parent == repository.root or not self._relocation.stays(path.parent):
                if _NEVER_SHARED.intersection(path.relative_to(repository.root).parts):
                    continue
                self._share(path, new_code)
        for submodule in repository.submodules():
            self.share(submodule)

    def _share(self, path: Path, new_code: set[Path]) -> None:
        relocation = self._relocation
        copy = relocation.target / path.relative_to(relocation.source)
        if path in new_code or path == relocation.cache or path.name in _NEVER_SHARED or not _is_free(copy):
            return
        if path.name in _MADE_BY_CMAKE and os.path.exists(path.with_name("CMakeCache.txt")):
            return
        # Another run may remove the file meanwhile, and another user's file may be unreadable.
        with suppress(FileNotFoundError, FileExistsError, NotADirectoryError, PermissionError):
            copy.parent.mkdir(parents=True, exist_ok=True)
            if path.is_symlink():
                copy.symlink_to(link_target(path, os.readlink(path), relocation))
            elif path.is_dir() and not self._is_linked_whole(path, copy, new_code):
                copy.mkdir(exist_ok=True)
                for inner in sorted(path.iterdir()):
                    self._share(inner, new_code)
            elif path.is_file() and (size := path.stat().st_size) <= min(LARGEST_COPY, self._bytes_left):
                self._bytes_left -= size
                shutil.copy2(path, copy)
            else:
                copy.symlink_to(path)

    def _is_linked_whole(self, folder: Path, copy: Path, new_code: set[Path]) -> bool:
        if copy.exists() or folder in self._relocation.cache.parents:
            return False
        if is_environment(folder):
            return True
        # The folder at the top stays the checkout's own if it can, since that is where a script adds its files.
        is_inner = len(list(islice(folder.iterdir(), _MOST_NEIGHBOURS))) == _MOST_NEIGHBOURS or self._is_inner(folder)
        return is_inner and _has_many_files(folder) and not any(folder in path.parents for path in new_code)

    def _is_inner(self, folder: Path) -> bool:
        return folder.parent != self._relocation.source


def _is_free(copy: Path) -> bool:
    """Return whether something may be put here: the revision has no file there, and no link leads elsewhere."""
    return (copy.is_dir() or not os.path.lexists(copy)) and os.path.realpath(copy) == str(copy)


def _has_many_files(folder: Path) -> bool:
    names = (name for _, folders, files in os.walk(folder) for name in (*folders, *files))
    return next(islice(names, MOST_FILES, None), None) is not None
