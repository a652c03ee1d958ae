"""An adapter's files, sorted by the component of the pipeline that each tensor is for."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.lora_merge.adapters.names import PEFT_PREFIX, component_of, is_bfl_name
from pytest_fluxperf.workloads.lora_merge.files.json_files import parse_settings, read_settings
from pytest_fluxperf.workloads.lora_merge.files.stored import StoredTensor, read_weights
from pytest_fluxperf.workloads.lora_merge.request import AdapterChoice

PEFT_CONFIG = "adapter_config.json"

_PEFT_STEM = "adapter_model"
_FILES = [f"{stem}.{end}" for stem in (_PEFT_STEM, "pytorch_lora_weights") for end in ("safetensors", "bin")]
_METADATA = "lora_adapter_metadata"


@dataclass(frozen=True)
class ComponentAdapter:
    """The tensors and settings that an adapter holds for one component, such as the transformer."""

    file: Path
    tensors: dict[str, StoredTensor]
    """The tensors, by their names without the component's prefix."""
    config: dict[str, Any]
    """The adapter's settings. They are empty for a file that was saved without any."""
    config_place: str
    """Where the settings are stored, for messages."""
    from_peft: bool
    """The settings come from PEFT's `adapter_config.json`."""
    alpha: float | None
    """The alpha that the user gave, for the layers that record none."""

    def refuse(self, tensors: Sequence[StoredTensor], fault: str, fix: str) -> FluxperfError:
        """Return the error to raise for these tensors."""
        return FluxperfError(f"{self.file}: {first_of(tensors)} {fault}; {fix}")


@dataclass(frozen=True)
class Adapter:
    choice: AdapterChoice
    file: Path
    parts: dict[str, ComponentAdapter]
    """The part for each component, by the component's name."""
    left_out: dict[str, list[StoredTensor]]
    """The tensors that are in no part, by the reason."""


def first_of(tensors: Sequence[StoredTensor]) -> str:
    """Name the first of the tensors, and count the rest."""
    return tensors[0].name + (f" (and {len(tensors) - 1} more)" if len(tensors) > 1 else "")


def skip_reason(pattern: str) -> str:
    return f"--skip '{pattern}' asks for that"


def read_adapter(choice: AdapterChoice, skip: Sequence[str]) -> Adapter:
    file = _weights_file(choice.path)
    tensors, metadata = read_weights(file)
    if not tensors:
        raise FluxperfError(f"{file} holds no tensors; save the adapter again")
    from_peft = _is_from_peft(file, list(tensors), choice.alpha)
    if from_peft:
        config, place = read_settings(file.with_name(PEFT_CONFIG)), str(file.with_name(PEFT_CONFIG))
        if not config.get("peft_type"):
            raise FluxperfError(f"{place} has no 'peft_type'; use the file that PEFT saved with the adapter")
    else:
        place = f"the {_METADATA} of {file}"
        config = parse_settings(metadata.get(_METADATA) or "{}", place)
    owned: dict[str, dict[str, StoredTensor]] = {}
    left_out: dict[str, list[StoredTensor]] = {}
    for name, tensor in tensors.items():
        owner, key = component_of(name)
        if reason := _why_left_out(name, skip):
            left_out.setdefault(reason, []).append(tensor)
        elif (earlier := owned.setdefault(owner, {}).setdefault(key, tensor)) is not tensor:
            raise FluxperfError(f"{file}: {name} and {earlier.name} are the same tensor; leave one out with --skip")
    if not owned:
        raise FluxperfError(f"every tensor of {file} is left out, since {next(iter(left_out))}; name another adapter")
    parts = {
        owner: ComponentAdapter(file, own, _config_of(owner, config), place, from_peft, choice.alpha)
        for owner, own in owned.items()
    }
    return Adapter(choice, file, parts, left_out)


def _is_from_peft(file: Path, names: Sequence[str], alpha: float | None) -> bool:
    """Return whether the adapter's settings are in PEFT's file beside it."""
    if file.stem != _PEFT_STEM and not any(name.startswith(PEFT_PREFIX) for name in names):
        return False
    if (source := file.with_name(PEFT_CONFIG)).exists():
        return True
    # fal's Kontext adapters have PEFT's prefix on BFL's names, and never come with settings.
    if alpha is not None or (file.stem != _PEFT_STEM and any(is_bfl_name(component_of(name)[1]) for name in names)):
        return False
    raise FluxperfError(
        f"there is no {source}, which holds the adapter's alpha; put it beside {file.name}, or give --alpha"
    )


def _why_left_out(name: str, skip: Sequence[str]) -> str | None:
    owner, key = component_of(name)
    for pattern in skip:
        if fnmatchcase(name, pattern) or fnmatchcase(owner, pattern):
            return skip_reason(pattern)
    if owner == "text_encoder" and key.startswith("text_projection."):
        return "Flux does not use CLIP's projection"
    return None


def _weights_file(path: Path) -> Path:
    if not path.exists():
        raise FluxperfError(f"the adapter {path} does not exist; name a PEFT folder or a LoRA file")
    if not path.is_dir():
        return _weights_file(path.parent) if path.name == PEFT_CONFIG else path
    if usual := next((path / name for name in _FILES if (path / name).exists()), None):
        return usual
    files = sorted(path.glob("*.safetensors"))
    if len(files) == 1:
        return files[0]
    below = sorted({found.parent for name in _FILES for found in path.glob(f"*/{name}")})
    if choices := files or below:
        raise FluxperfError(f"{path} is not one adapter; name one of {', '.join(map(str, choices))}")
    raise FluxperfError(f"{path} holds neither {_FILES[0]} nor {_FILES[2]}; name the folder that training saved")


def _config_of(component: str, config: dict[str, Any]) -> dict[str, Any]:
    """Return one component's settings. A pipeline saves all in one mapping, with the component's name as a prefix."""
    owners = {name: component_of(name) for name in config}
    return {key: config[name] for name, (owner, key) in owners.items() if owner == component}
