"""Follows a run until it ends, and notices when it has stalled."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from pytest_fluxperf.atomic import writing
from pytest_fluxperf.launch.executor import Ending, Process, Run


def follow(process: Process, reason_to_stop: Callable[[], Ending | None], pause: float = 0.05) -> Run:
    """Wait for the run to end, and stop it as soon as `reason_to_stop` gives a reason.

    The first look comes after `pause` seconds. The pauses then grow, so that a long run costs little.
    """
    with closing(process):
        stopped = False
        while (run := process.wait(pause)) is None:
            pause = min(pause * 1.2, 0.5)
            if not stopped and (reason := reason_to_stop()):
                process.stop(reason)
                stopped = True
        return run


class StallDetector:
    """Notices that none of a run's files has grown for too long. It is for runs that no single supervisor can judge."""

    def __init__(self, files: Sequence[Path], stall_timeout: float | None) -> None:
        self._files, self._stall_timeout = files, stall_timeout
        self._sizes: list[int] = []
        self._last_growth = time.monotonic()

    def has_stalled(self) -> bool:
        if not self._stall_timeout:
            return False
        sizes = [status.st_size if status else 0 for status in map(current_status, self._files)]
        if sizes != self._sizes:
            self._sizes, self._last_growth = sizes, time.monotonic()
        return time.monotonic() - self._last_growth > self._stall_timeout


def current_status(path: Path) -> os.stat_result | None:
    """Return the status of a file that another node may be writing, or None if it cannot be opened."""
    try:
        # Opening a file makes NFS ask its server. A plain `stat` may give an answer that is a minute old.
        with path.open("rb") as file:
            return os.fstat(file.fileno())
    except OSError:
        return None


def create_for_nodes(path: Path) -> None:
    """Create a file that another node is to write. NFS remembers for up to a minute that a file was missing."""
    with writing(path):
        path.touch()
