"""Works out which devices of this host belong to a Slurm job."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from pytest_fluxperf.accelerators import Accelerator
from pytest_fluxperf.devices import scontrol
from pytest_fluxperf.devices.device import Device, Inventory
from pytest_fluxperf.devices.families import FAMILIES, count_of
from pytest_fluxperf.devices.hardware.cores import with_cores
from pytest_fluxperf.errors import FluxperfError

RESOURCES: dict[Accelerator, str] = {"npu": "npu", "cuda": "gpu", "cpu": ""}
"""The usual name of each accelerator as a generic resource."""


@dataclass(frozen=True)
class Share:
    """The devices that a Slurm job holds on one node."""

    inventory: Inventory
    numbers: Mapping[str, int] = field(default_factory=dict)
    """The number of each device on the whole node, by key. It is only set where a device cgroup has changed the ids."""


def own_inventory(accelerator: Accelerator, resource: str = "") -> Inventory:
    """Return the host's devices. Inside a Slurm job, return only those that the job was given."""
    job = os.environ.get("SLURM_JOB_ID")
    inventory = FAMILIES[accelerator].inventory()
    # A container in a job seldom has Slurm's commands.
    if not job or (inventory.mask and not shutil.which("scontrol")):
        return inventory
    try:
        grant = scontrol.grant_here(job)
    except FluxperfError as error:
        if accelerator == "cpu":
            return inventory
        raise FluxperfError(
            f"cannot find out which of them belong to Slurm job {job}: {error}; "
            "put scontrol on PATH, or unset SLURM_JOB_ID to use all that this host shows"
        ) from error
    if grant:
        return share_of(accelerator, resource, inventory, job, grant).inventory
    if accelerator == "cpu":
        return inventory
    raise FluxperfError(f"this host is no node of Slurm job {job}; start pytest with srun")


def share_of(accelerator: Accelerator, resource: str, inventory: Inventory, job: str, grant: scontrol.Grant) -> Share:
    """Return the devices of the inventory that Slurm has granted to the job."""
    within = f"Slurm job {job}" + (f" and {inventory.mask}" if inventory.mask else "")
    if accelerator == "cpu":
        return Share(replace(inventory, devices=_cores(inventory.devices, grant.cpus), mask=within))
    name = (resource or RESOURCES[accelerator]).partition(":")[0]
    held, present = scontrol.units(grant.held, name), _unmasked(accelerator, inventory)
    if not scontrol.units(grant.offered, name).count:
        if scontrol.units(grant.held, grant.held.partition(":")[0]).indices:
            raise FluxperfError(
                f"Slurm job {job} holds {grant.held}, and {grant.node} has no resource '{name}'; "
                "name the resource in fluxperf_slurm_resource"
            )
        # Slurm does not manage these devices, so the job may use all of them.
        return Share(inventory)
    numbers = {}
    if len(present) <= held.count:
        # The job has the whole node, or a device cgroup hides the rest and the ids start at 0.
        own = present
        if len(present) == len(held.indices):
            numbers = {device.key: index for device, index in zip(present, held.indices, strict=True)}
    elif held.count and not held.indices:
        raise FluxperfError(
            f"Slurm gives job {job} {count_of(held.count, accelerator)} of {grant.node}, and does not "
            f"say which; list the device files of '{name}' in gres.conf, or ask for the whole node"
        )
    else:
        own = tuple(device for device in present if device.id in held.indices)
    if len(os.sched_getaffinity(0)) <= len(grant.cpus):
        # Slurm has bound the job to its CPUs, so all of them are for its own devices.
        own = with_cores(own)
    elif numbers:
        own = with_cores(own, held.indices, max(scontrol.units(grant.offered, name).count, held.indices[-1] + 1))
    allowed = {device.key for device in inventory.devices}
    devices = tuple(device for device in own if device.key in allowed)
    return Share(replace(inventory, devices=devices, mask=within), numbers)


def _cores(visible: tuple[Device, ...], cpus: tuple[int, ...]) -> tuple[Device, ...]:
    """Return the visible cores that the job may use, given the CPUs that Slurm has granted."""
    if len(visible) <= len(cpus):
        return visible
    # Slurm has not bound the job to its CPUs. A node may be configured with more CPUs than it has.
    wanted = {cpu % len(visible) for cpu in cpus}
    places = sorted(range(len(visible)), key=lambda place: place not in wanted)[: len(cpus)]
    return tuple(visible[place] for place in sorted(places))


def _unmasked(accelerator: Accelerator, inventory: Inventory) -> tuple[Device, ...]:
    """Return the devices that the host shows when no visibility variable is set.

    The user's own mask may name another job's devices, so it must not be mistaken for a device cgroup.
    """
    name, _, value = inventory.mask.partition("=")
    if not name:
        return inventory.devices
    del os.environ[name]
    try:
        return FAMILIES[accelerator].inventory().devices
    finally:
        os.environ[name] = value
