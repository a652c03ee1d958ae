"""The options for a cluster, where there is none."""

import pytest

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


def test_dry_run_shows_each_node_s_command_and_skips_what_the_pool_cannot_hold(project):
    project.case(launcher="torchrun", nodes=2, matrix={"devices": [16, 64]})
    done = project.run(*SLURM, "--npus", "32", "--fluxperf-dry-run", "-rs")
    nodes = [f"*--nnodes=2 --node_rank={rank} --nproc_per_node=8 --master_addr=node0 *" for rank in (0, 1)]
    done.stdout.fnmatch_lines(nodes)
    done.stdout.fnmatch_lines(["*needs 64 NPUs, and the pool has 32*"])
