"""The commit that a project is at, and whether its working tree differs from that commit."""

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

# A training leaves logs and weights that git does not track, so only these kinds of new file count as a change.
SOURCE_FILES = ("*.py", "*.sh", "*.yaml", "*.yml", "*.c", "*.cc", "*.cpp", "*.cu", "*.h")


def commit_of(folder: Path) -> str | None:
    """Return the hash of the commit that is checked out in `folder`, or None if git cannot tell."""
    return _git(folder, "rev-parse", "--verify", "HEAD").strip() or None


def has_uncommitted_changes(folder: Path, written: Iterable[Path | None], cases: Path | None) -> bool:
    """Return whether a tracked file has changed or a source file is new, anywhere in the repository of `folder`.

    What fluxperf itself writes does not count: the paths in `written`, and the results of earlier runs.
    """
    if not (top := _git(folder, "rev-parse", "--show-toplevel").removesuffix("\n")):
        return False
    root = Path(top)
    # Each entry is two letters for the kind of change, a space and the path.
    status = _git(root, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=no")
    new = _git(root, "ls-files", "-z", "--others", "--exclude-standard", "--", *SOURCE_FILES)
    names = [*(entry[3:] for entry in status.split("\0")), *new.split("\0")]
    ours = {path.resolve() for path in written if path}
    # A setting such as `fluxperf_baselines = .` must not hide the whole project.
    project = {place for path in (folder.resolve(), cases) if path for place in (path, *path.parents)}

    def is_output(file: Path) -> bool:
        return any(place in ours or _holds_results(place) for place in (file, *file.parents) if place not in project)

    return any(name and not is_output(root / name) for name in names)


def _holds_results(folder: Path) -> bool:
    """Return whether this is a case's folder from an earlier run, which may have had another output folder."""
    return all(os.path.exists(folder / name) for name in ("repro.sh", "train.log"))


def _git(folder: Path, *arguments: str) -> str:
    """Return what a git command prints, or an empty string if it fails."""
    command = ["git", "--no-optional-locks", *arguments]
    try:
        return os.fsdecode(subprocess.run(command, cwd=folder, capture_output=True, timeout=10, check=True).stdout)
    except (OSError, subprocess.SubprocessError):
        return ""
