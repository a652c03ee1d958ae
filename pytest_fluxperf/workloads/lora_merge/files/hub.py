"""Finds a base on the disk, or fetches the part of it that a merge needs."""

import re
from pathlib import Path

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.lora_merge.files.json_files import read_settings
from pytest_fluxperf.workloads.lora_merge.request import INSTALL

PIPELINE_INDEX = "model_index.json"
CONFIG = "config.json"
TRANSFORMER = "transformer"

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_OTHER_WEIGHTS = ["*.bin", "*.bin.index*.json", "*.onnx*", "*.msgpack", "*.h5", "*.gguf", "*.pt", "*.ckpt"]


def locate(base: str, full_pipeline: bool) -> Path:
    """Return the base's folder. For a hub name, download the files that the merge needs first."""
    path = Path(base)
    if path.is_dir():
        return path
    if path.exists():
        raise FluxperfError(f"the base {base} is a file; name the folder of a diffusers pipeline or transformer")
    if not _HUB_NAME.fullmatch(base):
        raise FluxperfError(f"the base {base} does not exist; name a folder, or a hub model as owner/name")
    # Flux repositories also hold the transformer as one file of 24 GB, which must not be downloaded.
    folder = _fetch(base, [PIPELINE_INDEX, CONFIG])
    is_pipeline = (folder / PIPELINE_INDEX).exists()
    if not is_pipeline and (folder / CONFIG).exists():
        return _fetch(base, ["diffusion_pytorch_model*"])
    names = components_of(folder) if is_pipeline and full_pipeline else [TRANSFORMER]
    return _fetch(base, [f"{name}/*" for name in names])


def components_of(pipeline: Path) -> list[str]:
    """Return the names of a pipeline's components. One that it lacks is listed as `[null, null]`, and is left out."""
    index = read_settings(pipeline / PIPELINE_INDEX)
    names = [name for name, kind in index.items() if isinstance(kind, list) and len(kind) == 2 and all(kind)]
    # The names become folders to write and to replace.
    return [name for name in names if name.isidentifier() and not name.startswith("_")]


def _fetch(name: str, patterns: list[str]) -> Path:
    try:
        from huggingface_hub import snapshot_download
    except ImportError as error:
        raise FluxperfError(f"there is no folder {name}, and a hub name needs huggingface_hub; {INSTALL}") from error
    try:
        return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=_OTHER_WEIGHTS))
    except Exception as error:  # The hub's client also raises the errors of its HTTP library.
        raise FluxperfError(
            f"the base {name} is no folder here, and cannot be had from the hub; check the name, and for a gated "
            f"model accept its licence and set HF_TOKEN\n{str(error).strip()}"
        ) from error
