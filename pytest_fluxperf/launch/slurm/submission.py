"""Builds the srun command for a request."""

import math
import os
import sys
from dataclasses import dataclass

from pytest_fluxperf.accelerators import Accelerator
from pytest_fluxperf.devices.hardware import ascend, cuda
from pytest_fluxperf.launch.executor import Request
from pytest_fluxperf.launch.slurm.messages import NodeRequest, encode

# These seconds are added to each run's limit, so that the agents can start and a hung run's stacks can be saved.
_MARGIN = 120.0
_REACH_THE_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
_REDIRECT = ("SLURM_STDOUTMODE", "SLURM_STDERRMODE", "SLURM_UNBUFFEREDIO", "SRUN_OUTPUT", "SRUN_ERROR")


@dataclass(frozen=True)
class Cluster:
    """The user's settings for the Slurm cluster."""

    accelerator: Accelerator
    resource: str
    """Slurm's name for the devices. It is empty for CPU cores."""
    partition: str = ""
    account: str = ""
    cpus_per_device: int = 1
    flags: tuple[str, ...] = ()
    patience: float = 60.0
    """How long a case waits for a sick or busy device, or for a job that cannot start as things are."""
    queue_timeout: float | None = None
    memory_per_device: int = 0
    """The megabytes of a node's memory to ask for with each device. With 0, Slurm's default applies."""


def srun_for(cluster: Cluster, request: Request) -> list[str]:
    count = request.devices // request.nodes
    node_request = NodeRequest(cluster.accelerator, cluster.resource, count, cluster.patience)
    seconds = sum(timeout + request.cooldown + _MARGIN for timeout in request.timeouts)
    minutes = seconds and math.ceil((seconds + cluster.patience) / 60)
    optional = {
        "partition": cluster.partition,
        "account": cluster.account,
        "gres": cluster.resource and f"{cluster.resource}:{count}",
        "time": minutes,
        "mem": cluster.memory_per_device and f"{count * cluster.memory_per_device}M",
    }
    # The last of two flags wins. So the user's may replace those before them, and not those after.
    return [
        *("srun", f"--job-name=fluxperf-{request.name}", f"--cpus-per-task={count * cluster.cpus_per_device}"),
        *cluster.flags,
        *(f"--{name}={value}" for name, value in optional.items() if value),
        *(["--exclusive"] if request.exclusive else []),
        *(f"--nodes={request.nodes}", f"--ntasks={request.nodes}", "--ntasks-per-node=1"),
        *("--export=ALL", "--input=all", "--mpi=none", "--kill-on-bad-exit=0", "--wait=10"),
        *(sys.executable, "-m", "pytest_fluxperf.launch.slurm.agent", encode(node_request)),
    ]


def environment() -> dict[str, str]:
    """Return the environment of srun, which the nodes inherit."""
    # If srun saw the variables of an enclosing job, it would start a step of that job instead of a new job.
    outer = ("SLURM_", "SLURMD_", "SRUN_") if "SLURM_JOB_ID" in os.environ else ()
    unwanted = (ascend.MASK, cuda.MASK, *_REDIRECT)
    return {
        name: value
        for name, value in os.environ.items()
        if name in _REACH_THE_CLUSTER or not (name in unwanted or name.startswith(outer))
    }
