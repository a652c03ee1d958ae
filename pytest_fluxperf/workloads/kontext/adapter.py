"""The LoRA adapter: the only weights that are trained and saved."""

from pathlib import Path

import torch
from diffusers import FluxKontextPipeline, FluxTransformer2DModel
from peft import LoraConfig, get_peft_model_state_dict, set_peft_model_state_dict
from safetensors.torch import load_file

from pytest_fluxperf.errors import FluxperfError, suggest
from pytest_fluxperf.workloads import torch_device
from pytest_fluxperf.workloads.kontext.params import Params

FILE = "pytorch_lora_weights.safetensors"


def attach(transformer: FluxTransformer2DModel, params: Params) -> list[torch.nn.Parameter]:
    """Add the adapter, and return its weights. They are float32, because a small update is lost in 16 bits."""
    _refuse_unknown_layers(transformer, params)
    config = LoraConfig(r=params.rank, lora_alpha=params.lora_alpha, target_modules=list(params.lora_layers))
    transformer.add_adapter(config)
    generator = torch.Generator().manual_seed(params.seed)
    trained = {name: weight for name, weight in transformer.named_parameters() if weight.requires_grad}
    for name, weight in trained.items():
        # This is peft's `gaussian` initialisation, with values that depend on the seed alone.
        start = torch_device.portable_normal(weight.shape, generator) / params.rank
        weight.data = start if ".lora_A." in name else torch.zeros_like(start)
    return list(trained.values())


def save(transformer: FluxTransformer2DModel, folder: Path) -> None:
    """Write `pytorch_lora_weights.safetensors`. Without its metadata, a loader would assume that alpha is the rank."""
    # Under DeepSpeed the weights are views of one buffer, which safetensors refuses.
    weights = {name: weight.to("cpu", copy=True) for name, weight in get_peft_model_state_dict(transformer).items()}
    FluxKontextPipeline.save_lora_weights(
        folder,
        transformer_lora_layers=weights,
        transformer_lora_adapter_metadata=transformer.peft_config["default"].to_dict(),
    )


def load(transformer: FluxTransformer2DModel, folder: Path) -> None:
    """Set the attached adapter's weights to those that `save` wrote."""
    saved = {name.removeprefix("transformer."): weight for name, weight in load_file(folder / FILE).items()}
    own = get_peft_model_state_dict(transformer)
    if {name: weight.shape for name, weight in saved.items()} != {name: weight.shape for name, weight in own.items()}:
        raise ValueError("its adapter has another rank or other layers")
    set_peft_model_state_dict(transformer, saved)


def _refuse_unknown_layers(transformer: FluxTransformer2DModel, params: Params) -> None:
    """Raise an error for a layer name that matches nothing. peft ignores it if another name matches."""
    names = [name.split(".") for name, layer in transformer.named_modules() if isinstance(layer, torch.nn.Linear)]
    endings = {".".join(name[start:]) for name in names for start in range(len(name))}
    for layer in params.lora_layers:
        if layer not in endings:
            fix = suggest(layer, (ending for ending in endings if ending[0].isalpha() and "blocks" not in ending))
            raise FluxperfError(f"'params.lora_layers': the model has no linear layer '{layer}'; {fix}")
