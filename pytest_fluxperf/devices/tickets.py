"""Tickets for a queue that is first come, first served.

A ticket is a locked file that says what its holder wants. The ticket of a dead process is unlocked, and is ignored.
Take and read tickets only while holding the queue's own lock.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_fluxperf.atomic import writing
from pytest_fluxperf.devices import locks


@contextmanager
def take_ticket(folder: Path, queue: str, text: str) -> Iterator[Path]:
    # The number follows that of the last ticket. The clock is not used, since it may be set back.
    last = max((int(name.split("-")[1]) for name in _names(folder, queue)), default=0)
    path = folder / f"{queue}-{last + 1:012}-{os.urandom(4).hex()}"
    with locks.locked(path):
        try:
            with writing(path):
                path.write_text(text)
            yield path
        finally:
            path.unlink(missing_ok=True)


def tickets_before(folder: Path, queue: str, ticket: Path | None) -> list[str]:
    """Return the text of each ticket that is ahead of this one, or of every ticket."""
    texts = []
    for name in _names(folder, queue):
        if ticket and name >= ticket.name:
            continue
        # The ticket may be removed meanwhile. It may also belong to another user, so that we cannot remove it.
        with suppress(OSError):
            if locks.is_locked(folder / name):
                texts.append((folder / name).read_text())
            else:
                (folder / name).unlink()
    return texts


def _names(folder: Path, queue: str) -> list[str]:
    return [name for name in os.listdir(folder) if name.startswith(f"{queue}-") and name.split("-")[1].isdecimal()]
