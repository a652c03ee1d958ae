"""Limits how many devices one pytest run asks Slurm for at once. It is first come, first served.

A case holds a ticket from when it asks until its job is over. The ticket is a locked file whose name has the case's
number of devices. The case's turn has come once it fits in the pool together with all earlier tickets. The ticket of
a dead worker is unlocked, and is ignored.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pytest_fluxperf.devices import locks
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.wording import counted

_POLL_SECONDS = 0.1


@contextmanager
def wait_for_turn(folder: Path, count: int, size: int, noun: str, observer: Observer) -> Iterator[None]:
    """Wait until `count` devices fit in a pool of `size`, and count them as used for the block."""
    with ExitStack() as stack:
        with locks.locked(folder / "tickets.lock"):
            earlier = list(folder.glob("ticket-*"))
            last = max((int(path.name.split("-")[1]) for path in earlier), default=0)
            ticket = folder / f"ticket-{last + 1}-{count}"
            stack.enter_context(locks.locked(ticket))
        # Tickets stay until the folder is removed, so that no number is given twice.
        while True:
            earlier = list(filter(locks.is_locked, earlier))
            if sum(int(path.name.split("-")[2]) for path in earlier) + count <= size:
                break
            observer.wait_for(f"{counted(count, noun)} of the pool, behind {counted(len(earlier), 'case')}")
            time.sleep(_POLL_SECONDS)
        yield
