"""Trains on two ranks in each way of sharing the work, healthy and with faults, and writes the reports as JSON."""

import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

from pytest_fluxperf.instrument.weights import tracker_for

WAYS = {
    "ddp": DistributedDataParallel,
    "zero_redundancy": DistributedDataParallel,
    "dtensor": lambda model: fully_shard(model, mesh=init_device_mesh("cpu", (2,))),
    "flat": lambda model: FullyShardedDataParallel(model, device_id=torch.device("cpu")),
    "flat_views": lambda model: FullyShardedDataParallel(model, device_id=torch.device("cpu"), use_orig_params=True),
}


class Block(torch.nn.Linear):
    dead = False

    def forward(self, hidden):
        output = super().forward(hidden).tanh()
        return hidden + (output.detach() + 0 * output if self.dead else output) / 8


def train(way, fault):
    torch.manual_seed(0)
    blocks = torch.nn.Sequential(*(Block(32, 32) for _ in range(8)))
    blocks[5].dead = fault == "dead_block"
    model = blocks if fault == "unshared" else WAYS[way](blocks)
    if way == "zero_redundancy":
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW)
    else:
        optimizer = torch.optim.AdamW(model.parameters())
    reports = []
    tracker = tracker_for("torch", reports.append, dist.get_rank())
    torch.manual_seed(1 + dist.get_rank())
    for step in range(1, 10):
        loss = model(torch.randn(8, 32)).square().mean()
        # The end of a step may only be seen once the next forward pass has begun.
        if fault == "seen_late" and step > 1:
            tracker.after_step(step - 1)
        loss.backward()
        tracker.before_update(optimizer)
        optimizer.step()
        optimizer.zero_grad()
        if fault != "seen_late":
            tracker.after_step(step)
    tracker.finish(9)
    return reports


def main(folder):
    torch.set_num_threads(1)
    child = os.fork()
    rank = int(child == 0)
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    runs = {f"{way} {fault}": train(way, fault) for way in WAYS for fault in ("healthy", "seen_late", "dead_block")}
    runs["ddp unshared"] = train("ddp", "unshared")
    Path(folder, f"{rank}.json").write_text(json.dumps(runs))
    dist.barrier()
    os._exit(child and os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


main(sys.argv[1])
