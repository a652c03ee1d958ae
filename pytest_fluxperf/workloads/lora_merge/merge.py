"""One merge, from request to output folder."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.wording import size
from pytest_fluxperf.workloads import torch_device
from pytest_fluxperf.workloads.lora_merge.adapter import ComponentAdapter, read_adapter
from pytest_fluxperf.workloads.lora_merge.base import Base, Component, read_base
from pytest_fluxperf.workloads.lora_merge.hub import PIPELINE_INDEX, locate
from pytest_fluxperf.workloads.lora_merge.json_files import write_settings
from pytest_fluxperf.workloads.lora_merge.lora_config import why_not_streamed
from pytest_fluxperf.workloads.lora_merge.matching import MatchedAdapter, match_lora
from pytest_fluxperf.workloads.lora_merge.other_files import copy_other_files, info_of
from pytest_fluxperf.workloads.lora_merge.output import INFO, drafting, refuse_occupied, refuse_overlap
from pytest_fluxperf.workloads.lora_merge.request import Request
from pytest_fluxperf.workloads.lora_merge.rounding import Rounding, overall, rounding_warning
from pytest_fluxperf.workloads.lora_merge.shards import Shard, index_of, lay_out
from pytest_fluxperf.workloads.lora_merge.streaming import Transfer
from pytest_fluxperf.workloads.lora_merge.through_peft import merge_through_peft
from pytest_fluxperf.workloads.lora_merge.writing import write_shards

Warn = Callable[[str], None]


@dataclass(frozen=True)
class Merged:
    adapter_tensors: int
    changed_tensors: int
    written_bytes: int


def merge(request: Request, warn: Warn) -> Merged:
    try:
        return _merge(request, warn)
    except OSError as error:
        raise FluxperfError(
            f"cannot read {error.filename}: {error.strerror}; check the path and its permissions"
        ) from error


def _merge(request: Request, warn: Warn) -> Merged:
    device, adapters = open_device(request.device), read_adapter(request.adapter)
    adapter_file = next(iter(adapters.values())).file
    # Check the output before any download, and again once the places of the base's files are known.
    refuse_overlap(request.output, [Path(request.base)], adapter_file)
    refuse_occupied(request.output, request.overwrite)
    base = read_base(locate(request.base, request.full_pipeline), request.full_pipeline)
    refuse_overlap(request.output, base.places, adapter_file)
    matches = {name: _match(name, adapter, base, request, warn) for name, adapter in adapters.items()}
    layouts = {name: _lay_out(part, matches.get(name), request, warn) for name, part in base.components.items()}
    merged = Merged(
        adapter_tensors=sum(len(adapter.tensors) for adapter in adapters.values()),
        changed_tensors=sum(len(matched.updates) for matched in matches.values()),
        written_bytes=sum(shard.nbytes for shards in layouts.values() for shard in shards),
    )
    with drafting(request.output, request.overwrite) as draft:
        roundings = _write(base, layouts, draft, request, device)
        warning = rounding_warning(roundings, request.dtype)
        facts = {
            "Adapter tensors": merged.adapter_tensors,
            "Changed tensors": merged.changed_tensors,
            "Rounding error": f"{overall(roundings).lost:.1%} of the update",
            **({"Warning": warning} if warning else {}),
        }
        info = info_of(request, {name: matched.config for name, matched in matches.items()}, facts)
        (draft / INFO).write_text(info, encoding="utf-8", errors="surrogateescape")
    if warning:
        warn(warning)
    return merged


def open_device(name: str) -> torch.device:
    try:
        if (kind := name.partition(":")[0]) in ("npu", "cuda"):
            torch_device.require(kind)
        device = torch.device(name)
        torch.ones(1, device=device).cpu()
    except (AssertionError, ImportError, RuntimeError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise FluxperfError(f"cannot use the device '{name}' ({reason}); use --device cpu, cuda:N or npu:N") from error
    return device


def _match(name: str, adapter: ComponentAdapter, base: Base, request: Request, warn: Warn) -> MatchedAdapter:
    if name not in base.components:
        fix = "use a base that has one" if request.full_pipeline else "add --save_full_pipeline"
        raise adapter.refuse(list(adapter.tensors.values()), f"is for {name}, which the output would not hold", fix)
    component = base.components[name]
    if reason := why_not_streamed(adapter.config):
        needed = size(sum(4 * tensor.height * tensor.width for tensor in component.tensors.values()))
        warn(f"the adapter's {reason}, so it is merged through PEFT, with the whole model in memory ({needed})")
        return merge_through_peft(adapter, component)
    return match_lora(adapter, component, warn)


def _lay_out(component: Component, matched: MatchedAdapter | None, request: Request, warn: Warn) -> list[Shard]:
    dtype, updates = getattr(torch, request.dtype), matched.updates if matched else {}
    transfers = [Transfer.of(tensor, updates.get(name, ()), dtype) for name, tensor in component.tensors.items()]
    shards = lay_out(transfers, component.stem, request.shard_bytes) if transfers else []
    if (largest := max(shards, key=lambda shard: shard.nbytes, default=None)) and largest.nbytes > request.shard_bytes:
        name = largest.places[0][0].tensor.name
        warn(f"a tensor cannot be split, so the shard of {name} is over --max_shard_size: {size(largest.nbytes)}")
    return shards


def _write(
    base: Base, layouts: Mapping[str, list[Shard]], draft: Path, request: Request, device: torch.device
) -> list[Rounding]:
    folders = {name: draft / name if request.full_pipeline else draft for name in base.components}
    for folder in folders.values():
        folder.mkdir(exist_ok=True)
    roundings = write_shards({folders[name] / s.name: s for name, shards in layouts.items() for s in shards}, device)
    for name, component in base.components.items():
        if len(layouts[name]) > 1:
            write_settings(folders[name] / f"{component.stem}.safetensors.index.json", index_of(layouts[name]))
        copy_other_files(component, folders[name], request.dtype)
    if request.full_pipeline:
        shutil.copyfile(base.folder / PIPELINE_INDEX, draft / PIPELINE_INDEX)
    return roundings
