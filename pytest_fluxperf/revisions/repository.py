"""The git repository of a project. Nothing here changes its files, its index or its references."""

import os
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.file_kinds import is_environment
from pytest_fluxperf.revisions.tree import Tree

# git sets these for a hook, which may be what runs pytest. They would lead every command to that one repository.
REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
SUBMODULE_MODE = "160000"
"""The file mode by which git marks a submodule."""
# A training leaves logs and weights that git does not track, so only these kinds of new file count as a change.
_SOURCE_FILES = ("*.py", "*.sh", "*.yaml", "*.yml", "*.c", "*.cc", "*.cpp", "*.cu", "*.h")
_SETTINGS = (f"core.hooksPath={os.devnull}", "core.fsmonitor=false", "core.splitIndex=false")


class GitError(FluxperfError):
    """A git command has failed."""


class GitTimeout(FluxperfError):
    """A git command has not ended in the time that it was given."""


def run_git(
    folder: Path, *arguments: str, variables: Mapping[str, str] | None = None, timeout: float | None = None
) -> str:
    """Run git in `folder`, with no hook and no question, and return what it prints less the last newline."""
    inherited = {name: value for name, value in os.environ.items() if name not in REPOSITORY_VARIABLES}
    settings = [word for setting in _SETTINGS for word in ("-c", setting)]
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", "-C", str(folder), *settings, *arguments],
            env={**inherited, "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C", **(variables or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout,
        )
    except subprocess.TimeoutExpired as error:
        raise GitTimeout(f"'git {' '.join(arguments)}' did not end within {timeout} s in {folder}") from error
    except OSError as error:
        raise FluxperfError(f"cannot run git: {error.strerror}; install it, or add its folder to PATH") from error
    if done.returncode:
        raise GitError(f"'git {' '.join(arguments)}' failed in {folder}\n{os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


@dataclass(frozen=True)
class Repository:
    root: Path
    """The top folder of the working tree, with symbolic links resolved."""
    timeout: float | None = None
    """The seconds that each git command may take."""

    @classmethod
    def at(cls, folder: Path, timeout: float | None = None) -> "Repository":
        """Return the repository that holds `folder`."""
        try:
            return cls(Path(run_git(folder, "rev-parse", "--show-toplevel", timeout=timeout)).resolve(), timeout)
        except GitError as error:
            if "not a git repository" not in str(error):
                raise
            raise FluxperfError(
                f"{folder} is not in a git repository, so it has no other revision; "
                "run in a clone of the project, or compare two settings with --fluxperf-against-set"
            ) from error

    def git(self, *arguments: str) -> str:
        """Return what a git command prints, less the last newline. Raise `GitError` if it fails."""
        return run_git(self.root, *arguments, timeout=self.timeout)

    def names(self, *arguments: str) -> list[str]:
        """Return the entries that a git command prints when it is given `-z`."""
        return list(filter(None, self.git(arguments[0], "-z", *arguments[1:]).split("\0")))

    def resolve(self, revision: str) -> str:
        """Return the full hash of the commit that a branch, a tag or an expression such as `HEAD~2` names."""
        if commit := self.find(revision):
            return commit
        if revision and self.find(remote := f"origin/{revision}"):
            fix = f"did you mean '{remote}'?"
        elif self.git("rev-parse", "--is-shallow-repository") == "true":
            fix = (
                "this is a shallow clone, so fetch the rest with "
                "\"git fetch --unshallow origin '+refs/heads/*:refs/remotes/origin/*'\" "
                "(in GitHub Actions, give actions/checkout 'fetch-depth: 0')"
            )
        else:
            fix = "name a branch, a tag or a commit, or get it with 'git fetch'"
        raise FluxperfError(f"unknown revision '{revision}' in {self.root}; {fix}")

    def find(self, revision: str) -> str | None:
        """Return the full hash of the commit that `revision` names, or None if there is none."""
        if revision.startswith(("-", "^")) or "\0" in revision:
            return None
        try:
            # Two steps, since a search such as `:/fix` would take the suffix for a part of its text.
            found = self.git("rev-parse", "--verify", "--quiet", revision)
            return self.git("rev-parse", "--verify", "--quiet", f"{found}^{{commit}}")
        except GitError:
            return None

    def submodules(self) -> Iterator["Repository"]:
        """Yield the submodules that are checked out in the working tree, without those inside them."""
        for entry in self.names("ls-files", "--stage"):
            if (
                entry.startswith(SUBMODULE_MODE)
                and (folder := self.root / entry.partition("\t")[2]).joinpath(".git").exists()
            ):
                yield Repository(folder)

    def new_sources(self) -> list[str]:
        """Return the source files that git neither tracks nor ignores. They count as a part of the change."""
        names = self.names("ls-files", "--others", "--exclude-standard", "--", *_SOURCE_FILES)
        environments = {folder for name in names for folder in Path(name).parents[:-1]}
        environments = {folder for folder in environments if is_environment(self.root / folder)}
        return [name for name in names if environments.isdisjoint(Path(name).parents)]

    def tree(self) -> Tree:
        """Return the working tree's own files: those that git tracks, and new source files. Submodules count too."""
        names = {*self.names("ls-files"), *self.new_sources()}
        for submodule in self.submodules():
            names |= {f"{submodule.root.relative_to(self.root)}/{name}" for name in submodule.tree().files}
        return Tree(self.root, frozenset(names))
