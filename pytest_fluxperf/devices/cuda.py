"""NVIDIA GPUs."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pytest_fluxperf.devices.device import Device, Family, Inventory, Variables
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
            devices = [_device(pynvml, index) for index in range(pynvml.nvmlDeviceGetCount())]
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
        return Inventory(tuple(devices), versions)
    return Inventory(_visible(mask, devices), versions, f"{MASK}={mask}")


def variables(devices: Sequence[Device]) -> Variables:
    # UUIDs, since CUDA and NVML may number the GPUs differently.
    return {MASK: ",".join(device.key for device in devices)}


def _device(nvml: Any, index: int) -> Device:
    try:
        handle = nvml.nvmlDeviceGetHandleByIndex(index)
        name, uuid = nvml.nvmlDeviceGetName(handle), nvml.nvmlDeviceGetUUID(handle)
    except nvml.NVMLError:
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
        named = [d for d in devices if entry == str(d.id) or (entry[:4] == "GPU-" and d.key.startswith(entry))]
        if len(named) != 1:
            break
        visible.update(named)
    return tuple(device for device in devices if device in visible)


family = Family("GPU", "--gpus", "nvidia", "nvidia-smi", inventory, variables)
