"""Makes a tiny FluxFillPipeline in FOLDER/base and a PEFT adapter for it in FOLDER/adapter."""

import argparse
from pathlib import Path
from typing import Any

import torch
from diffusers import FluxFillPipeline
from peft import LoraConfig, get_peft_model

from pytest_fluxperf.workloads import torch_device
from pytest_fluxperf.workloads.kontext.tiny import parts

LAYERS = ["to_q", "to_k", "to_v", "to_out.0", "ff.net.0.proj", "ff.net.2", "proj_mlp"]


def fill_pipeline() -> FluxFillPipeline:
    return FluxFillPipeline(**parts(in_channels=48, out_channels=16))


@torch.no_grad()
def as_if_trained(model: Any, spread: float = 0.1) -> Any:
    """Add noise to the trainable weights. A new adapter changes nothing, so merging it would prove nothing."""
    generator = torch.Generator().manual_seed(1)
    for _, weight in sorted(model.named_parameters()):
        if weight.requires_grad:
            weight += spread * torch_device.portable_normal(weight.shape, generator)
    return model


def make(folder: Path) -> None:
    pipeline = fill_pipeline()
    pipeline.save_pretrained(folder / "base")
    config = LoraConfig(r=4, lora_alpha=8, lora_dropout=0.1, target_modules=LAYERS, rank_pattern={"proj_mlp": 2})
    torch.manual_seed(0)
    as_if_trained(get_peft_model(pipeline.transformer, config)).save_pretrained(folder / "adapter")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    make(parser.parse_args().folder)
