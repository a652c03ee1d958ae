"""Each node of a job samples its own devices."""

import math

import pytest

from kit.sampled import npu_scene
from pytest_fluxperf.metrics.device_samples import read_device_samples
from slurm.cluster import SLURM

pytestmark = pytest.mark.xdist_group("slurm")


def test_throttled_device_is_named_with_its_node(project, cluster, npus):
    npus.script(f'[ -n "$SLURM_JOB_ID" ] || exit 1\n{npus.usual}')
    before = npu_scene(npus, clock=900, samples=5, cards=4) + "if os.environ['NODE_RANK'] == '1': sys.exit()"
    project.case(devices=2, nodes=2, timeout="2m", env={"BEFORE": before})
    project.record(*SLURM, "--npus", "2")
    samples = read_device_samples(project.output / "net_bs1_fp32_2p")
    assert [trouble.partition(" in ")[0] for trouble in samples.troubles(0, math.inf) if "throttled" in trouble] == [
        "npu 0 of n1 was throttled",
        "npu 0 of n2 was throttled",
    ]
    assert [(device.idle_mb, device.samples[-1].memory_mb) for device in samples.devices] == [(3300, 13300)] * 2
