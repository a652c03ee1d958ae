"""Variables of Ascend's stack that need to be completed for a lease."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_fluxperf.devices.device import Device
from pytest_fluxperf.devices.hardware.cores import with_cores
from pytest_fluxperf.launch.vendor_settings import core_binding, deepspeed_timeout


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("1", "1,npu0:4-5,npu1:8-10"),
        ("mode:2", "mode:2,npu0:4-5,npu1:8-10"),
        ("2,npu_affine:1", "2,npu_affine:1,npu0:4-5,npu1:8-10"),
        ("1,npu0:0-3", None),
        ("0,npu_affine:1", None),
        ("0", None),
        (None, None),
    ],
)
def test_each_device_gets_its_range_unless_binding_is_off_or_the_user_wrote_ranges(setting, expected):
    binding = core_binding({"CPU_AFFINITY_CONF": setting}, [(4, 5), (6, 8, 9, 10)])
    assert binding == (({"CPU_AFFINITY_CONF": expected}, (4, 5, 6, 8, 9, 10)) if expected else ({}, ()))


@given(st.sets(st.integers(0, 700), min_size=1), st.integers(1, 16))
def test_devices_use_all_cores_and_share_none_unless_there_are_too_few(cores, count):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "sched_getaffinity", lambda pid: cores)
        blocks = [device.cores for device in with_cores([Device("npu", n, "", "") for n in range(count)])]
    assert all(blocks)
    assert set().union(*blocks) == cores
    assert sum(map(len, blocks)) == max(len(cores), count)


def test_cores_follow_from_the_devices_place_on_the_host_whatever_the_mask(project, npus, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(192)))
    project.case(devices=2, env={"CPU_AFFINITY_CONF": 1})
    done = project.run("--npus", "2", "--fluxperf-dry-run", ASCEND_RT_VISIBLE_DEVICES="4,5")
    done.stdout.fnmatch_lines(["export CPU_AFFINITY_CONF=1,npu0:96-119,npu1:120-143", "taskset -c 96,97,*,143 *"])


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs 2 cores")
def test_runs_on_two_devices_share_no_core(project, npus):
    npus.set(2)
    project.case(env={"BEFORE": "print(*os.sched_getaffinity(0))"})
    seen = []
    for device in ("0,", "1,"):
        project.record("--npus", device, CPU_AFFINITY_CONF=1)
        seen += map(int, (project.output / "net_bs1_fp32_1p/train.log").read_text().split())
    assert sorted(seen) == sorted(os.sched_getaffinity(0))


@pytest.mark.parametrize(("seconds", "minutes"), [("120", None), ("600", "30"), ("7200", "122"), ("soon", None)])
def test_deepspeed_waits_longer_than_hccl(seconds, minutes):
    assert deepspeed_timeout({"HCCL_CONNECT_TIMEOUT": seconds}).get("DEEPSPEED_TIMEOUT") == minutes


@pytest.mark.parametrize(
    ("own", "inherited", "expected"),
    [
        ({}, {}, "30"),
        ({"DEEPSPEED_TIMEOUT": 5}, {}, "5"),
        ({}, {"DEEPSPEED_TIMEOUT": 7}, "7"),
        ({"DEEPSPEED_TIMEOUT": None}, {}, "None"),
    ],
)
def test_users_own_deepspeed_timeout_is_kept(project, npus, own, inherited, expected):
    project.case(env={"HCCL_CONNECT_TIMEOUT": 1200, "BEFORE": "print(os.environ.get('DEEPSPEED_TIMEOUT'))", **own})
    project.record("--npus", "1", **inherited)
    assert (project.output / "net_bs1_fp32_1p/train.log").read_text() == f"{expected}\n"
