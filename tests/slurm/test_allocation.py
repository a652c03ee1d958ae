"""pytest inside a job."""

import os
import subprocess
import sys

import pytest

from pytest_fluxperf.devices.allocation import own_inventory, share_of
from pytest_fluxperf.devices.device import Device, Inventory
from pytest_fluxperf.devices.hardware import ascend
from pytest_fluxperf.devices.scontrol import Grant
from pytest_fluxperf.errors import FluxperfError
from slurm.cluster import SLURM
from slurm.scenes import SHOW_DEVICES

on_the_cluster = pytest.mark.xdist_group("slurm")


def in_a_job(project, cluster, flags, *arguments):
    pytest_run = (sys.executable, "-m", "pytest", f"--fluxperf-output={project.output}", "--update-baselines")
    command = cluster.command("srun", *flags, *pytest_run, *arguments)
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr


@on_the_cluster
def test_local_executor_keeps_to_the_devices_of_its_job(project, cluster):
    cluster.occupy("--nodelist=n1", "--gres=npu:1")
    project.case(devices=2, env={"BEFORE": SHOW_DEVICES})
    in_a_job(project, cluster, ["--nodelist=n1", "--gres=npu:2"], "--npus", "all")
    assert project.baseline["outputs"] == {"devices": "1,2"}


@on_the_cluster
def test_slurm_executor_inside_a_job_submits_jobs_of_its_own(project, cluster):
    project.ini(fluxperf_slurm_flags="--nodelist=n2")
    project.case(devices=4)
    in_a_job(project, cluster, ["--nodelist=n1"], *SLURM, "--npus", "4")
    assert project.result["attempts"][0]["hosts"] == ["n2"]


@on_the_cluster
def test_more_than_the_job_holds_is_a_usage_error(project, cluster):
    job = cluster.occupy("--nodelist=n1", "--gres=npu:2")
    project.case()
    done = project.run("--npus", "3", SLURM_JOB_ID=job, SLURMD_NODENAME="n1")
    done.stderr.fnmatch_lines([f"*asks for 3, and this host has 2 NPUs (ids 0,1) within Slurm job {job};*"])
    done = project.run("--npus", "1", SLURM_JOB_ID=job)
    done.stderr.fnmatch_lines([f"*this host is no node of Slurm job {job}; start pytest with srun"])
    done = project.run("--npus", "1", SLURM_JOB_ID=999999)
    done.stderr.fnmatch_lines(["*which of them belong to Slurm job 999999: scontrol says*Invalid job id*"])


def ids(held, offered="npu:8", resource=""):
    share = share_of("npu", resource, ascend.inventory(), "7", Grant("n1", "n1", (0,), held, offered))
    return [device.id for device in share.inventory.devices]


@pytest.mark.parametrize(
    ("held", "offered", "resource", "expected"),
    [
        ("npu:3(IDX:1,4-5)", "npu:8(S:0-1)", "", [1, 4, 5]),
        ("nic:1(IDX:0),ascend:910b:1(IDX:6)", "nic:2,ascend:910b:8", "ascend:910b", [6]),
        ("npu(CNT:8)", "npu:8", "", list(range(8))),
        ("", "npu:8", "", []),
        ("", "(null)", "", list(range(8))),
    ],
)
def test_devices_follow_from_the_grant(npus, held, offered, resource, expected):
    assert ids(held, offered, resource) == expected


@pytest.mark.parametrize(("mask", "expected"), [("0,1", []), ("0,1,2,3,4,5,6,7", [4, 5]), ("5", [5])])
def test_inherited_mask_narrows_the_grant_and_never_widens_it(npus, monkeypatch, mask, expected):
    monkeypatch.setenv(ascend.MASK, mask)
    assert ids("npu:2(IDX:4-5)") == expected


@pytest.mark.parametrize(
    ("held", "offered", "fix"),
    [("npu(CNT:2)", "npu:8", "gres.conf"), ("ascend:2(IDX:0-1)", "ascend:8", "fluxperf_slurm_resource")],
)
def test_devices_are_never_guessed(npus, held, offered, fix):
    with pytest.raises(FluxperfError, match=fix):
        ids(held, offered)


@pytest.mark.parametrize(
    ("visible", "shown", "granted", "expected"),
    [
        (range(32), 8, 2, [(16, 17, 18, 19), (20, 21, 22, 23)]),
        (range(32), 2, 2, [(16, 17, 18, 19), (20, 21, 22, 23)]),
        (range(6, 12), 8, 6, [(6, 7, 8), (9, 10, 11)]),
    ],
    ids=["no cgroup", "device cgroup", "bound to its CPUs"],
)
def test_each_device_of_a_job_has_cores_of_its_own(npus, monkeypatch, visible, shown, granted, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(visible))
    npus.set(shown)
    grant = Grant("n1", "n1", tuple(range(granted)), "npu:2(IDX:4-5)", "npu:8")
    assert [
        device.cores for device in share_of("npu", "", ascend.inventory(), "7", grant).inventory.devices
    ] == expected


def test_without_scontrol_only_a_mask_is_trusted(npus, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("PATH", str(npus.folder))
    npus.script(f'if [ "$2" = -m ]; then /bin/cat {npus.folder}/map; else /bin/cat {npus.folder}/info; fi')
    with pytest.raises(FluxperfError, match="put scontrol on PATH"):
        own_inventory("npu")
    assert own_inventory("cpu").devices
    monkeypatch.setenv(ascend.MASK, "2,3")
    assert [device.id for device in own_inventory("npu").devices] == [2, 3]


@pytest.mark.parametrize(
    ("visible", "granted", "expected"),
    [(range(8), (2, 3), [2, 3]), ((16, 48), (32, 33), [16, 48]), (range(4), (1, 5), [0, 1])],
)
def test_cores_are_those_that_slurm_bound_or_else_those_that_it_counted(visible, granted, expected):
    inventory = Inventory(tuple(Device("cpu", core, "", f"cpu-{core}") for core in visible))
    share = share_of("cpu", "", inventory, "7", Grant("n1", "n1", granted, "", ""))
    assert [device.id for device in share.inventory.devices] == expected
