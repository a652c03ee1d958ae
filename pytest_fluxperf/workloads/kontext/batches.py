"""The batches that one rank trains on.

The seed fixes one sequence of samples, each with its row, noise and noise level, and the ranks take turns along it.
So a step has the same samples on any hardware, and however it is split into devices, micro-steps and batches.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import torch
from diffusers import FluxKontextPipeline
from torch.utils.data import DataLoader

from pytest_fluxperf.workloads import RunSettings, torch_device
from pytest_fluxperf.workloads.kontext.model import Encoders, token_width, tokens_a_side
from pytest_fluxperf.workloads.kontext.pairs import Pairs
from pytest_fluxperf.workloads.kontext.params import Params


class Draw(NamedTuple):
    row: int
    seed: int
    """Of the sample's noise and noise level."""


@dataclass(frozen=True)
class Batch:
    target: torch.Tensor
    condition: torch.Tensor
    noise: torch.Tensor
    """These three are (batch, tokens, token width)."""
    sigma: torch.Tensor
    text: torch.Tensor
    pooled: torch.Tensor


def stream(
    job: RunSettings[Params], pairs: Pairs, pipeline: FluxKontextPipeline, rank: int, device: torch.device
) -> Iterator[Batch]:
    """Any caching is done before this returns, so that it counts towards no step."""
    params, plan = job.params, plan_of(job, len(pairs), rank)
    encoders = Encoders(pipeline, params.max_sequence_length, device)
    shape = (tokens_a_side(pipeline, params.resolution) ** 2, token_width(pipeline))
    rows = _cached(pairs, {draw.row for batch in plan for draw in batch}, encoders) if params.cache_latents else pairs
    loader = DataLoader(
        _Samples(rows, shape, pipeline.scheduler.sigmas),
        batch_sampler=plan,
        num_workers=params.dataloader_num_workers,
        # A copy from pinned memory does not make the host wait for the device.
        pin_memory=device.type != "cpu",
    )
    return (_on_device(batch, encoders, device) for batch in loader)


def plan_of(job: RunSettings[Params], rows: int, rank: int) -> list[list[Draw]]:
    draws = _draws(rows, job.params.seed)
    plan = []
    for _ in range((job.steps or 0) * job.grad_accum):
        of_all_ranks = list(islice(draws, job.batch_size * job.devices))
        plan.append(of_all_ranks[rank :: job.devices])
    return plan


def _draws(rows: int, seed: int) -> Iterator[Draw]:
    """One shuffled epoch runs on into the next, so that no batch is short."""
    generator = torch.Generator().manual_seed(seed)
    while True:
        order, seeds = torch.randperm(rows, generator=generator), torch.randint(2**32, (rows,), generator=generator)
        yield from map(Draw, order.tolist(), seeds.tolist())


@dataclass(frozen=True)
class _Samples:
    rows: Pairs | Mapping[int, dict[str, Any]]
    shape: tuple[int, int]
    sigmas: torch.Tensor

    def __getitem__(self, draw: Draw) -> dict[str, Any]:
        generator = torch.Generator().manual_seed(draw.seed)
        sigma = self.sigmas[torch.randint(len(self.sigmas), (), generator=generator)]
        return {**self.rows[draw.row], "sigma": sigma, "noise": torch_device.portable_normal(self.shape, generator)}


def _cached(pairs: Pairs, rows: set[int], encoders: Encoders) -> dict[int, dict[str, Any]]:
    """Kept on the host, so that the device's memory does not grow with the data set."""
    cache, captions = {}, {}
    for count, row in enumerate(sorted(rows), 1):
        pair = pairs[row]
        if pair["caption"] not in captions:
            text, pooled = encoders.captions([pair["caption"]])
            captions[pair["caption"]] = {"text": text[0].cpu(), "pooled": pooled[0].cpu()}
        latents = {name: encoders.pictures(pair[name][None])[0].cpu() for name in ("target", "condition")}
        cache[row] = {**latents, **captions[pair["caption"]]}
        # A long silence would be taken for a stall.
        if count % 100 == 0:
            print(f"cached {count} of {len(rows)} rows")
    encoders.free()
    return cache


def _on_device(batch: dict[str, Any], encoders: Encoders, device: torch.device) -> Batch:
    captions = batch.pop("caption", None)
    tensors = {name: tensor.to(device, non_blocking=True) for name, tensor in batch.items()}
    if captions is not None:
        tensors["text"], tensors["pooled"] = encoders.captions(captions)
        tensors |= {name: encoders.pictures(tensors[name]) for name in ("target", "condition")}
    return Batch(**tensors)
