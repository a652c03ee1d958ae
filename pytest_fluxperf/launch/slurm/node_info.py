"""Runs on a node, and finds the job's devices and a block of free ports there."""

import time

from pytest_fluxperf.devices import scontrol
from pytest_fluxperf.devices.allocation import share_of
from pytest_fluxperf.devices.families import FAMILIES
from pytest_fluxperf.devices.pool import trouble_of
from pytest_fluxperf.devices.ports import take_ports
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.launch.slurm.messages import NodeInfo, NodeRequest
from pytest_fluxperf.wording import counted

_POLL_SECONDS = 1.0


def inspect_node(request: NodeRequest, job: str) -> NodeInfo:
    """Return what the job can use on this node. Wait a while for devices that are sick or busy."""
    family, deadline = FAMILIES[request.accelerator], time.monotonic() + request.patience
    grant = scontrol.grant_here(job)
    if grant is None:
        raise FluxperfError(f"scontrol does not list it among the nodes of job {job}")
    while True:
        share = share_of(request.accelerator, request.resource, family.inventory(), job, grant)
        found = share.inventory.devices
        if len(found) < request.count:
            raise FluxperfError(
                f"it shows {counted(len(found), family.noun)} for the job, and the case needs {request.count}; "
                f"Slurm gave it {grant.held or counted(len(grant.cpus), 'CPU')}"
            )
        # An exclusive job is given the whole node.
        troubles = {device: trouble_of(device, leased=False) for device in found}
        devices = tuple(device for device in found if not troubles[device])[: request.count]
        if len(devices) == request.count:
            break
        # A process of the job before may still be exiting.
        if time.monotonic() >= deadline:
            raise FluxperfError("; ".join(filter(None, troubles.values())))
        time.sleep(_POLL_SECONDS)
    # The block stays locked until the agent ends.
    ports, _ = take_ports()
    return NodeInfo(
        host=grant.node,
        address=grant.address,
        devices=devices,
        numbers=tuple(share.numbers.get(device.key, device.id) for device in devices),
        versions=dict(share.inventory.versions),
        port=ports.base,
    )
