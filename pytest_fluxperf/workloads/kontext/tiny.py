"""Makes a tiny FluxKontextPipeline with random weights and no network: `python -m <this module> FOLDER`."""

import argparse
import json
import string
import tempfile
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKL, FlowMatchEulerDiscreteScheduler, FluxKontextPipeline, FluxTransformer2DModel
from tokenizers import Tokenizer, decoders, pre_tokenizers, processors
from tokenizers.models import Unigram
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer, T5Config, T5EncoderModel, T5TokenizerFast

from pytest_fluxperf.workloads import torch_device
from pytest_fluxperf.workloads.kontext import relighting
from pytest_fluxperf.workloads.kontext.pairs import pixels_of

_TEXT_WIDTH = 32
_TEXT_LENGTH = 32
_TRANSFORMER = {
    "in_channels": 16,
    "num_layers": 1,
    "num_single_layers": 1,
    "num_attention_heads": 2,
    "attention_head_dim": 32,
    "axes_dims_rope": (8, 12, 12),
    "joint_attention_dim": _TEXT_WIDTH,
    "pooled_projection_dim": _TEXT_WIDTH,
    "guidance_embeds": True,
}


def parts(seed: int = 0, **transformer_config: Any) -> dict[str, Any]:
    """Return the arguments for any Flux pipeline, with the same weights on every CPU.

    The VAE halves each side and has 4 channels, so `FluxFillPipeline` takes `in_channels=48, out_channels=16`.
    """
    clip_tokenizer, t5_tokenizer = _clip_tokenizer(), _t5_tokenizer()
    models = {
        "vae": _vae(),
        "text_encoder": _clip(clip_tokenizer),
        "text_encoder_2": _t5(t5_tokenizer),
        "transformer": FluxTransformer2DModel(**_TRANSFORMER | transformer_config),
    }
    generator = torch.Generator().manual_seed(seed)
    for model in models.values():
        _randomise(model.eval(), generator)
    _scale_to_unit_variance(models["vae"])
    # The shift favours high noise, where the conditioning picture tells the most.
    scheduler = FlowMatchEulerDiscreteScheduler(shift=3.0)
    return {**models, "tokenizer": clip_tokenizer, "tokenizer_2": t5_tokenizer, "scheduler": scheduler}


def make(folder: Path) -> None:
    FluxKontextPipeline(**parts()).save_pretrained(folder)


def _clip_tokenizer() -> CLIPTokenizer:
    """Make a tokenizer that knows the letters. It is read from files, since transformers 4 takes nothing else."""
    letters = string.ascii_lowercase
    pieces = ["<|startoftext|>", "<|endoftext|>", *letters, *(f"{letter}</w>" for letter in letters)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "vocab.json").write_text(json.dumps({piece: index for index, piece in enumerate(pieces)}))
        Path(folder, "merges.txt").write_text("#version: 0.2\n")
        return CLIPTokenizer.from_pretrained(folder, model_max_length=_TEXT_LENGTH)


def _t5_tokenizer() -> T5TokenizerFast:
    """Make a tokenizer that knows the letters, and the words of the relighting captions."""
    words = sorted({word for row in relighting.rows() for word in row["instruction"].split()})
    pieces = ["<pad>", "</s>", "<unk>", "▁", *string.ascii_lowercase, *(f"▁{word}" for word in words)]
    tokenizer = Tokenizer(Unigram([(piece, -1.0) for piece in pieces], unk_id=2))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    tokenizer.decoder = decoders.Metaspace()
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save(str(Path(folder, "tokenizer.json")))
        return T5TokenizerFast.from_pretrained(folder, extra_ids=0, model_max_length=512)


def _vae() -> AutoencoderKL:
    return AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        block_out_channels=(8, 8),
        norm_num_groups=1,
        latent_channels=4,
        sample_size=relighting.SIDE,
        use_quant_conv=False,
        use_post_quant_conv=False,
    )


def _clip(tokenizer: CLIPTokenizer) -> CLIPTextModel:
    config = CLIPTextConfig(
        vocab_size=len(tokenizer),
        hidden_size=_TEXT_WIDTH,
        intermediate_size=_TEXT_WIDTH,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=_TEXT_LENGTH,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return CLIPTextModel(config)


def _t5(tokenizer: T5TokenizerFast) -> T5EncoderModel:
    config = T5Config(
        vocab_size=len(tokenizer), d_model=_TEXT_WIDTH, d_ff=_TEXT_WIDTH, d_kv=16, num_heads=2, num_layers=1
    )
    return T5EncoderModel(config)


@torch.no_grad()
def _randomise(model: torch.nn.Module, generator: torch.Generator) -> None:
    """Give the model portable random weights, and leave the gains of its norms at 1.

    The classes' own initial values change with the CPU and with the library's release.
    """
    for name, weight in sorted(model.named_parameters()):
        if weight.ndim > 1:
            weight.copy_(torch_device.portable_normal(weight.shape, generator) / (3 * weight[0].numel()) ** 0.5)
        elif name.endswith("bias"):
            weight.copy_(torch_device.portable_normal(weight.shape, generator) / 50)


@torch.no_grad()
def _scale_to_unit_variance(vae: AutoencoderKL) -> None:
    """Scale the latents to a variance of 1. Smaller ones would be hidden by the noise, with nothing to learn."""
    pixels = torch.stack([pixels_of(row["output"], relighting.SIDE) for row in relighting.rows()])
    latents = vae.encode(pixels).latent_dist.mode()
    # Rounded, since the last digits differ between CPUs.
    vae.register_to_config(
        shift_factor=round(latents.mean().item(), 2), scaling_factor=round(1 / latents.std().item(), 2)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Make a tiny FluxKontextPipeline with random weights.")
    parser.add_argument("folder", type=Path)
    make(parser.parse_args().folder)
