"""Finds the layers of the base that a layer of an adapter stands for.

BFL's model has other names than diffusers', and it joins layers: its `qkv` is `to_q`, `to_k` and `to_v`. diffusers'
converters know how the two correspond, but an adapter's own tensors are not given to them. They need the whole file in
memory, scale it in its own 16 bits, know FLUX.1's width and depth only, and drop alphas, biases and DoRA's magnitudes.
They get a stand-in whose values are its row numbers, and their result shows where each row goes.
"""

import re
from functools import cache, cached_property
from typing import NamedTuple

import torch

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.lora_merge.adapters.names import is_bfl_name
from pytest_fluxperf.workloads.lora_merge.files.base import Component
from pytest_fluxperf.workloads.lora_merge.files.stored import StoredTensor
from pytest_fluxperf.workloads.lora_merge.request import INSTALL

# The converters insist that `linear1` has this many rows, as in FLUX.1. They take any number for the other layers.
_STAND_IN_ROWS = 7 * 3072
_BLOCK_NUMBER = re.compile(r"(?<=_blocks[._])\d+")
# diffusers 0.35 converts these layers only in pairs, so every stand-in holds them all.
_PAIRED_LAYERS = [
    *("final_layer_linear", "final_layer_adaLN_modulation_1"),
    *(f"{name}_in_{side}_layer" for name in ("time", "vector", "guidance") for side in ("in", "out")),
]
# Only the converter for Control LoRAs knows the norms, and it refuses anything but a complete file.
_NORMS = {
    "double_blocks_0_img_attn_norm_query_norm": "transformer_blocks.0.attn.norm_q",
    "double_blocks_0_img_attn_norm_key_norm": "transformer_blocks.0.attn.norm_k",
    "double_blocks_0_txt_attn_norm_query_norm": "transformer_blocks.0.attn.norm_added_q",
    "double_blocks_0_txt_attn_norm_key_norm": "transformer_blocks.0.attn.norm_added_k",
    "single_blocks_0_norm_query_norm": "single_transformer_blocks.0.attn.norm_q",
    "single_blocks_0_norm_key_norm": "single_transformer_blocks.0.attn.norm_k",
}


class Place(NamedTuple):
    """A layer of the base."""

    weight: StoredTensor
    bias: StoredTensor | None
    rows: tuple[range, ...]
    """The rows of the adapter's layer that belong to it, in its own order."""


class Places:
    def __init__(self, component: Component) -> None:
        self._tensors = component.tensors

    def of(self, layer: str) -> list[Place]:
        """Return the places of an adapter's layer. The list is empty unless the base has all of them."""
        places, start = [], 0
        for name, swapped in _in_diffusers(layer) if is_bfl_name(layer) else [(layer, False)]:
            if (found := self._layers.get(_plain(name))) is None:
                return []
            weight = self._tensors[f"{found}.weight"]
            rows, half = range(start, start + weight.height), weight.height // 2
            places.append(
                Place(weight, self._tensors.get(f"{found}.bias"), (rows[half:], rows[:half]) if swapped else (rows,))
            )
            start = rows.stop
        return places

    @cached_property
    def _layers(self) -> dict[str, str]:
        layers = [name.removesuffix(".weight") for name in self._tensors if name.endswith(".weight")]
        return {_plain(layer): layer for layer in layers}


def _plain(layer: str) -> str:
    """Return a spelling of the name that is the same for all trainers."""
    # Kohya and OneTrainer write underscores for dots. CLIP's layers have `text_model.` in front in transformers 4.
    return layer.replace(".", "_").removeprefix("text_model_")


def _in_diffusers(layer: str) -> list[tuple[str, bool]]:
    """Return diffusers' layers for one of BFL's, in the order of its rows, and whether each has its halves swapped."""
    first_block = _BLOCK_NUMBER.sub("0", layer)
    number = block[0] if (block := _BLOCK_NUMBER.search(layer)) else ""
    found = [(_NORMS[_plain(first_block)], False)] if _plain(first_block) in _NORMS else _ask_converter(first_block)
    return [(_BLOCK_NUMBER.sub(number, name), swapped) for name, swapped in found]


@cache
def _ask_converter(layer: str) -> list[tuple[str, bool]]:
    numbers = torch.arange(_STAND_IN_ROWS, dtype=torch.float32)
    converted = _convert_stand_in(layer, numbers[:, None].repeat(1, 2))
    names = [key.removesuffix(".lora_A.weight") for key, down in converted.items() if "lora_A" in key and down.any()]
    rows = {name: converted[f"{name}.lora_B.weight"][:, 0] for name in names}
    names.sort(key=lambda name: float(rows[name].min()))
    swapped = {name: bool(rows[name][0] > rows[name][-1]) for name in names}
    restored = [rows[name].roll(len(rows[name]) // 2 if swapped[name] else 0) for name in names]
    # Trust the answer only if it accounts for every row.
    if not (restored and torch.equal(torch.cat(restored), numbers)):
        return []
    return [(name.removeprefix("transformer."), swapped[name]) for name in names]


def _convert_stand_in(layer: str, up: torch.Tensor) -> dict[str, torch.Tensor]:
    """Convert an adapter of rank 2 for this layer. In the result, its `lora_A` is not zero."""
    try:
        from diffusers.loaders.lora_conversion_utils import _convert_kohya_flux_lora_to_diffusers as from_kohya
        from diffusers.loaders.lora_conversion_utils import _convert_xlabs_flux_lora_to_diffusers as from_xlabs
    except (ImportError, RuntimeError) as error:
        raise FluxperfError(
            f"a layer named {layer} needs diffusers' converters, which cannot be imported ({error}); {INSTALL}"
        ) from error
    if ".processor." in layer:
        convert, stand_in = from_xlabs, {f"{layer}.down.weight": torch.ones(2, 1), f"{layer}.up.weight": up}
    else:
        convert, stand_in = from_kohya, {}
        for name, value in {**dict.fromkeys(_PAIRED_LAYERS, 0.0), _plain(layer): 1.0}.items():
            stand_in[f"lora_unet_{name}.lora_down.weight"] = torch.full((2, 1), value)
            stand_in[f"lora_unet_{name}.lora_up.weight"] = up
    try:
        return dict(convert(stand_in))
    except (AttributeError, KeyError, ValueError):
        # The converters raise these for a name that they do not know.
        return {}
