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

from pytest_fluxperf.workloads.lora_merge.files.stored import bytes_of
from pytest_fluxperf.workloads.lora_merge.output.rounding import Rounding
from pytest_fluxperf.workloads.lora_merge.output.shards import Shard
from pytest_fluxperf.workloads.lora_merge.output.streaming import Transfer

# With more threads than this, the disk is the limit.
_MAX_THREADS = 8


def write_shards(shards: Mapping[Path, Shard], device: torch.device) -> list[Rounding]:
    total = sum(transfer.nbytes for shard in shards.values() for transfer, _ in shard.contents)
    # A log file keeps every redraw of the bar, so redraw less often there.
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
                done = each(partial(_fill, path, device, abandoned), shard.contents)
                for (transfer, _), rounding in zip(shard.contents, done, strict=True):
                    roundings.append(rounding)
                    bar.update(transfer.nbytes)
                # Write the header last, so that an incomplete shard cannot be loaded.
                file.write(shard.header)
    return roundings


def _fill(path: Path, device: torch.device, abandoned: threading.Event, content: tuple[Transfer, int]) -> Rounding:
    transfer, offset = content
    with path.open("r+b") as file:

        def write(block: torch.Tensor) -> None:
            if abandoned.is_set():
                raise CancelledError
            file.write(bytes_of(block))

        file.seek(offset)
        rounding = transfer.run(device, write)
        if hasattr(os, "posix_fadvise"):
            # Start writing the data to the disk while the work goes on, and free the pages that are written.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return rounding


@contextmanager
def _threads(device: torch.device, abandoned: threading.Event) -> Iterator[ThreadPoolExecutor]:
    """Yield as many threads as torch has. Each takes a whole tensor, so reading and writing are parallel too."""
    count = torch.get_num_threads()
    torch.set_num_threads(1 if device.type == "cpu" else count)
    threads = ThreadPoolExecutor(min(count, _MAX_THREADS))
    try:
        yield threads
    finally:
        abandoned.set()
        threads.shutdown(cancel_futures=True)
        torch.set_num_threads(count)
