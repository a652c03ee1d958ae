"""Joins this process to the other ranks, on the devices and in the precision that the run's settings name."""

import os

import torch
from accelerate import Accelerator, DistributedType, PartialState
from accelerate.utils import DeepSpeedPlugin

from pytest_fluxperf.workloads import FluxperfError, RunSettings, torch_device, torch_ranks
from pytest_fluxperf.workloads.kontext.params import Params


def join(settings: RunSettings[Params]) -> Accelerator:
    torch_device.require(settings.accelerator)
    if settings.accelerator == "npu":
        # Weights stay in the plain layout, and are not converted to the NPU's private ones.
        torch.npu.config.allow_internal_format = False
    for mode in ("FSDP", "MEGATRON_LM"):
        if torch_ranks.launcher_asks_for(mode):
            raise _sharding_error(mode)
    on_cpu = settings.accelerator == "cpu"
    if on_cpu and torch_ranks.launcher_asks_for("DEEPSPEED"):
        # With cpu=True, accelerate silently drops DeepSpeed. It keeps DeepSpeed if the ranks have already joined.
        PartialState(cpu=True)
        os.environ.pop("ACCELERATE_USE_CPU", None)
        on_cpu = False
    precision = "no" if settings.precision == "fp32" else settings.precision
    accelerator = Accelerator(cpu=on_cpu, mixed_precision=precision, gradient_accumulation_steps=settings.grad_accum)
    if accelerator.distributed_type == DistributedType.DEEPSPEED:
        configure_deepspeed(accelerator.state.deepspeed_plugin, settings, accelerator.num_processes)
    if accelerator.mixed_precision != precision:
        raise FluxperfError(
            f"the case's precision is {settings.precision}, and DeepSpeed's config file sets another; "
            "write 'auto' for fp16.enabled and bf16.enabled there"
        )
    return accelerator


def configure_deepspeed(plugin: DeepSpeedPlugin, settings: RunSettings[Params], world_size: int) -> None:
    """Put the case's batch size, accumulation and clipping into DeepSpeed's config, since DeepSpeed applies them."""
    if plugin.hf_ds_config.is_zero3():
        raise _sharding_error("ZeRO-3")
    plugin.deepspeed_config.update(
        train_micro_batch_size_per_gpu=settings.batch_size,
        gradient_accumulation_steps=settings.grad_accum,
        train_batch_size=settings.batch_size * settings.grad_accum * world_size,
        gradient_clipping=settings.params.max_grad_norm,
    )


def _sharding_error(name: str) -> FluxperfError:
    return FluxperfError(
        f"the workload 'kontext' keeps the whole model on each device, so it cannot use {name}; "
        "give the launcher a 'config_file' for ZeRO-2, or none"
    )
