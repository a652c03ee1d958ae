"""Gets devices that are free, healthy and idle."""

import time

from pytest_fluxperf.devices.families import count_of
from pytest_fluxperf.devices.pool import Pool
from pytest_fluxperf.devices.queue import Hold, queue_for
from pytest_fluxperf.errors import CaseError
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.wording import duration

_POLL_SECONDS = 1.0


def hold_devices(
    pool: Pool, count: int, exclusive: bool, patience: float, observer: Observer
) -> tuple[Hold, list[str]]:
    """Wait for devices and lock them. Return them, with a warning for each device that was passed over.

    The wait for other cases has no limit. The wait for sick or busy devices lasts at most `patience` seconds. It
    happens outside the queue, so that it delays no other case.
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
                return hold, [f"{trouble}, so it was passed over" for trouble in dict.fromkeys(troubled.values())]
            hold.release()
            continue
        needs = count_of(count, pool.accelerator)
        reasons = "; ".join(dict.fromkeys(troubled.values()))
        if waited >= patience:
            raise CaseError(
                "no-devices",
                f"needs {needs}, and after {duration(waited)} only {len(usable)} can be used\n{reasons}\n"
                "Free or repair them, or name the devices by id to use them as they are.",
            )
        observer.wait_for(f"{needs} ({reasons})")
        start = time.monotonic()
        time.sleep(min(_POLL_SECONDS, patience))
        troubled = pool.troubled()
        waited += time.monotonic() - start
