"""An adapter's files, as PEFT or diffusers saves them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.lora_merge.hub import TRANSFORMER
from pytest_fluxperf.workloads.lora_merge.json_files import parse_settings, read_settings
from pytest_fluxperf.workloads.lora_merge.stored import StoredTensor, read_weights

PEFT_CONFIG = "adapter_config.json"
PEFT_PREFIX = "base_model.model."

_PEFT_STEM = "adapter_model"
_FILES = [f"{stem}.{end}" for stem in (_PEFT_STEM, "pytorch_lora_weights") for end in ("safetensors", "bin")]
_METADATA = "lora_adapter_metadata"
_OWNER = re.compile(r"(?:(transformer|text_encoder(?:_\d)?)\.)?(.*)", re.DOTALL)
# torch.compile, activation checkpointing and FSDP add these words to the names of tensors.
_WRAPPERS = re.compile(r"(?<![^.])(?:_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.")


@dataclass(frozen=True)
class ComponentAdapter:
    """The tensors and settings that an adapter holds for one component, such as the transformer."""

    file: Path
    tensors: dict[str, StoredTensor]
    """The tensors, by their names within the component."""
    config: dict[str, Any]
    """The adapter's settings. They are empty for a diffusers file that was saved without any."""
    config_place: str
    from_peft: bool

    def refuse(self, tensors: Sequence[StoredTensor], fault: str, fix: str) -> FluxperfError:
        more = f" (and {len(tensors) - 1} more)" if len(tensors) > 1 else ""
        return FluxperfError(f"{self.file}: {tensors[0].name}{more} {fault}; {fix}")


def read_adapter(path: Path) -> dict[str, ComponentAdapter]:
    """Read an adapter's files, and return its contents by the name of the component."""
    file = _weights_file(path)
    tensors, metadata = read_weights(file)
    if not tensors:
        raise FluxperfError(f"{file} holds no tensors; save the adapter again")
    from_peft = file.stem == _PEFT_STEM or any(name.startswith(PEFT_PREFIX) for name in tensors)
    if from_peft:
        source = file.with_name(PEFT_CONFIG)
        if not source.exists():
            raise FluxperfError(f"there is no {source}, which holds the adapter's alpha; put it beside {file.name}")
        config, place = read_settings(source), str(source)
        if not config.get("peft_type"):
            raise FluxperfError(f"{source} has no 'peft_type'; use the file that PEFT saved with the adapter")
    else:
        place = f"the {_METADATA} of {file}"
        config = parse_settings(metadata.get(_METADATA) or "{}", place)
    owned: dict[str, dict[str, StoredTensor]] = {}
    for name, tensor in tensors.items():
        owner, key = _owner_of(_WRAPPERS.sub("", name).removeprefix(PEFT_PREFIX))
        if (earlier := owned.setdefault(owner, {}).setdefault(key, tensor)) is not tensor:
            raise FluxperfError(f"{file}: {name} and {earlier.name} are the same tensor; save the adapter again")
    return {
        owner: ComponentAdapter(file, own, _config_of(owner, config), place, from_peft) for owner, own in owned.items()
    }


def _weights_file(path: Path) -> Path:
    if not path.exists():
        raise FluxperfError(f"the adapter {path} does not exist; name a PEFT folder or a diffusers LoRA file")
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


def _owner_of(name: str) -> tuple[str, str]:
    match = _OWNER.fullmatch(name)
    assert match
    return match[1] or TRANSFORMER, match[2]


def _config_of(component: str, config: dict[str, Any]) -> dict[str, Any]:
    """Return one component's settings. A pipeline saves all in one mapping, with the component's name as a prefix."""
    owners = {name: _owner_of(name) for name in config}
    return {key: config[name] for name, (owner, key) in owners.items() if owner == component}
