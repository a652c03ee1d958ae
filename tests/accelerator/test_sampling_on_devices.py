"""The host's own driver gives samples that agree with what a run really does."""

import math
from importlib.util import find_spec

import pytest

from kit.sampled import scene
from pytest_fluxperf.metrics.device_samples import read_device_samples

pytestmark = [
    pytest.mark.accelerator,
    pytest.mark.framework,
    pytest.mark.skipif(not find_spec("torch"), reason="needs torch"),
    pytest.mark.xdist_group("accelerator"),
]

# It holds 4 GiB, and computes until six samples have been taken.
WORK = """
    import torch
    if "{accelerator}" == "npu":
        import torch_npu
    held = torch.ones(1 << 30, device="{accelerator}")
    matrix = torch.ones(4096, 4096, device="{accelerator}", dtype=torch.float16)
    file = output / "device-samples.jsonl"
    before = file.read_text().count("memory_mb")
    while file.read_text().count("memory_mb") < before + 6:
        [matrix @ matrix for _ in range(10)][-1][0, 0].item()
"""


def test_samples_show_the_runs_memory_and_use_and_no_stranger(pool, pool_flag, project):
    if pool.accelerator == "cpu":
        pytest.skip("CPU cores are not sampled")
    project.case(timeout="4m", env={"BEFORE": scene(WORK.format(accelerator=pool.accelerator))})
    project.record(pool_flag)
    samples = read_device_samples(project.output / "net_bs1_fp32_1p")
    (device,) = samples.devices
    print(*device.samples, sep="\n")
    # The framework's own context takes memory too.
    assert 4 << 30 <= samples.peak_memory_bytes <= 7 << 30
    assert max(sample.use_percent for sample in device.samples) >= 50
    assert any(sample.clock_mhz and sample.full_clock_mhz and sample.temperature_c for sample in device.samples)
    assert not [trouble for trouble in samples.troubles(0, math.inf) if "stranger" in trouble]
