"""The commands that train, on the cluster."""

import pytest

from kit.commands import fluxperf
from kit.histories import NET, WRONG_LOSS, History
from slurm.cluster import SLURM

pytestmark = pytest.mark.xdist_group("slurm")


def test_run_submits_a_job_with_the_ini_options_of_the_project(project, cluster):
    project.ini(fluxperf_slurm_flags="--comment=by-hand", fluxperf_pool="npu:4")
    project.case()
    done = fluxperf("run", "cases/net.yaml", *SLURM, "--json")
    assert (done.status, done.json["cases"][0]["accelerator"]) == (0, "npu")
    (srun,) = cluster.commands("srun")
    assert "--comment=by-hand" in srun


def test_bisect_keeps_one_job_for_its_runs_and_goes_on_after_that_was_cancelled(project, cluster):
    cancel = "if run == 4 and step == 1: os.system('scancel $SLURM_JOB_ID'); time.sleep(60)"
    history = History(project)
    commits = history.grow(5, {1: {"cancel": cancel}, 3: {"bug": WRONG_LOSS}})
    arguments = ("--good", commits[1], "--npus", "1", *SLURM, "--json")
    cancelled = history.bisect(*arguments)
    assert (cancelled.status, project.starts) == (1, 4)
    assert "the same command goes on from here" in cancelled.err
    assert fluxperf("bisect", NET, *arguments).json["commits"] == [commits[3]]
    assert len(cluster.commands("srun")) == 2
    assert history.checkouts == []
