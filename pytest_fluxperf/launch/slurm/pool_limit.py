"""Limits how many devices one pytest run asks Slurm for at once. It is first come, first served.

A case holds a ticket from when it asks until its job is over. The ticket gives its number of devices. The case's
turn has come once it fits in the pool together with all earlier tickets.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pytest_fluxperf.devices import locks
from pytest_fluxperf.devices.tickets import take_ticket, tickets_before
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.wording import counted

_POLL_SECONDS = 0.1
_QUEUE = "ticket"


@contextmanager
def wait_for_turn(folder: Path, count: int, size: int, noun: str, observer: Observer) -> Iterator[None]:
    """Wait until `count` devices fit in a pool of `size`, and count them as used for the block."""
    with ExitStack() as stack:
        with locks.locked(folder / "tickets.lock"):
            ticket = stack.enter_context(take_ticket(folder, _QUEUE, str(count)))
        while True:
            with locks.locked(folder / "tickets.lock"):
                earlier = tickets_before(folder, _QUEUE, ticket)
            if sum(map(int, earlier)) + count <= size:
                break
            observer.wait_for(f"{counted(count, noun)} of the pool, behind {counted(len(earlier), 'case')}")
            time.sleep(_POLL_SECONDS)
        yield
