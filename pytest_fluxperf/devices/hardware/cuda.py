"""NVIDIA GPUs."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pytest_fluxperf.devices.device import Device, Family, Inventory, Variables
from pytest_fluxperf.devices.hardware.cores import with_cores
from pytest_fluxperf.errors import FluxperfError

MASK = "CUDA_VISIBLE_DEVICES"
# An idle GPU reserves some hundred MB. More than this is a process, even one that a container cannot see.
_IDLE_MB = 2048


def inventory() -> Inventory:
    """Ask NVML for the host's GPUs, and keep those that the inherited mask allows."""
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            devices = _devices(pynvml)
            cuda = pynvml.nvmlSystemGetCudaDriverVersion()
            versions = {
                "driver": pynvml.nvmlSystemGetDriverVersion(),
                "cuda": f"{cuda // 1000}.{cuda % 1000 // 10}",
            }
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise FluxperfError(f"NVML finds no GPU ({error}); check the NVIDIA driver with nvidia-smi") from error
    mask = os.environ.get(MASK)
    if mask is None:
        return Inventory(devices, versions)
    return Inventory(_visible(mask, devices), versions, f"{MASK}={mask}")


def variables(devices: Sequence[Device]) -> Variables:
    """Return the variables that show a child these GPUs and no others.

    They are given by index, since DeepSpeed and many scripts apply `int()` to each entry. NVML numbers the GPUs by
    their PCI bus, and CUDA is told to do the same. Only where an index is in doubt are UUIDs given, because a wrong
    index would put the run on another case's GPU.
    """
    indices = [_cuda_index(device) for device in devices]
    entries = [device.key for device in devices] if None in indices else map(str, indices)
    return {MASK: ",".join(entries), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def _cuda_index(device: Device) -> int | None:
    return None if device.hidden_before is None else device.id - device.hidden_before


def _devices(nvml: Any) -> tuple[Device, ...]:
    """Return the GPUs that this process may open."""
    count = nvml.nvmlDeviceGetCount()
    devices: list[Device] = []
    for index in range(count):
        if device := _device(nvml, index):
            # CUDA may or may not count a GPU that has fallen off the bus.
            after_lost = any(not earlier.uuid for earlier in devices)
            devices.append(replace(device, hidden_before=None if after_lost else index - len(devices)))
    return with_cores(devices, [device.id for device in devices], count)


def _device(nvml: Any, index: int) -> Device | None:
    try:
        handle = nvml.nvmlDeviceGetHandleByIndex(index)
        name, uuid = nvml.nvmlDeviceGetName(handle), nvml.nvmlDeviceGetUUID(handle)
    except nvml.NVMLError as error:
        if error.value == nvml.NVML_ERROR_NO_PERMISSION:
            # NVML counts a GPU that a device cgroup forbids, and CUDA does not.
            return None
        # A GPU that has fallen off the bus must not hide the others.
        return Device("cuda", index, "unknown", f"GPU-lost-{index}", health="Critical")
    total = used = None
    busy = False
    # Some boards and containers do not support these two queries.
    with suppress(nvml.NVMLError):
        memory = nvml.nvmlDeviceGetMemoryInfo(handle)
        total, used = memory.total >> 20, memory.used >> 20
    with suppress(nvml.NVMLError):
        busy = bool(nvml.nvmlDeviceGetComputeRunningProcesses(handle))
    return Device("cuda", index, name, uuid, "OK", total, used, busy or (used or 0) > _IDLE_MB, uuid)


def _visible(mask: str, devices: Sequence[Device]) -> tuple[Device, ...]:
    """Return the GPUs that the mask allows.

    An entry is an index or the start of a UUID. Like CUDA, this stops at the first entry that does not name exactly
    one GPU.
    """
    visible: set[Device] = set()
    for entry in map(str.strip, mask.split(",")):
        by_uuid = [device for device in devices if entry.startswith("GPU-") and device.key.startswith(entry)]
        named = by_uuid or [device for index, device in enumerate(devices) if entry == str(index)]
        if len(named) != 1:
            break
        visible.update(named)
    return tuple(device for device in devices if device in visible)


family = Family("GPU", "--gpus", "nvidia", "nvidia-smi", inventory, variables)
