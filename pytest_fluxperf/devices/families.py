"""The device families, by accelerator."""

from pytest_fluxperf.cases.values import Accelerator
from pytest_fluxperf.devices import ascend, cpu, cuda
from pytest_fluxperf.devices.device import Device, Family
from pytest_fluxperf.errors import FluxperfError

FAMILIES: dict[Accelerator, Family] = {"npu": ascend.family, "cuda": cuda.family, "cpu": cpu.family}


def present(accelerator: Accelerator) -> tuple[Device, ...]:
    """The host's devices of one family. With no working driver there are none."""
    try:
        return FAMILIES[accelerator].inventory().devices
    except FluxperfError:
        return ()


def accelerator_of(platform: str) -> Accelerator | None:
    """As far as a platform's name tells."""
    first = platform.partition("-")[0]
    return next((name for name, family in FAMILIES.items() if first in (name, family.vendor)), None)
