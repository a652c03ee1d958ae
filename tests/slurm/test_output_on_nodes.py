"""Output files are followed on each node of a job."""

import pytest

from kit.scripted import scripted
from slurm.cluster import SLURM

pytestmark = pytest.mark.xdist_group("slurm")
# It returns at once, and leaves the trainer and a monitor behind.
SCRIPT = """
nohup python train.py $NODE_RANK > train_$NODE_RANK.log 2>&1 &
while :; do date; sleep 0.1; done > watch_$NODE_RANK.log &
"""


def test_trainers_are_waited_for_and_a_crash_on_the_second_node_counts(project, cluster, npus):
    after = {"evaluate": ["sh", "-c", "echo top1: 7 >> evaluations; cat evaluations"]}
    keys = {"devices": 2, "nodes": 2, "timeout": "2m", "after": after, "tolerance": {"top1": "1%"}}
    scripted(project, SCRIPT, env={"PAUSE": "0.05"}, **keys)
    project.record(*SLURM, "--npus", "2")
    assert (project.baseline["last_step"], project.baseline["metrics"]) == (20, {"top1": 7})
    assert (project.result["metrics"]["last_loss"], (project.path / "cases/evaluations").read_text()) == (
        1.1,
        "top1: 7\n",
    )
    project.run(*SLURM, "--npus", "2", EACH="assert step * rank < 9")
    assert project.result["headline"].endswith("AssertionError (in cases/train_1.log)")
