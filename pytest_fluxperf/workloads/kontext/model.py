"""Loads the frozen pipeline, and turns pictures and captions into the transformer's inputs."""

import os
from collections.abc import Sequence

import torch
from diffusers import FluxKontextPipeline
from torch.nn.functional import pixel_unshuffle

from pytest_fluxperf.workloads import FluxperfError, RunSettings, torch_device
from pytest_fluxperf.workloads.kontext.params import Params

# A token is a square of latent pixels, and this is the length of its side.
_PATCH = 2


def load_pipeline(settings: RunSettings[Params]) -> FluxKontextPipeline:
    """Load the pipeline on the host. Each of its models is moved to the device when it is needed."""
    params, dtype = settings.params, torch_device.DTYPES[settings.precision]
    try:
        # Newer diffusers prefers the name `dtype`, but older releases ignore that name and load float32.
        pipeline = FluxKontextPipeline.from_pretrained(os.path.expanduser(params.model_name), torch_dtype=dtype)
    except (OSError, ValueError) as error:
        raise FluxperfError(
            f"cannot load the model '{params.model_name}'; set 'params.model_name' to the folder of a pipeline, "
            f"or to a hub name that 'hf auth login' gives you access to ({' '.join(str(error).split())})"
        ) from error
    if params.resolution % (pixels := pipeline.vae_scale_factor * _PATCH):
        raise FluxperfError(f"'params.resolution' cannot be {params.resolution}; write a multiple of {pixels}")
    transformer = pipeline.transformer.requires_grad_(False)
    if transformer.dtype != dtype:
        raise FluxperfError(
            f"diffusers has loaded the model as {transformer.dtype}, and the case's precision is {settings.precision}; "
            "install a diffusers before 1.0, which still takes 'torch_dtype'"
        )
    if transformer.config.in_channels != token_width(pipeline):
        raise FluxperfError(
            f"the model '{params.model_name}' takes {transformer.config.in_channels} channels, and its VAE gives "
            f"{token_width(pipeline)}; set 'params.model_name' to a Kontext model"
        )
    if params.gradient_checkpointing:
        transformer.enable_gradient_checkpointing()
    if params.npu_flash_attention and settings.accelerator == "npu":
        transformer.set_attention_backend("_native_npu")
    return pipeline


def tokens_per_side(pipeline: FluxKontextPipeline, resolution: int) -> int:
    return int(resolution // (pipeline.vae_scale_factor * _PATCH))


def token_width(pipeline: FluxKontextPipeline) -> int:
    return int(pipeline.latent_channels * _PATCH**2)


class Encoders:
    """The pipeline's VAE, CLIP and T5, on the device."""

    def __init__(self, pipeline: FluxKontextPipeline, text_length: int, device: torch.device) -> None:
        self._pipeline, self._text_length, self._device = pipeline, text_length, device
        for part in (pipeline.vae, pipeline.text_encoder, pipeline.text_encoder_2):
            part.to(device)

    @torch.no_grad()
    def pictures(self, pixels: torch.Tensor) -> torch.Tensor:
        """Encode pixels of shape (batch, 3, height, width), from -1 to 1, as (batch, tokens, token width)."""
        vae = self._pipeline.vae
        latents = vae.encode(pixels.to(self._device, vae.dtype)).latent_dist.mode()
        latents = (latents - vae.config.shift_factor) * vae.config.scaling_factor
        return pixel_unshuffle(latents, _PATCH).flatten(2).transpose(1, 2)

    @torch.no_grad()
    def captions(self, captions: Sequence[str]) -> tuple[torch.Tensor, torch.Tensor]:
        """Return T5's sequence and CLIP's pooled vector for the captions."""
        text, pooled, _ = self._pipeline.encode_prompt(
            list(captions), device=self._device, max_sequence_length=self._text_length
        )
        return text, pooled

    def free(self) -> None:
        for part in (self._pipeline.vae, self._pipeline.text_encoder, self._pipeline.text_encoder_2):
            part.to("meta")
