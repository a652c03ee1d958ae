"""One merge, from request to output folder."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.wording import size
from pytest_fluxperf.workloads import torch_device
from pytest_fluxperf.workloads.lora_merge.adapters.adapter import (
    Adapter,
    ComponentAdapter,
    first_of,
    read_adapter,
    skip_reason,
)
from pytest_fluxperf.workloads.lora_merge.adapters.control import widened_for, write_pipeline_index
from pytest_fluxperf.workloads.lora_merge.adapters.lora_config import why_not_streamed
from pytest_fluxperf.workloads.lora_merge.adapters.matching import MatchedAdapter, match_lora
from pytest_fluxperf.workloads.lora_merge.adapters.through_peft import merge_through_peft
from pytest_fluxperf.workloads.lora_merge.adapters.updates import Update, combined
from pytest_fluxperf.workloads.lora_merge.files.base import Base, Component, read_base
from pytest_fluxperf.workloads.lora_merge.files.hub import TRANSFORMER, locate
from pytest_fluxperf.workloads.lora_merge.files.json_files import write_settings
from pytest_fluxperf.workloads.lora_merge.output.folder import INFO, drafting, refuse_occupied, refuse_overlap
from pytest_fluxperf.workloads.lora_merge.output.other_files import copy_other_files, info_of
from pytest_fluxperf.workloads.lora_merge.output.rounding import Rounding, overall, rounding_warning
from pytest_fluxperf.workloads.lora_merge.output.shards import Shard, index_of, lay_out
from pytest_fluxperf.workloads.lora_merge.output.streaming import Transfer
from pytest_fluxperf.workloads.lora_merge.output.writing import write_shards
from pytest_fluxperf.workloads.lora_merge.request import Request

Warn = Callable[[str], None]


@dataclass(frozen=True)
class Merged:
    adapter_tensors: int
    changed_tensors: int
    written_bytes: int


def merge(request: Request, warn: Warn) -> Merged:
    """Merge the adapters into the base and write the output. After an error, the output is as it was."""
    try:
        return _merge(request, warn)
    except OSError as error:
        raise FluxperfError(
            f"cannot read {error.filename}: {error.strerror}; check the path and its permissions"
        ) from error


def _merge(request: Request, warn: Warn) -> Merged:
    device = open_device(request.device)
    adapters = [read_adapter(choice, request.skip_patterns) for choice in request.adapters]
    # Check the output before any download, and again once the paths of the base's files are known.
    for adapter in adapters:
        refuse_overlap(request.output, [Path(request.base)], adapter.file)
    refuse_occupied(request.output, request.overwrite)
    base = read_base(locate(request.base, request.full_pipeline), request.full_pipeline)
    refuse_overlap(request.output, base.paths, adapters[0].file)
    base = widened_for(adapters, base, warn)
    _warn_of_what_is_left_out(adapters, request, warn)
    matches = [(adapter, _match_parts(adapter, base, request, warn)) for adapter in adapters]
    updates = {
        name: combined([(adapter.choice.strength, own[name].updates) for adapter, own in matches if name in own])
        for name in base.components
    }
    layouts = {name: _lay_out(part, updates[name], request, warn) for name, part in base.components.items()}
    merged = Merged(
        adapter_tensors=sum(len(part.tensors) for adapter in adapters for part in adapter.parts.values()),
        changed_tensors=sum(map(len, updates.values())),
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
        configs = [(adapter, {name: matched.config for name, matched in own.items()}) for adapter, own in matches]
        (draft / INFO).write_text(info_of(request, configs, facts), encoding="utf-8", errors="surrogateescape")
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


def _warn_of_what_is_left_out(adapters: Sequence[Adapter], request: Request, warn: Warn) -> None:
    for adapter in adapters:
        for reason, tensors in adapter.left_out.items():
            warn(f"{adapter.file}: {first_of(tensors)} is left out, since {reason}")
    for pattern in request.skip_patterns:
        if not any(skip_reason(pattern) in adapter.left_out for adapter in adapters):
            warn(f"--skip '{pattern}' leaves nothing out; name a component, or tensors as the file names them")


def _match_parts(adapter: Adapter, base: Base, request: Request, warn: Warn) -> dict[str, MatchedAdapter]:
    # The transformer comes first, since its errors tell best that an adapter is for another model.
    names = sorted(adapter.parts, key=lambda name: name != TRANSFORMER)
    matches = {name: _match(name, adapter.parts[name], base, request, warn) for name in names}
    lacks_alpha = any(matched.lacks_alpha for matched in matches.values())
    if lacks_alpha and adapter.choice.alpha is None:
        warn(
            f"{adapter.file} does not record its alpha, so alpha is taken to equal the rank, as diffusers takes it; "
            "if it was trained with another, give --alpha"
        )
    if not lacks_alpha and adapter.choice.alpha is not None:
        raise FluxperfError(
            f"{adapter.file} has an alpha for every layer, so --alpha {adapter.choice.alpha:g} would not be used; "
            "give 'none' for it, and use --strength to scale the adapter"
        )
    return matches


def _match(name: str, adapter: ComponentAdapter, base: Base, request: Request, warn: Warn) -> MatchedAdapter:
    if name not in base.components:
        fix = "use a base that has one" if request.full_pipeline else "add --save_full_pipeline"
        fix += f", or leave that part out with --skip {name}"
        raise adapter.refuse(list(adapter.tensors.values()), f"is for {name}, which the output would not hold", fix)
    component = base.components[name]
    if reason := why_not_streamed(adapter.config):
        needed = size(sum(4 * tensor.height * tensor.width for tensor in component.tensors.values()))
        warn(f"the adapter's {reason}, so it is merged through PEFT, with the whole model in memory ({needed})")
        return merge_through_peft(adapter, component)
    return match_lora(adapter, component, warn)


def _lay_out(
    component: Component, updates: Mapping[str, Sequence[Update]], request: Request, warn: Warn
) -> list[Shard]:
    dtype = getattr(torch, request.dtype)
    transfers = [Transfer.of(tensor, updates.get(name, ()), dtype) for name, tensor in component.tensors.items()]
    shards = lay_out(transfers, component.stem, request.shard_bytes) if transfers else []
    if (largest := max(shards, key=lambda shard: shard.nbytes, default=None)) and largest.nbytes > request.shard_bytes:
        name = largest.contents[0][0].tensor.name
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
        write_pipeline_index(base, draft)
    return roundings
