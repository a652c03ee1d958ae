"""The base model's files."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.lora_merge.files.hub import CONFIG, PIPELINE_INDEX, TRANSFORMER, components_of
from pytest_fluxperf.workloads.lora_merge.files.json_files import read_settings
from pytest_fluxperf.workloads.lora_merge.files.stored import StoredTensor, read_weights

DIFFUSERS_STEM = "diffusion_pytorch_model"
_FLUX = "FluxTransformer2DModel"
_WEIGHTLESS = re.compile("tokenizer|scheduler|feature_extractor|processor")
_WEIGHTS = re.compile(
    rf"(?P<stem>{DIFFUSERS_STEM}|model|pytorch_model)(?:\.(?P<variant>\w+))?"
    r"\.(?P<format>safetensors|bin)(?P<index>\.index(?:\.(?P<index_variant>\w+))?\.json)?"
)


@dataclass(frozen=True)
class Component:
    name: str
    folder: Path
    stem: str
    """The start of its weight files' names. It is empty for a component without weights, such as a tokenizer."""
    tensors: dict[str, StoredTensor]
    new_settings: dict[str, Any] = field(default_factory=dict)
    """The settings that an adapter changes."""

    def settings(self) -> dict[str, Any]:
        return read_settings(self.folder / CONFIG) | self.new_settings


@dataclass(frozen=True)
class Base:
    folder: Path
    components: dict[str, Component]
    """The components that the merge writes."""

    @property
    def paths(self) -> list[Path]:
        """Return every folder and file of weights. Each is listed, because any of them may be a link."""
        components = self.components.values()
        files = {tensor.file for component in components for tensor in component.tensors.values()}
        # A transformer's folder may be inside a pipeline. The pipeline's other models then belong to the base too.
        above = self.folder.absolute().parent
        names = components_of(above) if (above / PIPELINE_INDEX).exists() else []
        beside = [above / name for name in names if self.folder.absolute().name in names]
        return [self.folder, *(component.folder for component in components), *sorted(files), *beside]


def transformer_folder(folder: Path) -> Path:
    # A download of the transformer alone keeps its subfolder, and has no index.
    nested = (folder / PIPELINE_INDEX).exists() or ((folder / TRANSFORMER).is_dir() and not (folder / CONFIG).exists())
    return folder / TRANSFORMER if nested else folder


def read_base(folder: Path, full_pipeline: bool) -> Base:
    transformer = transformer_folder(folder)
    if not (transformer / CONFIG).exists():
        raise FluxperfError(
            f"there is no {transformer / CONFIG}; name a Flux pipeline or transformer in diffusers' layout"
        )
    if (kind := read_settings(transformer / CONFIG).get("_class_name")) != _FLUX:
        raise FluxperfError(
            f"{transformer / CONFIG} describes {kind or 'no diffusers model'}; name a base with a {_FLUX}"
        )
    if full_pipeline and not (folder / PIPELINE_INDEX).exists():
        raise FluxperfError(
            f"the base {folder} is a transformer alone; name its pipeline, or leave out --save_full_pipeline"
        )
    others = [name for name in components_of(folder) if name != TRANSFORMER] if full_pipeline else []
    folders = {TRANSFORMER: transformer, **{name: folder / name for name in others}}
    return Base(folder, {name: _component(name, path) for name, path in folders.items()})


def _component(name: str, folder: Path) -> Component:
    if not folder.is_dir():
        raise FluxperfError(f"there is no folder {folder}, which {PIPELINE_INDEX} lists; copy or download it again")
    found = [match for path in sorted(folder.iterdir()) if (match := _WEIGHTS.fullmatch(path.name))]
    if not found and _WEIGHTLESS.search(name):
        return Component(name, folder, "", {})
    if not found:
        raise FluxperfError(f"{folder} holds no weights, or shards without their index; copy or download it again")
    if read_settings(folder / CONFIG).get("quantization_config"):
        raise FluxperfError(f"{folder} is quantized; merge into the original weights, and quantize the result")
    chosen = _choose(found, folder)
    path = folder / chosen[0]
    tensors = _sharded(path) if chosen["index"] else read_weights(path)[0]
    return Component(name, folder, chosen["stem"].removeprefix("pytorch_"), tensors)


def _choose(found: list[re.Match[str]], folder: Path) -> re.Match[str]:
    """Choose the weights file as `from_pretrained` does. A variant, such as fp16, is used if there is no other."""
    variants = {match: match["variant"] or match["index_variant"] for match in found}
    if all(variants.values()) and len(set(variants.values())) > 1:
        names = " and ".join(sorted(set(variants.values())))
        raise FluxperfError(f"{folder} holds only the variants {names}; move all but one of them away")
    # Where a folder holds both, diffusers loads the shards, and transformers loads the single file.
    ignored = {match: bool(match["index"]) != (match["stem"] == DIFFUSERS_STEM) for match in found}
    return min(found, key=lambda match: (bool(variants[match]), match["format"] == "bin", ignored[match]))


def _sharded(index: Path) -> dict[str, StoredTensor]:
    file_of = read_settings(index).get("weight_map")
    if not (file_of and isinstance(file_of, dict) and all(isinstance(name, str) for name in file_of.values())):
        raise FluxperfError(f"{index} has no 'weight_map' of tensors to files; copy or download it again")
    files = [index.parent / name for name in sorted(set(file_of.values()))]
    tensors = {name: tensor for file in files for name, tensor in read_weights(file)[0].items()}
    if lacking := next((name for name in file_of if name not in tensors), None):
        raise FluxperfError(f"{index.parent / file_of[lacking]} lacks {lacking}, which its index lists; copy it again")
    return tensors
