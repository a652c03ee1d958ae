"""Checks a merged model against base plus adapter, as diffusers and PEFT run them.

Every model runs in fp32, one at a time. So the only error to allow for comes from storing the weights, and the checks
give the same result on any hardware.
"""

import gc
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from diffusers import DiffusionPipeline
from peft.tuners.tuners_utils import BaseTunerLayer

from pytest_fluxperf.workloads import torch_device
from pytest_fluxperf.workloads.lora_merge.adapters.adapter import Adapter, read_adapter
from pytest_fluxperf.workloads.lora_merge.files.base import transformer_folder
from pytest_fluxperf.workloads.lora_merge.reference import Reference, load
from pytest_fluxperf.workloads.lora_merge.request import Request

_SIDE = 8
_TEXT_LENGTH = 16
# Two roundings of the same weights cause similar errors, but not equal ones, so allow twice the error.
_ROUNDING_FACTOR = 2
# This allows for sums in another order, which is the only error when the output is fp32.
_MIN_ALLOWANCE = 1e-5


class CheckResult(NamedTuple):
    name: str
    passed: bool
    detail: str


def verify(request: Request) -> Iterator[CheckResult]:
    """Yield the checks of a merge that has been written."""
    adapters = [read_adapter(choice, request.skip_patterns) for choice in request.adapters]
    reference = Reference(request, adapters)
    base, adapted, rounded = _reference_outputs(reference, request.dtype)
    # PEFT's layers refer to each other, and the device may have room for one model only.
    gc.collect()
    merged = _predict(load(transformer_folder(request.output), request.device))
    allowed = _ROUNDING_FACTOR * _distance(rounded, adapted) + _MIN_ALLOWANCE
    error, effect = _distance(merged, adapted), _distance(merged, base)
    rounding = f"rounding to {request.dtype} accounts for {allowed:.2g} at most"
    detail = "; ".join([f"its output is off by {error:.2g}", rounding, *reference.notes])
    yield CheckResult("agrees with base plus adapter", error <= allowed, detail)
    untrained = [f"{file} changes no weight" for file in reference.untrained]
    detail = "; ".join([*untrained, f"its output has moved by {effect:.2g}", rounding])
    yield CheckResult("differs from the base", effect > allowed and not untrained, detail)
    if request.full_pipeline:
        yield _rest_of_pipeline(request, adapters)


def _reference_outputs(reference: Reference, dtype: str) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return the outputs of the base, of base plus adapters, and of their own merge after rounding."""
    changes = reference.summed_changes()
    model = reference.base()
    base = _predict(model)
    model = reference.adapt(model, changes)
    adapted = _predict(model)
    for layer in model.modules():
        if isinstance(layer, BaseTunerLayer):
            layer.merge()
    for weight in model.parameters():
        weight.data.copy_(weight.data.to(getattr(torch, dtype)))
    return base, adapted, _predict(model)


@torch.no_grad()
def _predict(model: Any) -> torch.Tensor:
    config, generator = model.config, torch.Generator().manual_seed(0)
    grid = torch.cartesian_prod(torch.arange(1), torch.arange(_SIDE), torch.arange(_SIDE)).float()
    inputs = {
        "hidden_states": torch_device.portable_normal((2, len(grid), config.in_channels), generator),
        "encoder_hidden_states": torch_device.portable_normal((2, _TEXT_LENGTH, config.joint_attention_dim), generator),
        "pooled_projections": torch_device.portable_normal((2, config.pooled_projection_dim), generator),
        "timestep": torch.tensor([0.25, 0.75]),
        "img_ids": grid,
        "txt_ids": torch.zeros(_TEXT_LENGTH, 3),
        **({"guidance": torch.tensor([3.5, 3.5])} if config.guidance_embeds else {}),
    }
    return model(**{name: value.to(model.device) for name, value in inputs.items()}).sample.cpu()


def _distance(output: torch.Tensor, reference: torch.Tensor) -> float:
    return float((output - reference).norm() / reference.norm())


def _rest_of_pipeline(request: Request, adapters: Sequence[Adapter]) -> CheckResult:
    """Compare the other models' weights with the base's.

    Loading them would prove little, because transformers fills a missing weight with random values.
    """
    dtype = getattr(torch, request.dtype)
    base, merged = (
        DiffusionPipeline.from_pretrained(folder, transformer=None, torch_dtype=dtype).components
        for folder in (request.base, request.output)
    )
    models = [name for name, part in base.items() if isinstance(part, torch.nn.Module)]
    adapted = {name for adapter in adapters if adapter.choice.strength for name in adapter.parts}
    wrong = [name for name in models if _same_weights(base[name], merged[name], dtype) == (name in adapted)]
    detail = f"wrong weights in {', '.join(wrong)}" if wrong else f"compared {', '.join(models)}"
    return CheckResult("the other models change only where the adapter says", not wrong, detail)


def _same_weights(first: Any, second: Any, dtype: torch.dtype) -> bool:
    theirs = second.state_dict()
    return all(torch.equal(weight.to(dtype), theirs[name].to(dtype)) for name, weight in first.state_dict().items())
