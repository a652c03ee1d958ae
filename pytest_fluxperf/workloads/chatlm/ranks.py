"""The processes of a training job, and the precision that they compute in."""

import os

import torch
from accelerate import Accelerator
from accelerate.utils import AORecipeKwargs, check_cuda_fp8_capability, is_torchao_available

from pytest_fluxperf.workloads import FluxperfError, RunSettings, torch_device
from pytest_fluxperf.workloads.chatlm.params import Params


def join(job: RunSettings[Params]) -> Accelerator:
    torch_device.require(job.accelerator)
    # The launcher's variables are asked, since on the CPU accelerate would drop these and say nothing.
    for kind in ("DEEPSPEED", "FSDP", "MEGATRON_LM"):
        if os.environ.get(f"ACCELERATE_USE_{kind}", "").lower() == "true":
            raise FluxperfError(
                f"the workload 'chatlm' is data-parallel, and cannot use {kind}; remove the launcher's 'config_file'"
            )
    accelerator = Accelerator(
        cpu=job.accelerator == "cpu",
        mixed_precision="no" if job.precision == "fp32" else job.precision,
        kwargs_handlers=[_fp8_recipe()] if job.precision == "fp8" else [],
    )
    if job.precision == "fp16" and job.accelerator == "cpu":
        # Left to itself, accelerate would compute in fp32 here and say nothing.
        accelerator.native_amp, accelerator.scaler = True, torch.amp.GradScaler("cpu")
    return accelerator


def _fp8_recipe() -> AORecipeKwargs:
    # On an older GPU accelerate would take fp16 with a warning.
    if not check_cuda_fp8_capability():
        raise FluxperfError("fp8 needs a GPU of compute capability 8.9 or more; set 'precision' to bf16")
    if not is_torchao_available():
        raise FluxperfError("fp8 needs torchao; run pip install torchao, or set 'precision' to bf16")
    return AORecipeKwargs(module_filter_func=_takes_fp8, enable_fsdp_float8_all_gather=False)


def _takes_fp8(layer: torch.nn.Module, name: str) -> bool:
    """The output layer is left alone, as it shares its weight with the embedding."""
    if not isinstance(layer, torch.nn.Linear) or name.endswith("lm_head"):
        return False
    return bool(layer.in_features % 16 == layer.out_features % 16 == 0)
