"""The device families, by accelerator."""

from pytest_fluxperf.accelerators import Accelerator
from pytest_fluxperf.devices.device import Device, Family
from pytest_fluxperf.devices.hardware import ascend, cpu, cuda
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.wording import counted

FAMILIES: dict[Accelerator, Family] = {"npu": ascend.family, "cuda": cuda.family, "cpu": cpu.family}


def count_of(count: int, accelerator: Accelerator) -> str:
    """Return a number of devices in words, such as "8 NPUs"."""
    return counted(count, FAMILIES[accelerator].noun)


def present(accelerator: Accelerator) -> tuple[Device, ...]:
    """Return the host's devices of one family. If its driver does not work, there are none."""
    try:
        return FAMILIES[accelerator].inventory().devices
    except FluxperfError:
        return ()


def accelerator_of(platform: str) -> Accelerator | None:
    """Return the accelerator that a platform's name stands for, or None if the name does not say."""
    first = platform.partition("-")[0]
    return next((name for name, family in FAMILIES.items() if first in (name, family.vendor)), None)
