"""Several variants in one job."""

import pytest

from kit.variants import check_two_variants
from pytest_fluxperf.launch.slurm.executor import SlurmExecutor
from pytest_fluxperf.launch.slurm.submission import Cluster
from slurm.scenes import FOLLOW

pytestmark = pytest.mark.xdist_group("slurm")


@pytest.mark.parametrize("nodes", [1, 2])
def test_two_variants_run_in_one_job_that_has_time_for_each_run(project, cluster, tmp_path, nodes):
    def job_has_time_for_three_runs():
        # Each run has its 10 minutes, its cooldown and 2 minutes to spare. The wait for devices adds 1 minute.
        assert cluster.ask("squeue", "--noheader", "--format=%l") == "38:00"

    executor = SlurmExecutor(Cluster("npu", "npu"), 8, tmp_path)
    check_two_variants(project, executor, job_has_time_for_three_runs, devices=2, nodes=nodes, env={"BEFORE": FOLLOW})
    assert len(cluster.commands("srun")) == 1
