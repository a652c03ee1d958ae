"""The checks of an accelerator's driver and devices."""

import os
import shutil
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent import futures

from pytest_fluxperf.accelerators import Accelerator
from pytest_fluxperf.cli.host_checks.finding import Finding, failed, ok, warning
from pytest_fluxperf.devices.allocation import own_inventory
from pytest_fluxperf.devices.device import Device, Inventory
from pytest_fluxperf.devices.families import FAMILIES
from pytest_fluxperf.devices.pool import is_leased
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.wording import counted, duration

NVML_SECONDS = 60.0
DEVICE_FILES: dict[Accelerator, str] = {"npu": "/dev/davinci_manager", "cuda": "/dev/nvidiactl"}
_HEALTH_COMMANDS = {"npu": "npu-smi info -t health -i CARD -c CHIP", "cuda": "nvidia-smi -q"}


def is_expected(accelerator: Accelerator) -> bool:
    """Return whether the host shows signs of this accelerator, so that a driver which does not answer is a fault."""
    has_cann = accelerator == "npu" and "ASCEND_HOME_PATH" in os.environ
    has_tool = shutil.which(FAMILIES[accelerator].tool or "") is not None
    return has_cann or has_tool or os.path.exists(DEVICE_FILES[accelerator])


def read_inventory(accelerator: Accelerator, slurm_resource: str) -> Inventory:
    """Return the devices that this process may use. Raise FluxperfError if the driver fails or does not answer."""
    if accelerator != "cuda":
        return own_inventory(accelerator, slurm_resource)
    # npu-smi is a process with a time limit. NVML is a library, and its calls never return from a hung driver.
    answer = futures.Future[Inventory]()

    def ask() -> None:
        try:
            answer.set_result(own_inventory(accelerator, slurm_resource))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    try:
        return answer.result(NVML_SECONDS)
    except futures.TimeoutError:
        fix = "the driver may be hung, so check the host with nvidia-smi"
        raise FluxperfError(f"NVML gave no answer in {duration(NVML_SECONDS)}; {fix}") from None


def describe_driver(accelerator: Accelerator, inventory: Inventory) -> Finding:
    versions = inventory.versions
    detail = f"version {versions.get('driver', 'unknown')}"
    detail += f", for CUDA up to {versions['cuda']}" if "cuda" in versions else ""
    detail += f", with CANN {versions['cann']}" if "cann" in versions else ""
    return ok(f"{accelerator} driver", detail)


def check_devices(accelerator: Accelerator, inventory: Inventory, named: tuple[int, ...]) -> Iterator[Finding]:
    """Yield what devices there are, and what is wrong with any of them. `named` are the ids in the pool flag."""
    check, noun = f"{accelerator} devices", FAMILIES[accelerator].noun
    within = f" within {inventory.mask}" if inventory.mask else ""
    if not inventory.devices:
        fix = "unset or correct that variable, or ask Slurm for devices" if within else "give this container devices"
        yield failed(check, f"there is no {noun}{within}", fix)
        return
    models = Counter(_model(device) for device in inventory.devices)
    yield ok(check, ", ".join(f"{counted(count, noun)} ({model})" for model, count in models.items()) + within)
    for device in inventory.devices:
        if device.id in named or not named:
            yield from _check_device(device)


def name_of(device: Device) -> str:
    return f"{device.accelerator} {device.id}"


def _model(device: Device) -> str:
    return device.name + (f", {device.memory_total_mb} MB" if device.memory_total_mb else "")


def _check_device(device: Device) -> Iterator[Finding]:
    name = name_of(device)
    if device.health != "OK":
        detail = f"the health of {name} is {device.health}"
        fix = f"read its errors with '{_HEALTH_COMMANDS[device.accelerator]}', and have it reset or repaired"
        yield failed(name, detail, fix) if device.sickness else warning(name, detail, fix)
    elif device.busy and not _is_leased(device):
        fix = f"find the process with {FAMILIES[device.accelerator].tool}; cases pass the device over until it ends"
        yield warning(name, f"{name} is busy with a process that holds no lease", fix)


def _is_leased(device: Device) -> bool:
    try:
        return is_leased(device)
    except FluxperfError:
        # The check of the lock folder reports this.
        return False
