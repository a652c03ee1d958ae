"""What the trainer asks of NPUs, GPUs and DeepSpeed, up to where the vendor's code begins."""

import os
import subprocess
import sys
from types import ModuleType
from unittest.mock import Mock

import pytest

pytest.importorskip("diffusers")

import torch
from accelerate.utils import DeepSpeedPlugin
from diffusers.models import attention_dispatch
from torch.nn.functional import scaled_dot_product_attention

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads import torch_device
from pytest_fluxperf.workloads.kontext import batches, flow, model, ranks
from pytest_fluxperf.workloads.kontext.pairs import load_pairs

pytestmark = [pytest.mark.framework, pytest.mark.xdist_group("kontext")]


@pytest.fixture
def npu(monkeypatch):
    """Stands in for `torch.npu`."""
    monkeypatch.setitem(sys.modules, "torch_npu", ModuleType("torch_npu"))
    monkeypatch.setattr(torch, "npu", Mock(), raising=False)
    return torch.npu


def test_npu_run_without_torch_npu_does_not_train_on_the_cpu(losses, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_npu", None)

    with pytest.raises(FluxperfError, match=r"needs torch_npu.*install the torch-npu release that matches torch"):
        losses(accelerator="npu")


@pytest.mark.parametrize("kind", ["npu", "cuda"])
def test_run_whose_device_is_not_found_does_not_train_on_the_cpu(losses, npu, monkeypatch, kind):
    monkeypatch.setattr(getattr(torch, kind), "is_available", lambda: False)

    with pytest.raises(FluxperfError, match=f"finds no {kind} device"):
        losses(accelerator=kind)


def test_npu_keeps_weights_out_of_its_internal_format(settings, npu, monkeypatch):
    monkeypatch.setattr(ranks, "Accelerator", lambda mixed_precision, **_: Mock(mixed_precision=mixed_precision))

    ranks.join(settings(accelerator="npu"))

    assert npu.config.allow_internal_format is False


def test_npu_is_waited_for_and_asked_for_its_peak(npu):
    device = Mock(type="npu")
    npu.max_memory_allocated.return_value = 41_000_000_000

    assert torch_device.peak_memory_bytes(device) == 41_000_000_000
    npu.synchronize.assert_not_called()
    torch_device.synchronize(device)
    npu.synchronize.assert_called_once_with(device)


def test_flash_attention_sends_every_block_to_the_fused_operator(settings, monkeypatch):
    def attention(query, key, value, heads, **_):
        return (scaled_dot_product_attention(*(x.transpose(1, 2) for x in (query, key, value))).transpose(1, 2),)

    def loss(settings):
        pipeline, cpu = model.load_pipeline(settings), torch.device("cpu")
        batch = next(batches.stream(settings, load_pairs(settings.params), pipeline, 0, cpu))
        return flow.Objective(pipeline, settings.params, cpu).loss(pipeline.transformer, batch).item()

    monkeypatch.setattr(attention_dispatch, "_CAN_USE_NPU_ATTN", True)
    monkeypatch.setattr(attention_dispatch, "npu_fusion_attention", fused := Mock(side_effect=attention))

    assert loss(settings(accelerator="npu", npu_flash_attention=True)) == pytest.approx(
        loss(settings(accelerator="npu"))
    )
    assert fused.call_count == 2


def test_case_replaces_the_batch_and_clipping_of_a_deepspeed_config(settings):
    own = {"zero_optimization": {"stage": 2}, "train_batch_size": 1, "gradient_clipping": 9}
    plugin = DeepSpeedPlugin(hf_ds_config=own)

    ranks.configure_deepspeed(plugin, settings(batch_size=2, grad_accum=3, max_grad_norm=0.5), 8)

    keys = ("train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "train_batch_size", "gradient_clipping")
    assert [plugin.get_value(key) for key in keys] == [2, 3, 48, 0.5]


def test_zero3_is_refused(settings):
    with pytest.raises(FluxperfError, match="cannot use ZeRO-3"):
        ranks.configure_deepspeed(DeepSpeedPlugin(zero_stage=3), settings(), 8)


def test_fsdp_is_refused_on_the_cpu_too_and_not_dropped(losses, monkeypatch):
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")

    with pytest.raises(FluxperfError, match="cannot use FSDP"):
        losses()


def test_normal_values_are_the_same_without_vector_instructions():
    values = "torch_device.portable_normal((4096,), torch.Generator().manual_seed(0)).tolist()"
    program = f"import torch; from pytest_fluxperf.workloads import torch_device; print({values})"

    printed = subprocess.check_output(
        [sys.executable, "-c", program], env=os.environ | {"ATEN_CPU_CAPABILITY": "default"}
    )

    assert printed.decode().strip() == str(eval(values))
