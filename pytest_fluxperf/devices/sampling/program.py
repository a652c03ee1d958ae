"""The sampler's program. It writes samples to its output until its input ends, which it also does if pytest dies."""

import json
import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import replace

import psutil

from pytest_fluxperf.devices.sampling.drivers import DRIVERS, Driver
from pytest_fluxperf.devices.sampling.records import DriverError, SampledDevice, line_of

# The share of one core that the sampler and npu-smi may use together. The rest of 1% is for the program's start.
_CPU_SHARE = 0.007
# The pause grows with the run, by one second for every ten minutes, so that the file of a long run stays small.
_PAUSE_GROWTH = 1 / 600
_LONGEST_GROWN_PAUSE = 10.0
# A call into the driver that is under way when the run ends gets this long to finish.
_SHUTDOWN_SECONDS = 2.0


def pause_after(cpu_seconds: float, elapsed: float, shortest: float) -> float:
    """Return the pause after a round of samples that took `cpu_seconds`, in a run that is `elapsed` seconds old."""
    return max(shortest, cpu_seconds / _CPU_SHARE, min(elapsed * _PAUSE_GROWTH, _LONGEST_GROWN_PAUSE))


def strangers_among(pids: Sequence[int], supervisor: int) -> tuple[int, ...] | None:
    """Return those of a device's processes that are not part of the run, or None if that cannot be told.

    The supervisor adopts orphans, so it is an ancestor of every process of the run. In a container the driver may give
    the host's ids, which mean nothing here. So the ids count only if all of them exist, and one belongs to the run.
    """
    try:
        strangers = {pid for pid in pids if not _descends_from(pid, supervisor)}
    except (psutil.Error, ValueError, OverflowError):
        return None
    return None if strangers == set(pids) else tuple(sorted(strangers))


def _descends_from(pid: int, ancestor: int) -> bool:
    while (pid := psutil.Process(pid).ppid()) not in (0, ancestor):
        pass
    return pid == ancestor


def _sample(
    accelerator: str, devices: Sequence[SampledDevice], supervisor: int, pause: float, ended: threading.Event
) -> None:
    driver: Driver | None = None
    start, last_error = time.monotonic(), ""
    spent: float | None = None
    while not ended.is_set():
        try:
            driver = driver or DRIVERS[accelerator](devices)
            # Loading the driver's library is part of the program's start.
            spent = spent or _cpu_seconds()
            lines = [line_of(replace(one, strangers=strangers_among(pids, supervisor))) for one, pids in driver.read()]
        except Exception as error:
            # The driver may recover, so it is asked again after any kind of failure.
            lines = [] if str(error) == last_error else [line_of(DriverError(time.time(), str(error)))]
            last_error = str(error)
        if not ended.is_set():
            os.write(1, b"".join(lines))
        before, spent = spent or 0.0, _cpu_seconds()
        ended.wait(pause_after(spent - before, time.monotonic() - start, pause))


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _await_end(ended: threading.Event) -> None:
    while os.read(0, 1):
        pass
    ended.set()
    time.sleep(_SHUTDOWN_SECONDS)
    _kill_own_group()


def _kill_own_group() -> None:
    """End this program and any npu-smi that it has started. It leads a process group that holds nothing else."""
    os.killpg(os.getpid(), signal.SIGKILL)


def main() -> None:
    orders, ended = json.loads(sys.argv[1]), threading.Event()
    threading.Thread(target=_await_end, args=(ended,), daemon=True).start()
    try:
        devices = [SampledDevice(**device) for device in orders["devices"]]
        _sample(orders["accelerator"], devices, orders["supervisor"], orders["pause"], ended)
    finally:
        _kill_own_group()


if __name__ == "__main__":
    main()
