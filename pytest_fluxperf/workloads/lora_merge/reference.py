"""Builds the base plus its adapters for the check of a merge, with as little of the merge's own code as possible."""

import gc
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from diffusers import FluxTransformer2DModel
from diffusers.loaders import FluxLoraLoaderMixin
from peft import PeftModel

from pytest_fluxperf.workloads.lora_merge.adapters.adapter import Adapter, ComponentAdapter
from pytest_fluxperf.workloads.lora_merge.adapters.control import INPUT_WEIGHT, input_width, widened_for
from pytest_fluxperf.workloads.lora_merge.adapters.lora_config import why_not_streamed
from pytest_fluxperf.workloads.lora_merge.adapters.matching import Layer, layers_of, match_lora
from pytest_fluxperf.workloads.lora_merge.adapters.names import PEFT_PREFIX, component_of, is_bfl_name
from pytest_fluxperf.workloads.lora_merge.adapters.updates import chained
from pytest_fluxperf.workloads.lora_merge.files.base import read_base
from pytest_fluxperf.workloads.lora_merge.files.hub import TRANSFORMER
from pytest_fluxperf.workloads.lora_merge.request import Request

_PEFT_ROLE = re.compile(r"\.(?:lora_A|lora_B|lora_magnitude_vector)\b")
# diffusers drops the alpha of Kohya's final layers, and takes OneTrainer's MLPs and norms for the block itself.
_MISREAD = re.compile(r"proj_out|norm_out\.linear|\w+_blocks\.\d+")
_CPU = torch.device("cpu")


def load(folder: Path, device: str) -> Any:
    return FluxTransformer2DModel.from_pretrained(folder, torch_dtype=torch.float32).to(device)


class Reference:
    def __init__(self, request: Request, adapters: Sequence[Adapter]) -> None:
        self._device = request.device
        self._adapters = [adapter for adapter in adapters if TRANSFORMER in adapter.parts]
        base = widened_for(adapters, read_base(Path(request.base), full_pipeline=False), _ignore)
        self._component = base.components[TRANSFORMER]
        self.notes: list[str] = []
        """What a reader must know to judge how independent the reference is."""
        self.untrained: list[Path] = []
        """The adapters in which `summed_changes` found no change. In the sum, the others would hide them."""

    def base(self) -> Any:
        model = load(self._component.folder, self._device)
        if self._component.new_settings:
            model.register_to_config(**self._component.new_settings)
            model.x_embedder.weight.data = self._weight(INPUT_WEIGHT).to(self._device)
            model.x_embedder.in_features = model.config.in_channels
        return model

    def summed_changes(self) -> dict[str, torch.Tensor] | None:
        """Return the change to each weight, or None if there is just one adapter, which can run as it is."""
        if [(adapter.choice.strength, self._loads_as_it_is(adapter)) for adapter in self._adapters] == [(1, True)]:
            return None
        changes: dict[str, torch.Tensor] = {}
        for adapter in self._adapters:
            part, is_trained = adapter.parts[TRANSFORMER], False
            for name, weight in self._fused(part) if self._loads_as_it_is(adapter) else self._converted(part):
                if (change := weight.cpu() - self._weight(name)).any():
                    changes[name] = changes.get(name, 0) + adapter.choice.strength * change
                    is_trained = True
            if not is_trained:
                self.untrained.append(adapter.file)
        return changes

    def adapt(self, model: Any, changes: dict[str, torch.Tensor] | None) -> Any:
        """Return the model with the result of `summed_changes` added, or with its one adapter attached."""
        if changes is None:
            return _attach(model, self._adapters[0].parts[TRANSFORMER]).eval()
        for name, change in changes.items():
            model.get_parameter(name).data += change.to(self._device)
        return model

    def _loads_as_it_is(self, adapter: Adapter) -> bool:
        """Return whether PEFT or diffusers would load all that the merge takes from the file, and at the same scale."""
        part = adapter.parts[TRANSFORMER]
        if why_not_streamed(part.config):
            return True
        skipped = {component_of(tensor.name)[0] for tensors in adapter.left_out.values() for tensor in tensors}
        fits = input_width(part) in (None, self._component.tensors[INPUT_WEIGHT].width)
        if TRANSFORMER in skipped or part.alpha or not fits or any(map(is_bfl_name, part.tensors)):
            return False
        # Both load nothing, and raise no error, from a file whose names have another prefix than their own.
        if part.from_peft:
            return all(tensor.name == PEFT_PREFIX + key for key, tensor in part.tensors.items())
        return all(
            tensor.name.removeprefix(f"{TRANSFORMER}.") == key and _PEFT_ROLE.search(key)
            for key, tensor in part.tensors.items()
        )

    def _fused(self, adapter: ComponentAdapter) -> Iterator[tuple[str, torch.Tensor]]:
        """Yield the weights that PEFT's or diffusers' own merge of this adapter gives."""
        model = _attach(self.base(), adapter)
        if adapter.from_peft:
            model = model.merge_and_unload()
        else:
            model.fuse_lora()
            model.unload_lora()
        yield from model.state_dict().items()
        # PEFT's layers refer to each other, and the device may have room for one model only.
        del model
        gc.collect()

    def _converted(self, adapter: ComponentAdapter) -> Iterator[tuple[str, torch.Tensor]]:
        """Yield the adapted weights, from diffusers' reading of the file for each layer where that is complete."""
        updates = match_lora(adapter, self._component, _ignore).updates
        layers = layers_of(adapter, self._component)
        theirs = {name: pair for layer in layers for name, pair in _read_by_diffusers(layer).items()}
        # A weight that only diffusers changes must be in the reference too, or a misplaced layer would pass.
        for name in updates.keys() | theirs.keys():
            weight = self._weight(name)
            if name in theirs:
                yield name, torch.addmm(weight, *theirs[name])
            else:
                rows = range(self._component.tensors[name].height)
                yield name, chained(updates[name], _CPU)(weight.reshape(len(rows), -1), rows).reshape(weight.shape)
        count = len(updates.keys() & theirs.keys())
        self.notes.append(
            f"diffusers read {count} of the {len(updates)} changes of {adapter.file.name}"
            + ("" if count == len(updates) else ", and the rest are as the merge reads them")
        )

    def _weight(self, name: str) -> torch.Tensor:
        return self._component.tensors[name].whole().float()


def _attach(model: Any, adapter: ComponentAdapter) -> Any:
    if adapter.from_peft:
        return PeftModel.from_pretrained(model, adapter.file.parent, torch_device="cpu")
    weights, alphas, metadata = FluxLoraLoaderMixin.lora_state_dict(
        adapter.file.parent, weight_name=adapter.file.name, return_alphas=True, return_lora_metadata=True
    )
    prefix = TRANSFORMER if any(name.startswith(f"{TRANSFORMER}.") for name in weights) else None
    model.load_lora_adapter(weights, prefix=prefix, network_alphas=alphas or None, metadata=metadata)
    return model


def _read_by_diffusers(layer: Layer) -> dict[str, tuple[torch.Tensor, torch.Tensor]]:
    """Return the two matrices whose product diffusers adds to each weight. It may not be able to read the layer.

    It gets one layer at a time, spelled as it expects, since one name that it does not know makes it refuse a file.
    """
    if layer.tensors.keys() - {"alpha", "up_bias", "bias", "bias_change"} != {"down", "up"} or layer.adapter.config:
        return {}
    down, up = (layer.tensors[role].whole().float() for role in ("down", "up"))
    # diffusers never returns from a negative alpha. It also pads a narrow input layer only when it loads the model.
    if layer.alpha < 0 or down.shape[1] != layer.places[0].weight.width:
        return {}
    if ".processor." in layer.name:
        tensors = {f"{layer.name}.down.weight": down * layer.alpha / len(down), f"{layer.name}.up.weight": up}
    else:
        stem = f"lora_{'unet' if is_bfl_name(layer.name) else TRANSFORMER}_{layer.name.replace('.', '_')}"
        ends = {"lora_down.weight": down, "lora_up.weight": up, "alpha": torch.tensor(layer.alpha)}
        tensors = {f"{stem}.{end}": tensor for end, tensor in ends.items()}
    try:
        read = FluxLoraLoaderMixin.lora_state_dict(tensors)
    except (AssertionError, KeyError, NotImplementedError, ValueError):
        return {}
    read = {key.removeprefix(f"{TRANSFORMER}."): tensor for key, tensor in read.items()}
    names = [key.removesuffix(".lora_A.weight") for key in read if key.endswith(".lora_A.weight")]
    return {
        f"{name}.weight": (read[f"{name}.lora_B.weight"], read[f"{name}.lora_A.weight"])
        for name in names
        if not _MISREAD.fullmatch(name)
    }


def _ignore(warning: str) -> None:
    """The merge has given this warning already."""
