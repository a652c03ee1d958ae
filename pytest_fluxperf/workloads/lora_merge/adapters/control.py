"""A Control LoRA, such as FLUX.1 Canny or Depth, doubles the transformer's input: it adds a picture to the noise."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_fluxperf.workloads.lora_merge.adapters.adapter import Adapter, ComponentAdapter
from pytest_fluxperf.workloads.lora_merge.adapters.names import layer_and_role
from pytest_fluxperf.workloads.lora_merge.files.base import Base
from pytest_fluxperf.workloads.lora_merge.files.hub import PIPELINE_INDEX, TRANSFORMER
from pytest_fluxperf.workloads.lora_merge.files.json_files import read_settings, write_settings

INPUT_WEIGHT = "x_embedder.weight"

_INPUT_LORA = {("x_embedder", "down"), ("img_in", "down")}
_PIPELINE = "FluxControlPipeline"


def input_width(adapter: ComponentAdapter) -> int | None:
    """Return the number of input channels that the adapter was trained with, if it shows them."""
    return next((tensor.width for key, tensor in adapter.tensors.items() if layer_and_role(key) in _INPUT_LORA), None)


def widened_for(adapters: Sequence[Adapter], base: Base, warn: Callable[[str], None]) -> Base:
    """Return the base with twice the input channels if an adapter needs them. Their weights start at zero."""
    transformer = base.components[TRANSFORMER]
    weight = transformer.tensors.get(INPUT_WEIGHT)
    # A base that takes more than the noise already, as Flux Fill does, is not one that a Control LoRA is made for.
    if weight is None or transformer.settings().get("out_channels") not in (None, weight.width):
        return base
    parts = [adapter.parts[TRANSFORMER] for adapter in adapters if TRANSFORMER in adapter.parts]
    if not (control := next((part for part in parts if input_width(part) == 2 * weight.width), None)):
        return base
    warn(f"{control.file} is a Control LoRA, so the result takes {2 * weight.width} channels and needs {_PIPELINE}")
    widened = replace(
        transformer,
        tensors=transformer.tensors | {INPUT_WEIGHT: weight.widened(2 * weight.width)},
        new_settings={"in_channels": 2 * weight.width, "out_channels": weight.width},
    )
    return replace(base, components=base.components | {TRANSFORMER: widened})


def write_pipeline_index(base: Base, folder: Path) -> None:
    """Copy `model_index.json`. After a Control LoRA, it names the pipeline that the result needs."""
    if base.components[TRANSFORMER].new_settings:
        index = read_settings(base.folder / PIPELINE_INDEX) | {"_class_name": _PIPELINE}
        # That pipeline has no place for an IP-Adapter's models.
        kept = {name: value for name, value in index.items() if name not in ("image_encoder", "feature_extractor")}
        write_settings(folder / PIPELINE_INDEX, kept)
    else:
        shutil.copyfile(base.folder / PIPELINE_INDEX, folder / PIPELINE_INDEX)
