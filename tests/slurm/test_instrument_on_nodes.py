"""The instrument reports from each node of a job."""

import pytest

from kit.instrumented import SCRIPTS
from slurm.cluster import SLURM

pytestmark = pytest.mark.xdist_group("slurm")


def test_a_nan_on_the_second_node_fails_the_case(project, cluster, npus):
    command = ["python", str(SCRIPTS / "no_framework.py"), "50"]
    project.case(command=command, devices=2, nodes=2, timeout="2m", instrument=True, env={"NAN_AT": "1:7"})
    project.run(*SLURM, "--npus", "2", "--update-baselines")
    assert project.result["failures"] == ["non-finite"]
    assert "at step 7" in project.result["headline"]
