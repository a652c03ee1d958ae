"""Joins this process to the other ranks, and sets the precision that they compute in."""

import torch
from accelerate import Accelerator
from accelerate.utils import AORecipeKwargs, is_torchao_available

from pytest_fluxperf.workloads import FluxperfError, RunSettings, torch_device, torch_ranks
from pytest_fluxperf.workloads.chatlm.params import Params


def join(settings: RunSettings[Params]) -> Accelerator:
    torch_device.require(settings.accelerator)
    for mode in ("DEEPSPEED", "FSDP", "MEGATRON_LM"):
        if torch_ranks.launcher_asks_for(mode):
            raise FluxperfError(
                f"the workload 'chatlm' is data-parallel, and cannot use {mode}; remove the launcher's 'config_file'"
            )
    accelerator = Accelerator(
        cpu=settings.accelerator == "cpu",
        mixed_precision="no" if settings.precision == "fp32" else settings.precision,
        kwargs_handlers=[_fp8_recipe()] if settings.precision == "fp8" else [],
    )
    if settings.precision == "fp16" and settings.accelerator == "cpu":
        # Without this, accelerate would silently compute in fp32 on the CPU.
        accelerator.native_amp, accelerator.scaler = True, torch.amp.GradScaler("cpu")
    return accelerator


def _fp8_recipe() -> AORecipeKwargs:
    # On an older GPU accelerate would use fp16 instead, with only a warning.
    if torch.cuda.get_device_capability() < (8, 9):
        raise FluxperfError("fp8 needs a GPU of compute capability 8.9 or more; set 'precision' to bf16")
    if not is_torchao_available():
        raise FluxperfError("fp8 needs torchao; run pip install torchao, or set 'precision' to bf16")
    from torchao.float8 import Float8LinearConfig

    # accelerate's default config differs between its releases. The number of tokens need not be a multiple of 16.
    return AORecipeKwargs(config=Float8LinearConfig(pad_inner_dim=True), module_filter_func=_takes_fp8)


def _takes_fp8(layer: torch.nn.Module, name: str) -> bool:
    """Return whether the layer can use fp8. The output layer cannot, as it shares its weight with the embedding."""
    if not isinstance(layer, torch.nn.Linear) or name.endswith("lm_head"):
        return False
    return bool(layer.in_features % 16 == layer.out_features % 16 == 0)
