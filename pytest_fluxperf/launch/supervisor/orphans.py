"""Ends the processes of a run whose supervisor was killed.

They are no longer anyone's descendants, so they are found by the run's mark, a random number that each of them has
inherited twice. One copy is a variable, which is lost when a process clears its environment or changes its title.
The other is the soft value of RLIMIT_LOCKS. Linux has not enforced that limit since 2.4, and a process keeps it
through fork, exec and setsid. The variable is still needed on a host that does not let the limit be set.
"""

import os
import re
import resource
import signal
import sys
import time
from contextlib import suppress

VARIABLE = "FLUXPERF_RUN"
# The `resource` module has no name for it.
_RLIMIT_LOCKS = 10
_SOFT_LIMIT = re.compile(rb"^Max file locks +(\d+)", re.MULTILINE)
_POLL_SECONDS = 0.05


def new_mark() -> int:
    """Return a number that no other run has, and that is too large for anyone to choose as a real limit."""
    return 1 << 61 | int.from_bytes(os.urandom(7), "big")


def set_mark(pid: int, mark: int) -> None:
    """Put the mark on a supervisor that has not started its command yet."""
    with suppress(OSError, ValueError):
        resource.prlimit(pid, _RLIMIT_LOCKS, (mark, resource.prlimit(pid, _RLIMIT_LOCKS)[1]))


def kill_marked(mark: int, seconds: float) -> tuple[int, ...]:
    """Kill the processes that have the mark, and their descendants. Return the ids that remain after `seconds`."""
    import psutil

    from pytest_fluxperf.launch.supervisor.tree import is_alive, send

    deadline, empty_searches = time.monotonic() + seconds, 0
    found: set[psutil.Process] = set()
    # One empty search proves little: a process may fork and exit between being listed and being looked at.
    while empty_searches < 2:
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if _limit_of(pid) == mark or process.environ().get(VARIABLE) == str(mark):
                    found |= {process, *process.children(recursive=True)}
        found = {process for process in found if process.is_running() and is_alive(process)}
        empty_searches = 0 if found else empty_searches + 1
        send(found, signal.SIGKILL)
        if found and time.monotonic() > deadline:
            return tuple(sorted(process.pid for process in found))
        time.sleep(_POLL_SECONDS)
    return ()


def _limit_of(pid: int) -> int | None:
    # Unlike `prlimit`, this file also answers for a process that has become another user's.
    with open(f"/proc/{pid}/limits", "rb") as file:
        found = _SOFT_LIMIT.search(file.read())
    return int(found[1]) if found else None


if __name__ == "__main__":
    # As a program, it holds the locks that it has inherited until the last process of the run has ended.
    while kill_marked(int(sys.argv[1]), 0):
        time.sleep(1)
