"""Divides a host's CPU cores among its accelerators, so that cases which run side by side share none."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pytest_fluxperf.devices.device import Device


def with_cores(devices: Sequence[Device], positions: Iterable[int] = (), total: int = 0) -> tuple[Device, ...]:
    """Give each device an equal block of the cores that this process may use.

    If these are not all of the host's devices, give their `positions` among the `total` that the host has.
    """
    cores, total = sorted(os.sched_getaffinity(0)), total or len(devices)

    def block(position: int) -> tuple[int, ...]:
        if len(cores) < total:
            return (cores[position % len(cores)],)
        return tuple(cores[position * len(cores) // total : (position + 1) * len(cores) // total])

    places = list(positions) or range(len(devices))
    return tuple(replace(device, cores=block(place)) for device, place in zip(devices, places, strict=True))
