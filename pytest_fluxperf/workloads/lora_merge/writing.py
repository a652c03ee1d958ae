"""Fills shards, several tensors at a time."""

import os
import sys
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch
from tqdm import tqdm

from pytest_fluxperf.workloads.lora_merge.rounding import Rounding
from pytest_fluxperf.workloads.lora_merge.shards import Shard
from pytest_fluxperf.workloads.lora_merge.stored import bytes_of
from pytest_fluxperf.workloads.lora_merge.streaming import Transfer

# Beyond this the disk sets the pace.
_MOST_THREADS = 8


def write_shards(shards: Mapping[Path, Shard], device: torch.device) -> list[Rounding]:
    total = sum(transfer.nbytes for shard in shards.values() for transfer, _ in shard.places)
    # A log keeps every redraw.
    pause = 0.1 if sys.stderr.isatty() else 5
    roundings, abandoned = [], threading.Event()
    with (
        tqdm(desc="Merging", total=total, unit="B", unit_scale=True, mininterval=pause) as bar,
        _threads(device, abandoned) as threads,
    ):
        # An accelerator's context belongs to the thread that opened it.
        each = threads.map if device.type == "cpu" else map
        for path, shard in shards.items():
            with path.open("xb") as file:
                done = each(partial(_fill, path, device, abandoned), shard.places)
                for (transfer, _), rounding in zip(shard.places, done, strict=True):
                    roundings.append(rounding)
                    bar.update(transfer.nbytes)
                # Last, so that a shard with holes in it cannot be loaded.
                file.write(shard.header)
    return roundings


def _fill(path: Path, device: torch.device, abandoned: threading.Event, place: tuple[Transfer, int]) -> Rounding:
    transfer, offset = place
    with path.open("r+b") as file:

        def write(block: torch.Tensor) -> None:
            if abandoned.is_set():
                raise CancelledError
            file.write(bytes_of(block))

        file.seek(offset)
        rounding = transfer.run(device, write)
        if hasattr(os, "posix_fadvise"):
            # Sends what is written so far to the disk while the work goes on, and frees what has arrived there.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return rounding


@contextmanager
def _threads(device: torch.device, abandoned: threading.Event) -> Iterator[ThreadPoolExecutor]:
    """Torch's threads are put to a tensor each, so that reading and writing are shared out too."""
    count = torch.get_num_threads()
    torch.set_num_threads(1 if device.type == "cpu" else count)
    threads = ThreadPoolExecutor(min(count, _MOST_THREADS))
    try:
        yield threads
    finally:
        abandoned.set()
        threads.shutdown(cancel_futures=True)
        torch.set_num_threads(count)
