"""The host's queue for devices. It is first come, first served, so a case that needs many devices is never starved.

A waiting case holds a ticket that lists the devices that it could use. It is served once no earlier ticket lists any
of them.
"""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_fluxperf.devices import locks
from pytest_fluxperf.devices.device import Device
from pytest_fluxperf.devices.families import count_of
from pytest_fluxperf.devices.tickets import take_ticket, tickets_before
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.wording import counted

_POLL_SECONDS = 0.04
_QUEUE = "ticket"
_WHOLE_HOST = "*"


@dataclass(frozen=True)
class Hold:
    """Some devices, and the descriptors that hold their locks."""

    devices: tuple[Device, ...]
    device_locks: tuple[int, ...]
    host_lock: int

    def release(self, cooldown: float = 0.0) -> None:
        """Free the devices. With a cooldown, first write the time at which it ends into each device's lock file."""
        for lock in self.device_locks if cooldown else ():
            with suppress(OSError):
                os.pwrite(lock, f"{time.time() + cooldown:<24.3f}".encode(), 0)
        for lock in (*self.device_locks, self.host_lock):
            os.close(lock)


def queue_for(usable: Sequence[Device], count: int, exclusive: bool, observer: Observer) -> Hold:
    """Wait in the queue until `count` of the usable devices are free, and lock them."""
    folder = locks.host_folder()
    wanted = {_WHOLE_HOST} if exclusive else {device.key for device in usable}
    what = count_of(count, usable[0].accelerator) + (" and the host to itself" * exclusive)
    ticket: Path | None = None
    with ExitStack() as stack:
        while True:
            with locks.locked(folder / "queue.lock"):
                ahead = _ahead(folder, ticket, wanted)
                if not ahead and (hold := _take(folder, usable, count, exclusive)):
                    return hold
                ticket = ticket or stack.enter_context(take_ticket(folder, _QUEUE, " ".join(wanted)))
            observer.wait_for(f"{what}, behind {counted(ahead, 'case')}" if ahead else what)
            time.sleep(_POLL_SECONDS)


def _ahead(folder: Path, ticket: Path | None, wanted: set[str]) -> int:
    """Count the earlier tickets that want any of the same devices."""
    others = (set(text.split()) for text in tickets_before(folder, _QUEUE, ticket))
    return sum(bool(theirs & wanted or _WHOLE_HOST in theirs | wanted) for theirs in others)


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
        cooled = [device for device, lock in free.items() if _cooldown_end(lock) <= time.time()]
        if len(cooled) >= count:
            chosen = _neighbours(cooled, count)
            hold = Hold(chosen, tuple(free.pop(device) for device in chosen), host)
    finally:
        for lock in (*free.values(), *(() if hold else (host,))):
            os.close(lock)
    return hold


def _cooldown_end(lock: int) -> float:
    try:
        return float(os.pread(lock, 24, 0))
    except ValueError:
        return 0.0


def _neighbours(free: Sequence[Device], count: int) -> tuple[Device, ...]:
    """Choose an aligned block, such as ids 4 to 7, if one is free. Neighbours share a card or a faster link."""
    for start, first in enumerate(free):
        block = free[start : start + count]
        if first.id % count == 0 and len(block) == count and block[-1].id == first.id + count - 1:
            return tuple(block)
    return tuple(free[:count])
