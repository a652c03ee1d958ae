"""Joins this process to the others of its job, on the devices and in the precision that the job names."""

import os

import torch
from accelerate import Accelerator, DistributedType, PartialState
from accelerate.utils import DeepSpeedPlugin

from pytest_fluxperf.workloads import FluxperfError, RunSettings, torch_device
from pytest_fluxperf.workloads.kontext.params import Params


def join(job: RunSettings[Params]) -> Accelerator:
    torch_device.require(job.accelerator)
    if job.accelerator == "npu":
        # Weights stay in the plain layout, and are not converted to the NPU's private ones.
        torch.npu.config.allow_internal_format = False
    on_cpu = job.accelerator == "cpu"
    if on_cpu and os.environ.get("ACCELERATE_USE_DEEPSPEED") == "true":
        # Asked for the CPU, accelerate drops DeepSpeed and says nothing. It keeps it for ranks that have joined.
        PartialState(cpu=True)
        os.environ.pop("ACCELERATE_USE_CPU", None)
        on_cpu = False
    precision = "no" if job.precision == "fp32" else job.precision
    accelerator = Accelerator(cpu=on_cpu, mixed_precision=precision, gradient_accumulation_steps=job.grad_accum)
    if accelerator.distributed_type in (DistributedType.FSDP, DistributedType.MEGATRON_LM):
        raise _sharded(accelerator.distributed_type.value)
    if accelerator.distributed_type == DistributedType.DEEPSPEED:
        configure_deepspeed(accelerator.state.deepspeed_plugin, job, accelerator.num_processes)
    if accelerator.mixed_precision != precision:
        raise FluxperfError(
            f"the case's precision is {job.precision}, and DeepSpeed's config file sets another; "
            "write 'auto' for fp16.enabled and bf16.enabled there"
        )
    return accelerator


def configure_deepspeed(plugin: DeepSpeedPlugin, job: RunSettings[Params], world_size: int) -> None:
    """DeepSpeed accumulates and clips by itself, so the case's values replace those of its config."""
    if plugin.hf_ds_config.is_zero3():
        raise _sharded("ZeRO-3")
    plugin.deepspeed_config.update(
        train_micro_batch_size_per_gpu=job.batch_size,
        gradient_accumulation_steps=job.grad_accum,
        train_batch_size=job.batch_size * job.grad_accum * world_size,
        gradient_clipping=job.params.max_grad_norm,
    )


def _sharded(name: str) -> FluxperfError:
    return FluxperfError(
        f"the workload 'kontext' keeps the whole model on each device, so it cannot use {name}; "
        "give the launcher a 'config_file' for ZeRO-2, or none"
    )
