"""The faults that the variable FAULT plants in the trainings of `weights_gate.py`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist

FAULT = os.environ.get("FAULT")
RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def rate(healthy: float) -> float:
    return healthy * {"zero_rate": 0, "doubled_rate": 2}.get(FAULT, 1)


def plant_frozen_block(block: torch.nn.Module) -> None:
    """Give the block zero gradients. It stays in the optimizer, so the count of trained tensors shows nothing."""
    if FAULT == "frozen_block":
        for weight in block.parameters():
            weight.register_hook(torch.zeros_like)


@contextmanager
def on_all_ranks(model: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """Yield the model to call. Calling it without its wrapper leaves the gradients unshared."""
    if RANKS == 1:
        yield model
        return
    dist.init_process_group("gloo")
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    yield model if FAULT == "unshared_gradients" else parallel
    dist.barrier()
    dist.destroy_process_group()
