"""The commit that a project is at."""

import subprocess
from pathlib import Path


def commit_of(folder: Path) -> str | None:
    """Return the hash of the commit that is checked out in `folder`, or None if git cannot tell."""
    try:
        answer = subprocess.run(
            ["git", "rev-parse", "--verify", "HEAD"], cwd=folder, capture_output=True, text=True, timeout=10, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return answer.stdout.strip()
