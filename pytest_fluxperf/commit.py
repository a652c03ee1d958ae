"""The commit that a project is at, and whether its working tree differs from that commit."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

# A training leaves logs and weights that git does not track, so only these kinds of new file count as a change.
SOURCE_FILES = ("*.py", "*.sh", "*.yaml", "*.yml", "*.c", "*.cc", "*.cpp", "*.cu", "*.h")


def commit_of(folder: Path) -> str | None:
    """Return the hash of the commit that is checked out in `folder`, or None if git cannot tell."""
    return _git(folder, "rev-parse", "--verify", "HEAD").strip() or None


def has_uncommitted_changes(folder: Path, is_output: Callable[[Path], bool]) -> bool:
    """Return whether a tracked file has changed or a source file is new, anywhere in the repository of `folder`.

    A file for which `is_output` returns True does not count.
    """
    if not (top := _git(folder, "rev-parse", "--show-toplevel").removesuffix("\n")):
        return False
    root = Path(top)
    # Each entry is two letters for the kind of change, a space and the path.
    status = _git(root, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=no")
    new = _git(root, "ls-files", "-z", "--others", "--exclude-standard", "--", *SOURCE_FILES)
    names = [*(entry[3:] for entry in status.split("\0")), *new.split("\0")]
    return any(name and not is_output(root / name) for name in names)


def _git(folder: Path, *arguments: str) -> str:
    """Return what a git command prints, or an empty string if it fails."""
    command = ["git", "--no-optional-locks", *arguments]
    try:
        return os.fsdecode(subprocess.run(command, cwd=folder, capture_output=True, timeout=10, check=True).stdout)
    except (OSError, subprocess.SubprocessError):
        return ""
