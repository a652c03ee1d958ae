"""The Slurm executor that the options ask for."""

import re
import shlex
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from pytest_fluxperf.atomic import cannot_write
from pytest_fluxperf.cases.values import folded, seconds_or_off
from pytest_fluxperf.devices.allocation import RESOURCES
from pytest_fluxperf.devices.families import FAMILIES
from pytest_fluxperf.devices.pool import PoolRequest
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.launch.executor import Executor
from pytest_fluxperf.launch.slurm.executor import SlurmExecutor
from pytest_fluxperf.launch.slurm.partition import capacity, share_per_device
from pytest_fluxperf.launch.slurm.submission import Cluster

_COMMANDS = ("srun", "squeue", "scancel")
# These flags would change the job's nodes or tasks, redirect the agents' messages, or hide the job's number.
_RESERVED = re.compile(
    r"--(?:nodes|ntasks(?:-per-\w+)?|input|output|error|unbuffered|pty|quiet|jobid|clusters|export|no-kill|test-only)"
    r"(?:=|$)|-[NnioeuQMk]"
)
_SETS_CPUS = re.compile(r"--cpus-per-|--exclusive|-c")
_SETS_MEMORY = re.compile(r"--mem(?:-per-\w+)?=")


def slurm_executor(
    cluster: Cluster, request: PoolRequest, cpus_per_device: str, cleanup: ExitStack, idle: bool
) -> SlurmExecutor:
    """Return the Slurm executor. An `idle` run, such as a dry run, submits nothing and needs no cluster."""
    if request.ids:
        flag = FAMILIES[request.accelerator].flag
        raise FluxperfError(f"Slurm chooses the devices, so the pool cannot name ids; give {flag} a count or 'all'")
    try:
        if missing := [command for command in _COMMANDS if not shutil.which(command)]:
            raise FluxperfError(f"{missing[0]} is not on PATH; run pytest on a login node of the Slurm cluster")
        size = request.count or capacity(cluster)
        cluster, warnings = _with_share(cluster, cpus_per_device)
    except FluxperfError as error:
        if not idle:
            raise
        size, warnings = request.count or 8, [f"a real run would stop here: {error}"]
    try:
        folder = Path(tempfile.mkdtemp(prefix="fluxperf-slurm-"))
    except OSError as error:
        raise cannot_write(Path(error.filename or "/tmp"), error) from error
    cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
    return SlurmExecutor(cluster, size, folder, warnings)


def describe_cluster(executor: Executor) -> dict[str, str]:
    """Return what `join_cluster` needs, so that several processes share one pool."""
    assert isinstance(executor, SlurmExecutor)
    return {
        "fluxperf_pool_size": str(executor.size),
        "fluxperf_pool_folder": str(executor.folder),
        "fluxperf_device_share": f"{executor.cluster.cpus_per_device} {executor.cluster.memory_per_device}",
    }


def join_cluster(cluster: Cluster, description: Mapping[str, str]) -> SlurmExecutor:
    cpus, memory = map(int, description["fluxperf_device_share"].split())
    cluster = replace(cluster, cpus_per_device=cpus, memory_per_device=memory)
    return SlurmExecutor(cluster, int(description["fluxperf_pool_size"]), Path(description["fluxperf_pool_folder"]))


def _with_share(cluster: Cluster, cpus_per_device: str) -> tuple[Cluster, list[str]]:
    """Work out what `auto` stands for. Return the settings, with a warning if the user has chosen no CPUs at all."""
    if cluster.accelerator == "cpu":
        return cluster, []
    if folded(cpus_per_device) == "auto":
        cpus, memory = share_per_device(cluster)
        # srun refuses two flags for memory.
        own_memory = any(map(_SETS_MEMORY.match, cluster.flags))
        return replace(cluster, cpus_per_device=cpus, memory_per_device=0 if own_memory else memory), []
    if cpus_per_device or any(map(_SETS_CPUS.match, cluster.flags)):
        return cluster, []
    return cluster, [
        f"each job asks Slurm for only 1 CPU for each {FAMILIES[cluster.accelerator].noun}, which can starve a "
        "training; set fluxperf_slurm_cpus_per_device to a count, or to 'auto' for a share of the CPUs and memory"
    ]


def cluster_of(ini: Callable[[str], str], request: PoolRequest, patience: float) -> Cluster:
    """Check the ini options for Slurm, and return the settings of each job."""

    def setting(name: str) -> str:
        return ini(f"fluxperf_slurm_{name}")

    def wrong(name: str, fix: object) -> FluxperfError:
        return FluxperfError(f"fluxperf_slurm_{name} cannot be '{setting(name)}'; {fix}")

    resource, cpus = setting("resource") or RESOURCES[request.accelerator], setting("cpus_per_device")
    if resource and not re.fullmatch(r"[\w.-]+(:(?![0-9]+$)[\w.-]+)?", resource):
        raise wrong("resource", "write a name such as npu, or a name and a type such as gpu:h100, with no count")
    if not re.fullmatch(r"[1-9][0-9]{0,3}|auto|", folded(cpus)):
        raise wrong("cpus_per_device", "write a count such as 16, or 'auto'")
    try:
        flags = tuple(shlex.split(setting("flags")))
    except ValueError as error:
        raise wrong("flags", "close its quotes") from error
    for flag in flags:
        if not flag.startswith("-") or flag == "--":
            # srun would take a stray word for the program to run.
            raise wrong("flags", f"'{flag}' is no flag; join each value to its flag, as in --qos=nightly")
        if _RESERVED.match(flag):
            raise wrong("flags", f"leave out {flag}, since fluxperf sets the job's shape, input and output itself")
    try:
        queue_timeout = seconds_or_off(setting("queue_timeout"))
    except ValueError as error:
        raise wrong("queue_timeout", error) from error
    on_cpu = request.accelerator == "cpu"
    return Cluster(
        accelerator=request.accelerator,
        resource="" if on_cpu else resource,
        partition=setting("partition"),
        account=setting("account"),
        cpus_per_device=int(cpus) if cpus.isdecimal() and not on_cpu else 1,
        flags=flags,
        patience=patience,
        queue_timeout=queue_timeout,
    )
