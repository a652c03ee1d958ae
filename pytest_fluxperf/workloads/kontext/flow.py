"""The flow-matching loss, with a conditioning picture."""

import torch
from diffusers import FluxKontextPipeline
from torch.nn.functional import mse_loss

from pytest_fluxperf.workloads.kontext.batches import Batch
from pytest_fluxperf.workloads.kontext.model import tokens_per_side
from pytest_fluxperf.workloads.kontext.params import Params


class Objective:
    """The loss of a batch. It keeps the inputs that are the same in every step on the device."""

    def __init__(self, pipeline: FluxKontextPipeline, params: Params, device: torch.device) -> None:
        side = torch.arange(tokens_per_side(pipeline, params.resolution))
        # A token's position is (picture, row, column). The target is picture 0, and the condition picture 1.
        self._picture_ids = torch.cartesian_prod(torch.arange(2), side, side).float().to(device)
        self._text_ids = torch.zeros(params.max_sequence_length, 3, device=device)
        guided = pipeline.transformer.config.guidance_embeds
        self._guidance = torch.tensor(params.guidance_scale, device=device) if guided else None

    def loss(self, transformer: torch.nn.Module, batch: Batch) -> torch.Tensor:
        size, tokens, _ = batch.target.shape
        clean, sigma = batch.target.float(), batch.sigma[:, None, None]
        noisy = (1 - sigma) * clean + sigma * batch.noise
        (output,) = transformer(
            hidden_states=torch.cat([noisy.to(batch.condition.dtype), batch.condition], dim=1),
            timestep=batch.sigma,
            guidance=None if self._guidance is None else self._guidance.expand(size),
            encoder_hidden_states=batch.text,
            pooled_projections=batch.pooled,
            img_ids=self._picture_ids,
            txt_ids=self._text_ids,
            return_dict=False,
        )
        return mse_loss(output[:, :tokens].float(), batch.noise - clean)
