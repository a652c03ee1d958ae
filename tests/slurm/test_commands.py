"""The commands that train, on the cluster."""

import pytest

from kit.commands import fluxperf
from slurm.cluster import SLURM

pytestmark = pytest.mark.xdist_group("slurm")


def test_run_submits_a_job_with_the_ini_options_of_the_project(project, cluster):
    project.ini(fluxperf_slurm_flags="--comment=by-hand", fluxperf_pool="npu:4")
    project.case()
    done = fluxperf("run", "cases/net.yaml", *SLURM, "--json")
    assert (done.status, done.json["cases"][0]["accelerator"]) == (0, "npu")
    (srun,) = cluster.commands("srun")
    assert "--comment=by-hand" in srun
