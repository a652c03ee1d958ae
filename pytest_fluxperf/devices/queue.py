"""The host's queue for devices: first come, first served, so a wide case is never starved.

A waiter holds a ticket, a locked file that lists the devices it could use. It is served once no earlier ticket
wants any of them. A dead waiter's ticket is unlocked, and counts for nothing.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_fluxperf.atomic import writing
from pytest_fluxperf.devices import locks
from pytest_fluxperf.devices.device import Device
from pytest_fluxperf.devices.families import FAMILIES
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.wording import counted

_LOOK_EVERY = 0.04
_WHOLE_HOST = "*"


@dataclass(frozen=True)
class Hold:
    devices: tuple[Device, ...]
    device_locks: tuple[int, ...]
    host_lock: int

    def release(self, cooldown: float = 0.0) -> None:
        """A device's lock file holds the time at which its rest ends."""
        for lock in self.device_locks if cooldown else ():
            with suppress(OSError):
                os.pwrite(lock, f"{time.time() + cooldown:<24.3f}".encode(), 0)
        for lock in (*self.device_locks, self.host_lock):
            os.close(lock)


def queue_for(usable: Sequence[Device], count: int, exclusive: bool, observer: Observer) -> Hold:
    folder = locks.host_folder()
    wanted = {_WHOLE_HOST} if exclusive else {device.key for device in usable}
    what = counted(count, FAMILIES[usable[0].accelerator].noun) + (" and the host to itself" * exclusive)
    ticket: Path | None = None
    with ExitStack() as stack:
        while True:
            with locks.locked(folder / "queue.lock"):
                ahead = _ahead(folder, ticket, wanted)
                if not ahead and (hold := _take(folder, usable, count, exclusive)):
                    return hold
                ticket = ticket or stack.enter_context(_ticket(folder, wanted))
            observer.wait_for(f"{what}, behind {counted(ahead, 'case')}" if ahead else what)
            time.sleep(_LOOK_EVERY)


@contextmanager
def _ticket(folder: Path, wanted: set[str]) -> Iterator[Path]:
    # Numbered after the last, not by the clock, which may be set back.
    last = max((int(name.split("-")[1]) for name in _ticket_names(folder)), default=0)
    path = folder / f"ticket-{last + 1:012}-{os.urandom(4).hex()}"
    with locks.locked(path):
        try:
            with writing(path):
                path.write_text(" ".join(wanted))
            yield path
        finally:
            path.unlink(missing_ok=True)


def _ticket_names(folder: Path) -> list[str]:
    return [name for name in os.listdir(folder) if name.startswith("ticket-") and name[7:19].isdecimal()]


def _ahead(folder: Path, ticket: Path | None, wanted: set[str]) -> int:
    ahead = 0
    for name in _ticket_names(folder):
        if ticket and name >= ticket.name:
            continue
        # The ticket may go meanwhile, or be another user's to remove.
        with suppress(OSError):
            if locks.is_locked(folder / name):
                theirs = set((folder / name).read_text().split())
                ahead += bool(theirs & wanted or _WHOLE_HOST in theirs | wanted)
            else:
                (folder / name).unlink()
    return ahead


def _take(folder: Path, usable: Sequence[Device], count: int, exclusive: bool) -> Hold | None:
    host = locks.try_lock(folder / "host.lock", shared=not exclusive)
    if host is None:
        return None
    free: dict[Device, int] = {}
    hold = None
    try:
        for device in usable:
            if (lock := locks.try_lock(folder / f"{device.key}.lock")) is not None:
                free[device] = lock
        rested = [device for device, lock in free.items() if _rests_until(lock) <= time.time()]
        if len(rested) >= count:
            chosen = _neighbours(rested, count)
            hold = Hold(chosen, tuple(free.pop(device) for device in chosen), host)
    finally:
        for lock in (*free.values(), *(() if hold else (host,))):
            os.close(lock)
    return hold


def _rests_until(lock: int) -> float:
    try:
        return float(os.pread(lock, 24, 0))
    except ValueError:
        return 0.0


def _neighbours(free: Sequence[Device], count: int) -> tuple[Device, ...]:
    """An aligned block where one is free, since neighbours share a card or a faster link."""
    for start, first in enumerate(free):
        block = free[start : start + count]
        if first.id % count == 0 and len(block) == count and block[-1].id == first.id + count - 1:
            return tuple(block)
    return tuple(free[:count])
