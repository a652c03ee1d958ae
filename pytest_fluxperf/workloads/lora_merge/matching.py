"""Finds the place of every adapter tensor in the base, from names and shapes alone."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from pytest_fluxperf.workloads.lora_merge.adapter import ComponentAdapter
from pytest_fluxperf.workloads.lora_merge.base import Component
from pytest_fluxperf.workloads.lora_merge.lora_config import LoraSettings, lora_settings
from pytest_fluxperf.workloads.lora_merge.stored import StoredTensor
from pytest_fluxperf.workloads.lora_merge.updates import LowRank, Replacement, Shift, Update

WRONG_BASE = "use the base that the adapter was trained on"

# A state dict that was saved by hand still has the adapter's name, `default`, in its keys.
_ROLES = {
    "down": r"(?:lora_A(?:\.\w+)?|(?:lora|lora_linear_layer)\.down|lora_down)\.weight",
    "up": r"(?:lora_B(?:\.\w+)?|(?:lora|lora_linear_layer)\.up|lora_up)\.weight",
    "bias": r"lora_B(?:\.\w+)?\.bias",
    "magnitude": r"lora_magnitude_vector(?:\.\w+)?(?:\.weight)?",
    "alpha": r"alpha",
}
_PART = re.compile(r"(?P<layer>.+)\.(?:" + "|".join(f"(?P<{role}>{end})" for role, end in _ROLES.items()) + ")")
# With `bias="all"`, PEFT saves the bias of a fully trained module twice more, and uses neither copy.
_UNUSED_COPY = re.compile(r"\.(?:original_module|modules_to_save(?:\.default)?)(?P<rest>(?:\.\w+)*\.bias)$")
_FOREIGN = re.compile(r"lora_unet_|lora_te\d?_|lora_transformer_|(?:diffusion_model\.)?(?:double|single)_blocks\.")


@dataclass(frozen=True)
class MatchedAdapter:
    """An adapter's changes to one component of the base."""

    updates: dict[str, list[Update]]
    """The updates for each tensor of the base that changes, in the order in which they apply."""
    config: dict[str, object]
    """The adapter's saved settings or, if it has none, the settings that its tensors imply."""


def match_lora(adapter: ComponentAdapter, component: Component, warn: Callable[[str], None]) -> MatchedAdapter:
    updates: dict[str, list[Update]] = defaultdict(list)
    layers: dict[str, dict[str, StoredTensor]] = defaultdict(dict)
    unmatched = []
    for key, tensor in adapter.tensors.items():
        if _UNUSED_COPY.search(key) and _UNUSED_COPY.sub(r"\g<rest>", key) in adapter.tensors:
            continue
        part = _PART.fullmatch(key)
        target = _find(f"{part['layer']}.weight" if part else key.replace(".base_layer.", "."), component)
        if target is None:
            unmatched.append(tensor)
        elif not part:
            expect_shape(adapter, tensor, target.shape, f"{target.name} of the base has", WRONG_BASE)
            updates[target.name].append(Replacement(tensor))
        elif (earlier := layers[part["layer"]].setdefault(str(part.lastgroup), tensor)) is not tensor:
            raise adapter.refuse([tensor], f"has the same place as {earlier.name}", "save one adapter to a file")
    if unmatched:
        raise unmatched_error(adapter, unmatched, component)
    if not (layers or adapter.config):
        raise adapter.refuse(
            list(adapter.tensors.values()), "is a model's weight, not an adapter's", "name the adapter"
        )
    settings = lora_settings(adapter.config, adapter.config_place) if adapter.config else None
    for layer, parts in layers.items():
        for name, update in _updates_of(_Layer(adapter, component, layer, parts), settings).items():
            updates[name].append(update)
    if settings:
        _warn_of_missing_layers(adapter, component, settings, set(updates), warn)
    elif not all("alpha" in parts for parts in layers.values()):
        warn(f"{adapter.file} does not record its alpha, so alpha is taken to equal the rank, as diffusers takes it")
    return MatchedAdapter(dict(updates), adapter.config or _implied_config(layers))


def unmatched_error(adapter: ComponentAdapter, unmatched: list[StoredTensor], component: Component) -> Exception:
    foreign = any(_FOREIGN.match(tensor.name.removeprefix("base_model.model.")) for tensor in unmatched)
    fix = "these are Kohya's or BFL's names, so convert the file to diffusers' first" if foreign else WRONG_BASE
    return adapter.refuse(unmatched, f"matches no layer of {component.folder}", fix)


def expect_shape(
    adapter: ComponentAdapter, tensor: StoredTensor, shape: tuple[int, ...], because: str, fix: str
) -> None:
    if tensor.shape != shape:
        raise adapter.refuse([tensor], f"has the shape {list(tensor.shape)}, but {because} {list(shape)}", fix)


@dataclass(frozen=True)
class _Layer:
    adapter: ComponentAdapter
    component: Component
    name: str
    parts: dict[str, StoredTensor]

    def refuse(self, fault: str, fix: str = "save the adapter again") -> Exception:
        return self.adapter.refuse([next(iter(self.parts.values()))], fault, fix)


def _updates_of(layer: _Layer, settings: LoraSettings | None) -> dict[str, Update]:
    adapter, parts = layer.adapter, layer.parts
    weight, bias = (_find(f"{layer.name}.{end}", layer.component) for end in ("weight", "bias"))
    if weight is None or len(weight.shape) != 2:
        raise layer.refuse("is for a layer that is not linear", WRONG_BASE)
    if "bias" in parts and bias is None:
        raise adapter.refuse([parts["bias"]], "is for a layer without a bias", "train without 'lora_bias'")
    for role, name in {"down": "lora_A", "up": "lora_B"}.items():
        if role not in parts:
            raise layer.refuse(f"lacks its {name}")
        if 0 in parts[role].shape or len(parts[role].shape) != 2:
            fix = "gather the weights of a ZeRO-3 or FSDP run before saving them"
            raise adapter.refuse([parts[role]], f"has the shape {list(parts[role].shape)}, which is no matrix", fix)
    (height, width), rank = weight.shape, parts["down"].height
    shapes = {"down": (rank, width), "up": (height, rank), "bias": (height,), "magnitude": (height,)}
    for role in (role for role in shapes if role in parts):
        expect_shape(adapter, parts[role], shapes[role], f"{weight.name} of the base calls for", WRONG_BASE)
    if settings:
        _check_against(settings, layer, rank)
    scale = settings.scale_of(layer.name) if settings else _alpha_of(parts) / rank
    updates: dict[str, Update] = {weight.name: LowRank(parts["down"], parts["up"], scale, parts.get("magnitude"))}
    if bias and "bias" in parts:
        updates[bias.name] = Shift(parts["bias"], scale)
    return updates


def _check_against(settings: LoraSettings, layer: _Layer, rank: int) -> None:
    place, fix = layer.adapter.config_place, "use the settings that were saved with these weights"
    if rank != settings.rank_of(layer.name):
        raise layer.refuse(f"has rank {rank}, but {place} says {settings.rank_of(layer.name)}", fix)
    if settings.use_dora != ("magnitude" in layer.parts):
        has, says = ("no", "sets") if settings.use_dora else ("a", "does not set")
        raise layer.refuse(f"has {has} lora_magnitude_vector, but {place} {says} 'use_dora'", fix)
    if "alpha" in layer.parts:
        raise layer.refuse(f"has an alpha of its own beside that of {place}", "remove one of the two")
    # PEFT would drop these tensors. diffusers ignores the targets, and loads every tensor.
    if layer.adapter.from_peft and settings.leaves_out(layer.name):
        raise layer.refuse(f"is for a layer that {place} does not target", fix)


def _warn_of_missing_layers(
    adapter: ComponentAdapter,
    component: Component,
    settings: LoraSettings,
    changed: set[str],
    warn: Callable[[str], None],
) -> None:
    unchanged = [name for name, tensor in component.tensors.items() if len(tensor.shape) == 2 and name not in changed]
    if gaps := [layer for name in unchanged if settings.surely_targets(layer := name.removesuffix(".weight"))]:
        warn(
            f"{adapter.file} holds nothing for {len(gaps)} of the layers that it targets, such as {gaps[0]}; "
            "it may have been trained on a smaller base, or saved in part"
        )


def _find(name: str, component: Component) -> StoredTensor | None:
    # CLIP's layers are named with `text_model.` in front or without, by the version of transformers.
    names = (name, f"text_model.{name}", name.removeprefix("text_model."))
    return next((component.tensors[known] for known in names if known in component.tensors), None)


def _alpha_of(parts: dict[str, StoredTensor]) -> float:
    return float(parts["alpha"].whole().float().mean()) if "alpha" in parts else parts["down"].height


def _implied_config(layers: dict[str, dict[str, StoredTensor]]) -> dict[str, object]:
    return {
        "r": sorted({parts["down"].height for parts in layers.values()}),
        "lora_alpha": sorted({_alpha_of(parts) for parts in layers.values()}),
        "target_modules": sorted({re.sub(r"^.*?\.\d+\.", "", layer) for layer in layers}),
        "use_dora": any("magnitude" in parts for parts in layers.values()),
    }
