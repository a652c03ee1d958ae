"""The CPU time that sampling a run's devices takes, as a share of one core. It includes the start and npu-smi itself.

The host's own NPUs or GPUs are sampled if it has any. Two stand-ins for npu-smi are always measured, each with eight
NPUs: one answers at once, and the other spends CPU time on every call. All run at the same time.
"""

import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil
from harness import REPOSITORY, Row, report

from pytest_fluxperf.devices.device import to_sample
from pytest_fluxperf.devices.families import present
from pytest_fluxperf.devices.sampling.records import file_name
from pytest_fluxperf.devices.sampling.sampler import Sampler, Sampling
from pytest_fluxperf.metrics.device_samples import read_device_samples

sys.path.append(str(REPOSITORY / "tests"))
from kit.npus import common_answer, info_table

SECONDS = 120
BURN = f"{sys.executable} -I -S -c 'import time\nwhile time.process_time() < 0.05: pass'"


def install_stand_in(folder: Path, first: str) -> None:
    """Put an npu-smi first on PATH that runs the shell command `first`, and then shows one process on each NPU."""
    (folder / "info").write_text(info_table(8, busy=range(8)).replace("4242", str(os.getpid())))
    (folder / "common").write_text(common_answer(0))
    answer = f'if [ "$2" = -t ]; then exec cat {folder}/common; else exec cat {folder}/info; fi'
    (folder / "npu-smi").write_text(f"#!/bin/sh\n{first}\n{answer}\n")
    (folder / "npu-smi").chmod(0o755)
    os.environ["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def measure(what: str, accelerator: str, stand_in: str | None) -> Row:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if stand_in is not None:
            install_stand_in(folder, stand_in)
        devices = present(accelerator)
        sampling = Sampling(folder / file_name(0), "", accelerator, to_sample(devices, [one.id for one in devices]))
        before = cpu_seconds()
        sampler = Sampler(sampling, os.getppid())
        time.sleep(SECONDS)
        sampler.close()
        # A child's CPU time is counted once it has ended.
        while psutil.Process().children():
            time.sleep(1)
        share = (cpu_seconds() - before) / SECONDS
        samples = read_device_samples(folder)
    rounds = len(samples.devices[0].samples) if samples else 0
    ours = f"{share:.2%} of a core"
    return Row(f"sampling {what}", ours, f"{rounds} samples in {SECONDS} s", "under 1%", share < 0.01 and rounds > 1)


def main() -> None:
    setups = [("8 NPUs, with a quick npu-smi", "npu", ""), ("8 NPUs, with 50 ms for each call", "npu", BURN)]
    setups += [(f"this host's {name} devices", name, None) for name in ("npu", "cuda") if present(name)]
    with ProcessPoolExecutor(len(setups)) as processes:
        report(list(processes.map(measure, *zip(*setups, strict=True))))


if __name__ == "__main__":
    main()
