"""Gives a checkout the files of the working tree that git does not track, such as data.

A launch script may empty its output folder, or write over a file. So the checkout gets folders of its own and copies of
files. Only what is too large to copy is linked.
"""

import os
import re
import shutil
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pytest_fluxperf.file_kinds import is_environment
from pytest_fluxperf.folders import CACHE_FOLDER, RESULTS_FOLDER
from pytest_fluxperf.revisions.paths import Relocation
from pytest_fluxperf.revisions.repository import Repository

MOST_FILES = 20_000
"""A folder with more files than this is linked as a whole. A program that skips links would misread a part of it."""
_MOST_FILES_IN_ALL = 100_000
_LARGEST_COPY = 16 * 2**20
# Runs write over what lies in an output folder, so more of that is copied.
_BYTES_OF_INPUT, _BYTES_OF_OUTPUT = 256 * 2**20, 2 * 2**30
_OUTPUT = re.compile(r"(?i)(?:^|[/_.-])(?:out(?:put)?|log|run|result|work_dir|wandb|kernel_meta|prof)s?(?:[/_.-]|$)")
_MOST_NEIGHBOURS = 1_000
_NEVER_SHARED = {".git", "__pycache__", RESULTS_FOLDER, CACHE_FOLDER, ".checkouts"}
_NEVER_SHARED |= {".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"}
# These hold the working tree's absolute paths, so a build in the checkout would compile the working tree.
_MADE_BY_CMAKE = {"CMakeCache.txt", "CMakeFiles", "Makefile", "build.ninja", "cmake_install.cmake"}


def share_untracked(repository: Repository, relocation: Relocation) -> None:
    """Give the checkout the untracked files that it lacks. A new source file is a part of the change, and stays out."""
    _Sharing(relocation, {repository.root / name for name in repository.new_sources()}).share(repository)
    for submodule in repository.submodules():
        share_untracked(submodule, relocation)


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
    def __init__(self, relocation: Relocation, new_sources: set[Path]) -> None:
        self._relocation, self._new_sources = relocation, new_sources
        # A link to one of these folders would share what must stay out.
        self._never_linked = {folder for path in (*new_sources, relocation.cache) for folder in path.parents}
        self._bytes_left = {False: _BYTES_OF_INPUT, True: _BYTES_OF_OUTPUT}
        self._files_left = _MOST_FILES_IN_ALL

    def share(self, repository: Repository) -> None:
        others = ("ls-files", "--others", "--exclude-standard", "--directory")
        paths = {
            repository.root / name for name in (*repository.names(*others), *repository.names(*others, "--ignored"))
        }
        # git may list a folder and also what is inside it.
        for path in sorted(path for path in paths if paths.isdisjoint(path.parents)):
            if _is_free(copy := self._relocation.target / path.relative_to(self._relocation.source)):
                self._share(path, copy, is_counted=False)

    def _share(self, path: Path, copy: Path, *, is_counted: bool) -> None:
        """Share a file or a folder. `is_counted` says that a folder above it is known not to have too many files."""
        if path in self._new_sources or path == self._relocation.cache or path.name in _NEVER_SHARED:
            return
        if path.name in _MADE_BY_CMAKE and os.path.exists(path.with_name("CMakeCache.txt")):
            return
        # The revision may have a file here, another run may remove ours, and another user's may be unreadable.
        with suppress(FileExistsError, FileNotFoundError, NotADirectoryError, PermissionError):
            if copy.is_symlink() or copy.is_file():
                return
            copy.parent.mkdir(parents=True, exist_ok=True)
            if path.is_symlink():
                copy.symlink_to(link_target(path, os.readlink(path), self._relocation))
            elif path.is_dir():
                self._share_folder(path, copy, is_counted)
            elif not copy.exists():
                self._share_file(path, copy)

    def _share_folder(self, folder: Path, copy: Path, is_counted: bool) -> None:
        if not copy.exists() and folder not in self._never_linked:
            if is_environment(folder):
                copy.symlink_to(folder)
                return
            if not is_counted and not self._has_room_for(folder):
                # Nothing is lost if a large output folder starts empty.
                copy.mkdir() if _OUTPUT.search(folder.name) else copy.symlink_to(folder)
                return
            is_counted = True
        copy.mkdir(exist_ok=True)
        for inner in sorted(folder.iterdir()):
            self._share(inner, copy / inner.name, is_counted=is_counted)

    def _share_file(self, path: Path, copy: Path) -> None:
        size, is_output = path.stat().st_size, bool(_OUTPUT.search(str(path.relative_to(self._relocation.source))))
        if path.is_file() and size <= self._bytes_left[is_output] and (is_output or size <= _LARGEST_COPY):
            self._bytes_left[is_output] -= size
            shutil.copy2(path, copy)
        else:
            copy.symlink_to(path)

    def _has_room_for(self, folder: Path) -> bool:
        most = min(MOST_FILES, self._files_left)
        names = (name for _, folders, files in os.walk(folder) for name in (*folders, *files))
        if (count := sum(1 for _ in islice(names, most + 1))) > most:
            return False
        self._files_left -= count
        return True


def _is_free(copy: Path) -> bool:
    """Return whether no link on the way to this place leads out of the checkout."""
    return os.path.realpath(copy.parent) == str(copy.parent)
