"""Caps the devices that one pytest run asks Slurm for at once: first come, first served.

A case holds a ticket, a locked file that names its count of devices, from when it asks until its job is over.
Its turn has come once it fits in the pool with all the tickets before it. A dead worker's ticket is unlocked.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pytest_fluxperf.devices import locks
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.wording import counted

_LOOK_EVERY = 0.1


@contextmanager
def turn(folder: Path, count: int, size: int, noun: str, observer: Observer) -> Iterator[None]:
    with ExitStack() as stack:
        with locks.locked(folder / "tickets.lock"):
            earlier = list(folder.glob("ticket-*"))
            last = max((int(path.name.split("-")[1]) for path in earlier), default=0)
            ticket = folder / f"ticket-{last + 1}-{count}"
            stack.enter_context(locks.locked(ticket))
        # Tickets stay until the folder goes, so that no number is given twice.
        while True:
            earlier = list(filter(locks.is_locked, earlier))
            if sum(int(path.name.split("-")[2]) for path in earlier) + count <= size:
                break
            observer.wait_for(f"{counted(count, noun)} of the pool, behind {counted(len(earlier), 'case')}")
            time.sleep(_LOOK_EVERY)
        yield
