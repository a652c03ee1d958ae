"""Merges the kinds of adapter that do not stream. The whole transformer is in memory, in fp32."""

from importlib.util import find_spec
from typing import Any

import torch

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.lora_merge.adapters.adapter import ComponentAdapter
from pytest_fluxperf.workloads.lora_merge.adapters.matching import WRONG_BASE, MatchedAdapter, unmatched_error
from pytest_fluxperf.workloads.lora_merge.adapters.names import PEFT_PREFIX
from pytest_fluxperf.workloads.lora_merge.adapters.updates import Replacement, Update
from pytest_fluxperf.workloads.lora_merge.files.base import Component
from pytest_fluxperf.workloads.lora_merge.files.hub import TRANSFORMER
from pytest_fluxperf.workloads.lora_merge.files.stored import StoredTensor
from pytest_fluxperf.workloads.lora_merge.request import INSTALL


def merge_through_peft(adapter: ComponentAdapter, component: Component) -> MatchedAdapter:
    if component.name != TRANSFORMER:
        raise FluxperfError(f"{adapter.file}: only plain LoRA, rsLoRA and DoRA can be merged into {component.name}")
    if missing := [name for name in ("diffusers", "peft") if not find_spec(name)]:
        raise FluxperfError(f"this kind of adapter needs {', '.join(missing)}; {INSTALL}")
    try:
        merged = _adapted(adapter, component).merge_and_unload().state_dict()
    except (FluxperfError, MemoryError):
        raise
    except Exception as error:  # Each of PEFT's methods raises errors of its own.
        reason = "\n".join(str(error).splitlines()[:3])
        raise FluxperfError(
            f"{adapter.file}: PEFT cannot merge it into {component.folder}; {WRONG_BASE}, and a kind of adapter "
            f"that can be merged\n{type(error).__name__}: {reason}"
        ) from error
    if different := sorted(merged.keys() ^ component.tensors.keys()):
        raise FluxperfError(
            f"{adapter.file} adds or removes {different[0]}, so no Flux transformer could load the result"
        )
    updates: dict[str, list[Update]] = {
        name: [Replacement(StoredTensor.of(adapter.file, name, merged[name]))]
        for name, tensor in component.tensors.items()
        if not torch.equal(merged[name], tensor.whole().float())
    }
    return MatchedAdapter(updates, adapter.config)


def _adapted(adapter: ComponentAdapter, component: Component) -> Any:
    import peft
    from diffusers import FluxTransformer2DModel

    if (kind := adapter.config.get("peft_type", "LORA")) not in list(peft.PeftType):
        fix = "correct it, such as to LORA, or upgrade PEFT"
        raise FluxperfError(f"{adapter.config_place}: PEFT {peft.__version__} has no peft_type '{kind}'; {fix}")
    with torch.device("meta"):
        model = FluxTransformer2DModel.from_config(component.settings())
    model.load_state_dict({name: tensor.whole().float() for name, tensor in component.tensors.items()}, assign=True)
    config = peft.PeftConfig.from_peft_type(**{"peft_type": "LORA", **adapter.config, "inference_mode": True})
    adapted = peft.PeftModel(model, config).eval()
    # What belongs to no one layer, such as VeRA's shared matrices, is named from `base_model.` on.
    given = {key if key.startswith("base_model.") else PEFT_PREFIX + key: own for key, own in adapter.tensors.items()}
    expected = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
    if unmatched := [tensor for key, tensor in given.items() if key not in expected]:
        raise unmatched_error(adapter, unmatched, component)
    if lacking := [key for key in expected if key not in given]:
        raise FluxperfError(f"{adapter.file} lacks {lacking[0]}, which {adapter.config_place} calls for; {WRONG_BASE}")
    peft.set_peft_model_state_dict(adapted, {key: tensor.whole() for key, tensor in given.items()})
    return adapted
