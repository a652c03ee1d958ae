"""Turns every tensor of an adapter into an update of the base, or refuses it, from names and shapes alone."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import permutations

from pytest_fluxperf.workloads.lora_merge.adapters.adapter import ComponentAdapter
from pytest_fluxperf.workloads.lora_merge.adapters.control import INPUT_WEIGHT
from pytest_fluxperf.workloads.lora_merge.adapters.lora_config import LoraSettings, lora_settings
from pytest_fluxperf.workloads.lora_merge.adapters.names import is_bfl_name, layer_and_role
from pytest_fluxperf.workloads.lora_merge.adapters.places import Place, Places
from pytest_fluxperf.workloads.lora_merge.adapters.updates import ColumnLengths, LowRank, Replacement, Shift, Update
from pytest_fluxperf.workloads.lora_merge.files.base import Component
from pytest_fluxperf.workloads.lora_merge.files.stored import StoredTensor

WRONG_BASE = "use the base that the adapter was trained on"

_LOW_RANK_ROLES = {"down", "up", "up_bias", "magnitude", "alpha"}
# With `bias="all"`, PEFT saves the bias of a fully trained module twice more, and uses neither copy.
_UNUSED_COPY = re.compile(r"\.(?:original_module|modules_to_save(?:\.default)?)(?P<rest>(?:\.\w+)*\.bias)$")
_LYCORIS = re.compile(r"\.(?:lokr_|hada_|oft_)")
# T5's files may hold its embedding under both names, and transformers may load either.
_T5_EMBEDDING = ("shared.weight", "encoder.embed_tokens.weight")


@dataclass(frozen=True)
class MatchedAdapter:
    """An adapter's changes to one component of the base."""

    updates: dict[str, list[Update]]
    """The updates for each tensor of the base that changes, in the order in which they apply."""
    config: dict[str, object]
    """The adapter's saved settings or, if it has none, the settings that its tensors imply."""
    lacks_alpha: bool = False
    """Some layer records no alpha, so it gets that of --alpha, or else its rank."""


@dataclass(frozen=True)
class Layer:
    """One layer of an adapter."""

    adapter: ComponentAdapter
    name: str
    places: list[Place]
    tensors: dict[str, StoredTensor]
    """Its tensors, by their roles."""

    @property
    def height(self) -> int:
        return sum(place.weight.height for place in self.places)

    @property
    def alpha(self) -> float:
        """Return the layer's own alpha, or else the one that the user gave, or else the rank."""
        if "alpha" in self.tensors:
            return float(self.tensors["alpha"].whole().float().mean())
        return self.adapter.alpha or self.tensors["down"].height

    def refuse(self, fault: str, fix: str = "save the adapter again") -> Exception:
        return self.adapter.refuse([next(iter(self.tensors.values()))], fault, fix)

    def expect_shape(self, role: str, shape: tuple[int, ...], because: str) -> None:
        if (tensor := self.tensors[role]).shape != shape:
            fault = f"has the shape {list(tensor.shape)}, but {because} {list(shape)}"
            raise self.adapter.refuse([tensor], fault, WRONG_BASE)

    def biases(self, role: str, fix: str) -> list[StoredTensor]:
        biases = [place.bias for place in self.places if place.bias]
        if len(biases) != len(self.places):
            raise self.adapter.refuse([self.tensors[role]], "is for a layer without a bias", fix)
        return biases


def match_lora(adapter: ComponentAdapter, component: Component, warn: Callable[[str], None]) -> MatchedAdapter:
    layers = layers_of(adapter, component)
    if not adapter.config and all(layer.tensors.keys() <= {"weight", "bias"} for layer in layers):
        raise adapter.refuse(
            list(adapter.tensors.values()), "is a model's weight, not an adapter's", "name the adapter"
        )
    settings = lora_settings(adapter.config, adapter.config_place) if adapter.config else None
    updates: dict[str, list[Update]] = defaultdict(list)
    for layer in layers:
        for name, update in _whole_tensor_updates(layer):
            updates[name].append(update)
    low_rank = [layer for layer in layers if layer.tensors.keys() & _LOW_RANK_ROLES]
    for layer in low_rank:
        _add_low_rank(layer, settings, updates, warn)
    for name, other_name in permutations(_T5_EMBEDDING):
        if name in updates and other_name in component.tensors:
            updates.setdefault(other_name, updates[name])
    if settings and not any(is_bfl_name(layer.name) for layer in layers):
        _warn_of_missing_layers(adapter, component, settings, set(updates), warn)
    lacks_alpha = not settings and not all("alpha" in layer.tensors for layer in low_rank)
    return MatchedAdapter(dict(updates), adapter.config or _implied_config(low_rank), lacks_alpha)


def layers_of(adapter: ComponentAdapter, component: Component) -> list[Layer]:
    """Group the tensors by layer. Each must have a place in the base, and no other tensor may have the same one."""
    places, layers, unmatched = Places(component), dict[str, Layer](), []
    taken: dict[tuple[str, str], StoredTensor] = {}
    for key, tensor in adapter.tensors.items():
        if _UNUSED_COPY.search(key) and _UNUSED_COPY.sub(r"\g<rest>", key) in adapter.tensors:
            continue
        name, role = layer_and_role(key) or ("", "")
        if not (found := places.of(name)):
            unmatched.append(tensor)
            continue
        layers.setdefault(name, Layer(adapter, name, found, {})).tensors[role] = tensor
        for place in found:
            if (earlier := taken.setdefault((place.weight.name, role), tensor)) is not tensor:
                fix = "the file holds two adapters, so leave one out with --skip and a pattern for its names"
                raise adapter.refuse([tensor], f"has the same place as {earlier.name}", fix)
    if unmatched:
        raise unmatched_error(adapter, unmatched, component)
    return list(layers.values())


def unmatched_error(adapter: ComponentAdapter, unmatched: list[StoredTensor], component: Component) -> Exception:
    if not adapter.config and (lycoris := [tensor for tensor in unmatched if _LYCORIS.search(tensor.name)]):
        return adapter.refuse(lycoris, "belongs to LoKr, LoHa or OFT", "those are merged only from a PEFT folder")
    fix = f"{WRONG_BASE}, or leave such tensors out with --skip and a pattern for their names"
    return adapter.refuse(unmatched, f"matches no layer of {component.folder}", fix)


def _whole_tensor_updates(layer: Layer) -> Iterator[tuple[str, Update]]:
    """Yield the updates for weights and biases that were trained in full, or saved as a difference."""
    for role in (role for role in ("weight", "bias", "weight_change", "bias_change") if role in layer.tensors):
        targets = layer.biases(role, WRONG_BASE) if "bias" in role else [place.weight for place in layer.places]
        shape = (layer.height, *targets[0].shape[1:]) if targets[0].shape else ()
        layer.expect_shape(role, shape, f"{_names(targets)} of the base has")
        for target, place in zip(targets, layer.places, strict=True):
            values = layer.tensors[role].select(place.rows)
            yield target.name, Shift(values, 1.0) if role.endswith("_change") else Replacement(values)


def _add_low_rank(
    layer: Layer, settings: LoraSettings | None, updates: dict[str, list[Update]], warn: Callable[[str], None]
) -> None:
    tensors, weights = layer.tensors, [place.weight for place in layer.places]
    _check_matrices(layer)
    down, magnitude = tensors["down"], tensors.get("magnitude")
    height, width, rank = layer.height, weights[0].width, down.height
    shapes = {"down": (rank, width), "up": (height, rank), "up_bias": (height,), "magnitude": (height,)}
    if magnitude and magnitude.shape in ((height, 1), (1, width)):
        shapes["magnitude"] = magnitude.shape
    # The noise comes first in every Flux model's input, so an adapter for plain Flux also fits Fill and Control.
    if weights[0].name == INPUT_WEIGHT and down.width < width and not magnitude:
        warn(f"{down.file}: {down.name} was trained on {down.width} input channels, and changes the first of {width}")
        shapes["down"], down = down.shape, down.widened(width)
    for role in (role for role in shapes if role in tensors):
        layer.expect_shape(role, shapes[role], f"{_names(weights)} of the base calls for")
    if settings:
        _check_against(settings, layer, rank)
    scale = settings.scale_of(layer.name) if settings else layer.alpha / rank
    by_row = magnitude if magnitude and magnitude.height == height else None
    for place in layer.places:
        up = tensors["up"].select(place.rows)
        updates[place.weight.name].append(LowRank(down, up, scale, by_row.select(place.rows) if by_row else None))
    if magnitude and not by_row:
        lengths = ColumnLengths(magnitude, [(weight, tuple(updates[weight.name])) for weight in weights])
        for weight in weights:
            updates[weight.name].append(lengths)
    if "up_bias" in tensors:
        for bias, place in zip(layer.biases("up_bias", "train without 'lora_bias'"), layer.places, strict=True):
            updates[bias.name].append(Shift(tensors["up_bias"].select(place.rows), scale))


def _check_matrices(layer: Layer) -> None:
    if len(layer.places[0].weight.shape) != 2:
        raise layer.refuse("is for a layer that is not linear", WRONG_BASE)
    for role, name in {"down": "lora_A (or lora_down)", "up": "lora_B (or lora_up)"}.items():
        if (matrix := layer.tensors.get(role)) is None:
            raise layer.refuse(f"lacks its {name}")
        if 0 in matrix.shape or len(matrix.shape) != 2:
            fix = "gather the weights of a ZeRO-3 or FSDP run before saving them"
            raise layer.adapter.refuse([matrix], f"has the shape {list(matrix.shape)}, which is no matrix", fix)


def _check_against(settings: LoraSettings, layer: Layer, rank: int) -> None:
    place, fix = layer.adapter.config_place, "use the settings that were saved with these weights"
    if rank != settings.rank_of(layer.name):
        raise layer.refuse(f"has rank {rank}, but {place} says {settings.rank_of(layer.name)}", fix)
    if settings.use_dora != ("magnitude" in layer.tensors):
        has, says = ("no", "sets") if settings.use_dora else ("a", "does not set")
        raise layer.refuse(f"has {has} lora_magnitude_vector, but {place} {says} 'use_dora'", fix)
    if "alpha" in layer.tensors and not math.isclose(layer.alpha / rank, settings.scale_of(layer.name), rel_tol=1e-6):
        raise layer.refuse(f"has an alpha of its own that differs from that of {place}", "remove one of the two")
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


def _names(tensors: list[StoredTensor]) -> str:
    return " with ".join(tensor.name for tensor in tensors)


def _implied_config(layers: list[Layer]) -> dict[str, object]:
    targets = {place.weight.name.removesuffix(".weight") for layer in layers for place in layer.places}
    return {
        "r": sorted({layer.tensors["down"].height for layer in layers}),
        "lora_alpha": sorted({layer.alpha for layer in layers}),
        "target_modules": sorted({re.sub(r"^.*?\.\d+\.", "", target) for target in targets}),
        "use_dora": any("magnitude" in layer.tensors for layer in layers),
    }
