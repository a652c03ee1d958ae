"""Writes the files of a commit into the cache, and removes them afterwards.

Each checkout is a small repository of its own that borrows the project's objects. Unlike `git worktree`, that needs no
entry in the project's `.git`, so a run that is killed leaves nothing there.
"""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_fluxperf.atomic import keep_out_of_git, writing
from pytest_fluxperf.devices import locks
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.revisions.paths import Relocation
from pytest_fluxperf.revisions.repository import SUBMODULE_MODE, GitError, Repository, run_git
from pytest_fluxperf.revisions.sharing import link_neighbours, link_target, share_untracked
from pytest_fluxperf.revisions.tree import Tree

_LINK_MODE = "120000"


@dataclass(frozen=True)
class Checkout:
    repository: Repository
    commit: str
    home: Path
    """A folder that holds the checkout, and all else that is removed with it."""
    relocation: Relocation
    tree: Tree
    """The commit's files, and those of its submodules."""
    notes: tuple[str, ...] = ()
    """What the user should know about it, such as a submodule that was left out."""

    @property
    def root(self) -> Path:
        return self.relocation.target


@contextmanager
def checkout(repository: Repository, commit: str, cache: Path) -> Iterator[Checkout]:
    """Check out a commit for the time of the block. Each caller gets a copy of its own, which its runs may write in."""
    commit, cache = repository.resolve(commit), cache.resolve()
    with scratch_folder(cache, commit[:10]) as home:
        relocation = Relocation(repository.root, home / "tree" / (repository.root.name or "root"), cache)
        writer = _Writer(relocation)
        with writing(home):
            writer.write(repository.root, _git_folder(repository.root), commit)
            share_untracked(repository, relocation)
            link_neighbours(relocation)
        tree = Tree(relocation.target, frozenset(writer.files))
        yield Checkout(repository, commit, home, relocation, tree, tuple(writer.notes))


@contextmanager
def scratch_folder(cache: Path, name: str) -> Iterator[Path]:
    """Make a folder in the cache for the time of the block, and remove those that killed runs have left."""
    # pytest collects no tests in a folder whose name starts with a dot.
    parent = cache / ".checkouts"
    home = parent / f"{name}-{os.urandom(3).hex()}"
    keep_out_of_git(parent)
    with writing(home), locks.locked(parent / "lock"):
        unused = {
            folder: locks.try_lock(folder / "lock") for folder in parent.glob("*-*") if os.access(folder, os.W_OK)
        }
        home.mkdir()
        own = locks.try_lock(home / "lock")
    try:
        for folder, lock in unused.items():
            _remove(folder, lock)
        yield home
    finally:
        _remove(home, own)


def _remove(home: Path, lock: int | None) -> None:
    """Remove a folder, if we hold its lock. Links in it are not followed."""
    if lock is None:
        return
    try:
        for parent, folders, _ in os.walk(home):
            # Some tools leave folders that cannot be written, and nothing can be removed from those.
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink() and not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
                    with suppress(OSError):
                        folder.chmod(stat.S_IRWXU)
        for folder in home.glob("*/"):
            shutil.rmtree(folder, ignore_errors=True)
        # Another run must not find the folder without its lock file.
        with suppress(FluxperfError), locks.locked(home.parent / "lock"):
            os.close(lock)
            lock = None
            shutil.rmtree(home, ignore_errors=True)
    finally:
        if lock is not None:
            os.close(lock)


def _git_folder(folder: Path) -> Path:
    return Path(run_git(folder, "rev-parse", "--absolute-git-dir"))


class _Writer:
    """Writes a commit and its submodules, from the objects that are on this disk."""

    def __init__(self, relocation: Relocation) -> None:
        self._relocation = relocation
        self.files: set[str] = set()
        self.notes: list[str] = []

    def write(self, source: Path, git_folder: Path, commit: str) -> None:
        """Write the commit of the repository that has, or would have, its working tree at `source`."""
        relocation = self._relocation
        prefix = source.relative_to(relocation.source)
        target = relocation.target / prefix
        target.mkdir(parents=True, exist_ok=True)
        # The project's own git writes the files, since it knows the filters that they need, such as Git LFS.
        variables = {"GIT_DIR": str(git_folder), "GIT_WORK_TREE": str(target)}

        def git(*arguments: str) -> str:
            return run_git(target, *arguments, variables={**variables, "GIT_INDEX_FILE": str(target / ".git/index")})

        common = target / git("rev-parse", "--git-common-dir")
        _borrow(common, target, commit, git("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags"))
        try:
            git("read-tree", "--reset", "-u", "--no-recurse-submodules", commit)
        except GitError as error:
            reason = str(error).partition("\n")[2]
            raise FluxperfError(f"cannot check out {commit[:10]} of {source}; git says:\n{reason}") from error
        for entry in filter(None, git("ls-tree", "-r", "-z", commit).split("\0")):
            description, _, name = entry.partition("\t")
            mode, _, content = description.split()
            if mode == SUBMODULE_MODE:
                self._write_submodule(source / name, content, [git_folder, common], _submodule_name(target, name))
                continue
            self.files.add(str(prefix / name))
            if mode == _LINK_MODE and (link := target / name).is_symlink():
                self._repair_link(link, source / name)

    def _write_submodule(self, source: Path, commit: str, parents: list[Path], name: str) -> None:
        # git keeps the objects of a submodule that has since been moved or removed.
        kept = [folder for parent in parents if name and (folder := parent / "modules" / name).is_dir()]
        is_in_use = (source / ".git").exists()
        for git_folder in [_git_folder(source), *kept] if is_in_use else kept:
            variables = {"GIT_DIR": str(git_folder), "GIT_WORK_TREE": str(self._relocation.target)}
            try:
                run_git(self._relocation.target, "cat-file", "-e", f"{commit}^{{commit}}", variables=variables)
            except GitError:
                continue
            self.write(source, git_folder, commit)
            return
        path = source.relative_to(self._relocation.source)
        if is_in_use:
            raise FluxperfError(
                f"the submodule {path} lacks the commit {commit[:10]}, which the other revision uses; "
                f"get it with 'git -C {source} fetch origin {commit}'"
            )
        self.notes.append(f"the submodule {path} is not checked out in the working tree, so it is left empty")

    def _repair_link(self, link: Path, original: Path) -> None:
        """Correct a link that leads out of the repository by a relative path, or into it by an absolute one."""
        text = os.readlink(link)
        if (target := link_target(original, text, self._relocation)) != Path(os.path.normpath(link.parent / text)):
            link.unlink()
            link.symlink_to(target)


def _borrow(common: Path, target: Path, commit: str, tags: str) -> None:
    """Make `target` a repository at this commit, for scripts that ask git for their root or their version."""
    run_git(target, "init", "--quiet", "--template=", *(["--object-format=sha256"] if len(commit) == 64 else []))
    own = target / ".git"
    (own / "objects/info/alternates").write_bytes(os.fsencode(f"{common / 'objects'}\n"))
    if (common / "shallow").exists():
        shutil.copyfile(common / "shallow", own / "shallow")
    (own / "packed-refs").write_bytes(os.fsencode(tags and f"{tags}\n"))
    run_git(target, "update-ref", "--no-deref", "HEAD", commit)


def _submodule_name(target: Path, path: str) -> str:
    """Return the name under which git keeps the submodule at this path, or "" if `.gitmodules` has none."""
    with suppress(GitError):
        for entry in run_git(target, "config", "-z", "--file", ".gitmodules", "--get-regexp", r"\.path$").split("\0"):
            key, _, value = entry.partition("\n")
            if value == path:
                return key.removeprefix("submodule.").removesuffix(".path")
    return ""
