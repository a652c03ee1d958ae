"""Two sides take turns within one job."""

import pytest

from kit.compared import MEET, compare, compared_case, notes, verdict
from kit.revisions import Repo, case_text, training
from slurm.cluster import SLURM

pytestmark = pytest.mark.xdist_group("slurm")


def test_all_nodes_take_each_turn_together(project, cluster, npus):
    each = "time.sleep(0.01 * rank); in_turns and step in (5, 8, 9, 12) and note(os.environ['SIDE'])"
    env = {"EACH": f"{each}\n{MEET}", "SECONDS": "0.6 if ours else 0.5"}
    compared_case(project, devices=2, nodes=2, timeout="1m", env=env, measure={"window": [5, 12]})
    compare(project, *SLURM, "--npus", "2", "--fluxperf-budget", "3")
    assert verdict(project) == (["throughput"], "slower", 3, "turns")
    assert "".join(notes(project)[:16]) in ("aaaabbbbbbbbaaaa", "bbbbaaaaaaaabbbb")
    assert len(cluster.commands("srun")) == 1


def test_another_revision_runs_its_own_code_on_the_nodes(project, cluster, npus):
    repo = Repo(project.path)
    script = training("import os\nfrom model import LOSS\nos.environ['NODE_RANK'] == '0' or exit()")
    repo.commit({"cases/net.yaml": case_text(devices=2, nodes=2), "train.py": script, "model.py": "LOSS = 1"})
    repo.write({"model.py": "LOSS = 2"})
    project.run(*SLURM, "--npus", "2", "--fluxperf-against", "main", "--fluxperf-budget", "3")
    assert verdict(project) == (["loss"], "same", 3, "runs")


def test_a_crash_on_the_second_node_ends_the_round_on_both(project, cluster, npus):
    each = "if ours and in_turns and step == 6 and rank == 1 and note('') == 2: raise ValueError('on the second node')"
    env = {"EACH": f"{each}\n{MEET}"}
    compared_case(project, devices=2, nodes=2, timeout="1m", env=env, measure={"window": [5, 12]})
    compare(project, *SLURM, "--npus", "2", "--fluxperf-budget", "3").stdout.fnmatch_lines(["*on the second node*"])
    assert project.result["failures"] == ["crash"]
