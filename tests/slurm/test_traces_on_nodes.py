"""A trace is put together from the ranks on several nodes."""

import pytest

from kit.traced import SCRIPTS
from slurm.cluster import SLURM

pytestmark = [pytest.mark.framework, pytest.mark.xdist_group("slurm")]


def test_a_nan_on_the_second_node_is_traced_to_its_module(project, cluster, npus):
    # The nodes have no real NPU, so the steps come from the script's log.
    command = [
        "bash",
        "-c",
        f"RANK=$NODE_RANK FAULT=$([ $NODE_RANK = 1 ] && echo nan) python {SCRIPTS}/paddle_faults.py",
    ]
    reader = {"pattern": r"step (?P<step>\d+) loss (?P<loss>\S+)"}
    project.case(command=command, devices=2, nodes=2, steps=24, timeout="5m", reader=reader)
    project.run(*SLURM, "--npus", "2", "--fluxperf-explain")
    loss = project.result["explanation"]["loss"]
    assert (loss["rank"], loss["step"], loss["module"]) == (1, 19, "blocks.1.act")
