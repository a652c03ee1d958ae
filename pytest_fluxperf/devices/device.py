"""A device, and what each family of devices provides."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pytest_fluxperf.accelerators import Accelerator
from pytest_fluxperf.devices.sampling.records import SampledDevice

# A value of None removes the variable.
Variables = Mapping[str, str | None]


@dataclass(frozen=True)
class Device:
    accelerator: Accelerator
    id: int
    """The number that users know it by: the logical id, NVML's index, or the core's number."""
    name: str
    key: str
    """The name of its lock. Unlike the id, it is the same inside and outside a container."""
    health: str = "OK"
    memory_total_mb: int | None = None
    memory_used_mb: int | None = None
    busy: bool = False
    uuid: str = ""
    """A GPU's UUID, as NVML gives it. Other devices have none."""
    hidden_before: int | None = 0
    """How many GPUs with a lower id CUDA does not count. It is None if that cannot be known."""
    cores: tuple[int, ...] = ()
    """An accelerator's share of the host's CPU cores."""

    @property
    def sickness(self) -> str | None:
        """Say what is wrong with the device's health, or return None if it is fit for use."""
        return f"its health is {self.health}" if self.health in ("Alarm", "Critical") else None


def uuids_of(devices: Sequence[Device]) -> tuple[str, ...]:
    return tuple(device.uuid for device in devices if device.uuid)


def to_sample(devices: Sequence[Device], numbers: Sequence[int]) -> tuple[SampledDevice, ...]:
    """Return what the sampler must know of these devices, which results show as `numbers`. Cores are not sampled."""
    return tuple(
        SampledDevice(number, device.key, None if device.busy else device.memory_used_mb)
        for device, number in zip(devices, numbers, strict=True)
        if device.accelerator != "cpu"
    )


@dataclass(frozen=True)
class Inventory:
    """The devices of one family on this host, and the versions of their driver."""

    devices: tuple[Device, ...]
    """The devices that the inherited visibility mask allows."""
    versions: Mapping[str, str] = field(default_factory=dict)
    mask: str = ""
    """The inherited mask, as NAME=value, if there is one."""


@dataclass(frozen=True)
class Family:
    """A kind of device: how it is named, how it is found, and how it is given to a child."""

    noun: str
    flag: str
    vendor: str
    """The first word of its platform names."""
    tool: str | None
    """A program that a host has once the driver is installed."""
    inventory: Callable[[], Inventory]
    """Lists the host's devices. It raises FluxperfError if the driver is missing or does not answer."""
    variables: Callable[[Sequence[Device]], Variables]
    """Returns the variables that show a child the given devices and no others."""

    def platform(self, devices: Sequence[Device]) -> str:
        """Return the platform name for these devices, such as `ascend-910b3`."""
        names = (device.name.lower().removeprefix(self.vendor) for device in devices)
        models = sorted({re.sub(r"[^a-z0-9]+", "-", name).strip("-") or "unknown" for name in names})
        return "-".join([self.vendor, *models])
