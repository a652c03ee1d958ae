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
from pytest_fluxperf.workloads.kontext.model import Encoders, token_width, tokens_per_side
from pytest_fluxperf.workloads.kontext.pairs import Pairs
from pytest_fluxperf.workloads.kontext.params import Params


class Draw(NamedTuple):
    row: int
    seed: int
    """The seed of the sample's noise and noise level."""


@dataclass(frozen=True)
class Batch:
    target: torch.Tensor
    condition: torch.Tensor
    noise: torch.Tensor
    """The target, the condition and the noise have the shape (batch, tokens, token width)."""
    sigma: torch.Tensor
    text: torch.Tensor
    pooled: torch.Tensor


def stream(
    settings: RunSettings[Params],
    pairs: Pairs,
    pipeline: FluxKontextPipeline,
    rank: int,
    device: torch.device,
    steps_done: int = 0,
) -> Iterator[Batch]:
    """Return this rank's batches. Any caching is done before this returns, so it is not part of a step's time."""
    params, batch_draws = settings.params, draws_by_batch(settings, len(pairs), rank)
    del batch_draws[: steps_done * settings.grad_accum]
    encoders = Encoders(pipeline, params.max_sequence_length, device)
    shape = (tokens_per_side(pipeline, params.resolution) ** 2, token_width(pipeline))
    rows = (
        _cached(pairs, {draw.row for batch in batch_draws for draw in batch}, encoders)
        if params.cache_latents
        else pairs
    )
    loader = DataLoader(
        _Samples(rows, shape, pipeline.scheduler.sigmas),
        batch_sampler=batch_draws,
        num_workers=params.dataloader_num_workers,
        # A copy from pinned memory does not make the host wait for the device.
        pin_memory=device.type != "cpu",
    )
    return (_on_device(batch, encoders, device) for batch in loader)


def draws_by_batch(settings: RunSettings[Params], rows: int, rank: int) -> list[list[Draw]]:
    """Return the row and the seed of each sample that this rank trains on, as one list for each batch."""
    draws = _draws(rows, settings.params.seed)
    batch_draws = []
    for _ in range((settings.steps or 0) * settings.grad_accum):
        of_all_ranks = list(islice(draws, settings.batch_size * settings.devices))
        batch_draws.append(of_all_ranks[rank :: settings.devices])
    return batch_draws


def _draws(rows: int, seed: int) -> Iterator[Draw]:
    """Yield samples without end. One shuffled epoch follows directly on another, so that every batch is full."""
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
    """Encode the rows once. The results stay on the host, so the device's memory does not grow with the data set."""
    cache, captions = {}, {}
    for count, row in enumerate(sorted(rows), 1):
        pair = pairs[row]
        if pair["caption"] not in captions:
            text, pooled = encoders.captions([pair["caption"]])
            captions[pair["caption"]] = {"text": text[0].cpu(), "pooled": pooled[0].cpu()}
        latents = {name: encoders.pictures(pair[name][None])[0].cpu() for name in ("target", "condition")}
        cache[row] = {**latents, **captions[pair["caption"]]}
        # Print progress, because fluxperf treats a long time without output as a stall.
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
