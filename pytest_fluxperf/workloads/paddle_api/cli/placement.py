"""Which devices a run takes, and how many workers each of them gets."""

import re
from argparse import Namespace
from dataclasses import dataclass

from pytest_fluxperf.devices.device import Device
from pytest_fluxperf.devices.pool import Pool, PoolRequest, choose_pool
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.paddle_api.settings import Settings

_DEFAULT_WORKER_GB = 10.0


@dataclass(frozen=True)
class Placement:
    pool: Pool
    groups: list[tuple[tuple[Device, ...], int]]
    """The devices of each lease, and its number of workers."""

    @property
    def workers(self) -> int:
        return sum(count for _, count in self.groups)


def place(arguments: Namespace, settings: Settings) -> Placement:
    """Choose the devices for a run, and the number of workers on each."""
    pool = choose_pool(pool_request(arguments, settings))
    devices, asked, memory = pool.devices, arguments.num_workers_per_gpu, arguments.required_memory
    if asked == 0 or asked < -1 or (memory is not None and not memory > 0):
        raise FluxperfError("--num_workers_per_gpu must be a count or -1, and --required_memory above 0")
    if settings.paired and pool.accelerator != "cpu":
        if pool.accelerator != "cuda" or len(devices) % 2 or asked > 1:
            raise FluxperfError("--accuracy_stable_dual_gpu needs an even number of GPUs, and one worker for each pair")
        return Placement(pool, [(devices[start : start + 2], 1) for start in range(0, len(devices), 2)])
    if settings.timed and asked > 1:
        raise FluxperfError("workers on one device would slow each other's timings; drop --num_workers_per_gpu")
    asked = 1 if asked == -1 and (settings.on_device or settings.timed) else asked
    return Placement(pool, [((device,), _worker_count(device, asked, memory)) for device in devices])


def pool_request(arguments: Namespace, settings: Settings) -> PoolRequest:
    """Return the request for devices that the flags make. Without a device flag, it asks for all CPU cores."""
    # With test_cpu, the GPU flags of an existing command line are not needed, so they are ignored.
    gpus = (arguments.gpu_ids.strip() or arguments.num_gpus is not None) and not settings.test_cpu
    if sum((bool(gpus), arguments.npus is not None, arguments.cpus is not None)) > 1:
        raise FluxperfError("the GPU flags, --npus and --cpus each name devices; give one kind")
    if arguments.npus is not None:
        return PoolRequest.parse("npu", arguments.npus, "--npus")
    if not gpus:
        return PoolRequest.parse("cpu", arguments.cpus or "all", "--cpus")
    ids, count = _gpu_ids(arguments.gpu_ids), -1 if arguments.num_gpus is None else arguments.num_gpus
    if count == 0 or count < -1 or (ids and count not in (-1, len(ids))):
        raise FluxperfError(f"--num_gpus cannot be {count}; write -1, or the number of GPUs in --gpu_ids")
    return PoolRequest("cuda", None if ids or count == -1 else count, ids)


def _gpu_ids(written: str) -> tuple[int, ...]:
    """Parse a list of GPU ids such as `0-3,6`. Return no ids for `-1`, which means all GPUs."""
    ids: list[int] = []
    for part in [] if written.strip() in ("", "-1") else written.split(","):
        span = re.fullmatch(r"\s*([0-9]{1,4})(?:-([0-9]{1,4}))?\s*", part)
        more = range(int(span[1]), int(span[2] or span[1]) + 1) if span else range(0)
        if not more or set(more) & set(ids):
            raise FluxperfError(
                f"--gpu_ids cannot be '{written}'; write distinct ids such as 0,2 or 0-3,6, or -1 alone"
            )
        ids += more
    return tuple(sorted(ids))


def _worker_count(device: Device, asked: int, memory: float | None) -> int:
    """Return the number of workers for a device, which its free memory may limit."""
    if device.memory_total_mb is None or device.accelerator == "cpu" or (memory is None and asked > 0):
        return max(asked, 1)
    free, each = (device.memory_total_mb - (device.memory_used_mb or 0)) / 1024, memory or _DEFAULT_WORKER_GB
    if free < each:
        raise FluxperfError(
            f"{device.accelerator} {device.id} has {free:.1f} GB free, and a worker needs {each:g}; "
            "lower --required_memory, or name other devices"
        )
    return int(free // each) if asked == -1 else min(asked, int(free // each))
