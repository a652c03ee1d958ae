"""Gets devices that are free, healthy and idle."""

import time
from collections.abc import Iterable

from pytest_fluxperf.devices.families import FAMILIES
from pytest_fluxperf.devices.pool import Pool
from pytest_fluxperf.devices.queue import Hold, queue_for
from pytest_fluxperf.errors import CaseError
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.wording import counted, duration

_LOOK_EVERY = 1.0


def hold_devices(
    pool: Pool, count: int, exclusive: bool, patience: float, observer: Observer
) -> tuple[Hold, list[str]]:
    """The devices, and a warning for each that was passed over.

    The wait for other cases has no bound. That for sick or busy devices lasts `patience` seconds, outside the
    queue, so that it holds nobody up.
    """
    troubled = pool.troubled() if pool.warnings else {}
    waited = 0.0
    while True:
        usable = [device for device in pool.devices if device.key not in troubled]
        if len(usable) >= count:
            hold = queue_for(usable, count, exclusive, observer)
            # A device may have gone bad during the wait.
            troubled = pool.troubled(hold.devices)
            if not any(device.key in troubled for device in hold.devices):
                return hold, [f"{trouble}, so it was passed over" for trouble in _distinct(troubled.values())]
            hold.release()
            continue
        needs = counted(count, FAMILIES[pool.accelerator].noun)
        reasons = "; ".join(_distinct(troubled.values()))
        if waited >= patience:
            raise CaseError(
                "no-devices",
                f"needs {needs}, and after {duration(waited)} only {len(usable)} can be used\n{reasons}\n"
                "Free or repair them, or name the devices by id to use them as they are.",
            )
        observer.wait_for(f"{needs} ({reasons})")
        start = time.monotonic()
        time.sleep(min(_LOOK_EVERY, patience))
        troubled = pool.troubled()
        waited += time.monotonic() - start


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))
