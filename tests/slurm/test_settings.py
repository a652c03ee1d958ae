"""The options for a cluster, where there is none."""

import pytest

from pytest_fluxperf.launch.executor import Request
from pytest_fluxperf.launch.slurm.partition import share_per_device
from pytest_fluxperf.launch.slurm.submission import Cluster, srun_for
from slurm.cluster import SLURM


@pytest.fixture(autouse=True)
def _no_slurm(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.mark.parametrize(
    ("options", "pool", "error"),
    [
        ({}, "8", "srun is not on PATH; run pytest on a login node*"),
        ({}, "4,5", "Slurm chooses the devices*give --npus a count or 'all'"),
        ({"resource": "npu:8"}, "8", "fluxperf_slurm_resource cannot be 'npu:8'*with no count"),
        ({"cpus_per_device": "0"}, "8", "fluxperf_slurm_cpus_per_device cannot be '0'*"),
        ({"flags": "--qos high"}, "8", "fluxperf_slurm_flags *'high' is no flag*"),
        ({"flags": "--comment='open"}, "8", "fluxperf_slurm_flags *close its quotes"),
        ({"flags": "-N2"}, "8", "fluxperf_slurm_flags *leave out -N2*"),
        ({"flags": "--output=x.log"}, "8", "fluxperf_slurm_flags *leave out --output=x.log*"),
        ({"queue_timeout": "soon"}, "8", "fluxperf_slurm_queue_timeout cannot be 'soon'; write a duration*"),
    ],
)
def test_bad_setting_is_a_usage_error_with_its_fix(project, options, pool, error):
    project.ini(**{f"fluxperf_slurm_{name}": value for name, value in options.items()})
    project.case()
    done = project.run(*SLURM, "--npus", pool)
    assert done.ret == pytest.ExitCode.USAGE_ERROR
    done.stderr.fnmatch_lines([f"ERROR: {error}"])


def stand_in(folder, name, text=""):
    (folder / name).write_text(f"#!/bin/sh\necho '{text}'\n")
    (folder / name).chmod(0o755)


@pytest.mark.parametrize(
    ("options", "pool", "warns"),
    [
        ({}, "--npus", True),
        ({}, "--cpus", False),
        ({"cpus_per_device": "1"}, "--npus", False),
        ({"flags": "--cpus-per-task=24"}, "--npus", False),
    ],
)
def test_small_default_of_one_cpu_gets_a_warning(project, tmp_path, options, pool, warns):
    for name in ("srun", "squeue", "scancel"):
        stand_in(tmp_path, name)
    project.ini(**{f"fluxperf_slurm_{name}": value for name, value in options.items()})
    project.case()
    done = project.run(*SLURM, pool, "8", "--fluxperf-dry-run")
    assert ("only 1 CPU for each NPU" in done.stdout.str()) == warns


def test_share_fits_the_smallest_node_of_the_partition_that_has_the_devices(tmp_path):
    stand_in(tmp_path, "sinfo", "a|main*|192|npu:8\nb|main*|128|npu:8\nc|main*|8|(null)\nd|other|8|npu:8")
    nodes = [
        "NodeName=a CPUTot=192 RealMemory=800000 MemSpecLimit=16000 ThreadsPerCore=1",
        "NodeName=b CPUEfctv=124 CPUTot=128 RealMemory=1600000 ThreadsPerCore=2",
        *(f"NodeName={name} CPUTot=8 RealMemory=1000" for name in "cd"),
    ]
    stand_in(tmp_path, "scontrol", "\n".join(nodes))
    cpus, memory = share_per_device(Cluster("npu", "npu"))
    assert (cpus, memory) == (14, 98000)
    argv = srun_for(Cluster("npu", "npu", cpus_per_device=cpus, memory_per_device=memory), Request(4, nodes=2))
    assert {"--cpus-per-task=28", "--mem=196000M"} <= set(argv)
    assert not [flag for flag in srun_for(Cluster("npu", "npu"), Request(4)) if flag.startswith("--mem")]


def test_dry_run_shows_each_node_s_command_and_skips_what_the_pool_cannot_hold(project):
    project.case(launcher="torchrun", nodes=2, matrix={"devices": [16, 64]})
    done = project.run(*SLURM, "--npus", "32", "--fluxperf-dry-run", "-rs")
    nodes = [f"*--nnodes=2 --node_rank={rank} --nproc_per_node=8 --master_addr=node0 *" for rank in (0, 1)]
    done.stdout.fnmatch_lines(nodes)
    done.stdout.fnmatch_lines(["*needs 64 NPUs, and the pool has 32*"])
