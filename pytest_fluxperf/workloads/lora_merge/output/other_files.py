"""The files beside the weights: the base's settings and tokenizers, and the record of the merge."""

import os
import re
from collections.abc import Mapping, Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from pytest_fluxperf.workloads.lora_merge.adapters.adapter import Adapter, first_of
from pytest_fluxperf.workloads.lora_merge.files.base import Component
from pytest_fluxperf.workloads.lora_merge.files.hub import CONFIG, TRANSFORMER
from pytest_fluxperf.workloads.lora_merge.files.json_files import read_bytes, write_settings
from pytest_fluxperf.workloads.lora_merge.request import Request

_WEIGHTS = re.compile(r"\.(?:safetensors|bin|pt|pth|ckpt|onnx|onnx_data|msgpack|h5|gguf)(?:\.index\..*json)?$")
_LABELS = {"r": "Rank", "lora_alpha": "Alpha", "lora_dropout": "Dropout", "target_modules": "Target modules"}
_OPTIONAL_LABELS = {
    "peft_type": "Method",
    "use_rslora": "rsLoRA",
    "use_dora": "DoRA",
    "rank_pattern": "Rank pattern",
    "alpha_pattern": "Alpha pattern",
    "modules_to_save": "Modules to save",
}
# LoHa and LoKr use these names for the same settings.
_ALIASES = {"lora_alpha": "alpha", "lora_dropout": "module_dropout"}


def copy_other_files(component: Component, folder: Path, dtype: str) -> None:
    """Copy all of a component but its weights. Of the transformer, only the settings are copied."""
    if component.name != TRANSFORMER:
        for path in component.folder.rglob("*"):
            relative = path.relative_to(component.folder)
            hidden = any(part.startswith(".") for part in relative.parts)
            if not path.is_dir() and not hidden and not (component.tensors and _WEIGHTS.search(path.name)):
                (folder / relative).parent.mkdir(parents=True, exist_ok=True)
                (folder / relative).write_bytes(read_bytes(path))
    if component.tensors:
        config = component.settings()
        # transformers loads a model in the type that its settings name.
        write_settings(folder / CONFIG, config | {key: dtype for key in ("dtype", "torch_dtype") if key in config})


def info_of(
    request: Request, adapters: Sequence[tuple[Adapter, Mapping[str, Mapping[str, Any]]]], facts: Mapping[str, object]
) -> str:
    """Return the text of merge_info.txt. Each adapter comes with its settings for each component."""
    lines: dict[str, object] = {
        "Base model": os.path.abspath(request.base) if os.path.exists(request.base) else request.base,
        # `_adapter_lines` gives this line too. It is here so that it comes second in the file.
        "LoRA adapter": os.path.abspath(adapters[0][0].choice.path),
        "Output": os.path.abspath(request.output),
        "Data type": request.dtype,
        "Saved": "full pipeline" if request.full_pipeline else "transformer",
    }
    for number, (adapter, configs) in enumerate(adapters, 1):
        lines |= _adapter_lines(adapter, configs, f" {number}" if number > 1 else "")
    lines |= {**facts, "Merged by": f"fluxperf {_own_version()}", "Format version": 1}
    return "".join(f"{label}: {_text(value)}\n" for label, value in lines.items())


def _adapter_lines(adapter: Adapter, configs: Mapping[str, Mapping[str, Any]], number: str) -> dict[str, object]:
    lines: dict[str, object] = {f"LoRA adapter{number}": os.path.abspath(adapter.choice.path)}
    for component, config in configs.items():
        suffix = number if component == TRANSFORMER else f"{number} ({component})"
        lines |= {label + suffix: config.get(key, config.get(_ALIASES.get(key, key))) for key, label in _LABELS.items()}
        lines |= {label + suffix: config[key] for key, label in _OPTIONAL_LABELS.items() if config.get(key)}
    lines[f"Strength{number}"] = f"{adapter.choice.strength:.10g}"
    if adapter.left_out:
        lines[f"Left out{number}"] = [first_of(tensors) for tensors in adapter.left_out.values()]
    return lines


def _own_version() -> str:
    try:
        return version("pytest-fluxperf")
    except PackageNotFoundError:
        # A case's own `python` can import fluxperf without having it installed.
        return "(version not recorded)"


def _text(value: object) -> str:
    match value:
        case None:
            return "not recorded"
        case bool():
            return "yes" if value else "no"
        case list():
            return ", ".join(map(_text, sorted(value)))
        case dict():
            return ", ".join(f"{key}={_text(item)}" for key, item in value.items())
    return str(value)
