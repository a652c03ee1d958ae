"""One training across two nodes, each with an address of its own."""

import shutil
from importlib.util import find_spec

import pytest

from kit.project import REPOSITORY
from slurm.cluster import SLURM
from slurm.scenes import FOLLOW

pytestmark = pytest.mark.xdist_group("slurm")


def needs(module):
    return pytest.mark.skipif(not find_spec(module), reason=f"needs {module}")


@pytest.fixture
def two_cores(cluster):
    """The nodes share the machine's cores, and would both be given the first."""
    cluster.occupy("--nodelist=n2")


@pytest.mark.framework
@needs("diffusers")
@pytest.mark.slow
def test_kontext_across_two_nodes_matches_its_two_device_baseline(project, two_cores):
    case = "Flux-Kontext-tiny_bs2_fp32_2p"
    for name in ("cases/kontext.yaml", "cases/_ascend.yaml", "cases/_zero2.yaml", f"baselines/cpu/{case}.yaml"):
        (project.path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY / name, project.path / name)
    spread = ("--fluxperf-set", "nodes=2", "--fluxperf-set", "devices=2")
    project.run(*SLURM, "--cpus", "2", "-k", case, *spread).assert_outcomes(passed=1)
    result = project.result
    assert (result["baseline"], result["attempts"][0]["hosts"]) == (f"cpu/{case}.yaml", ["n1", "n2"])
    assert {check["metric"] for check in result["checks"] if check["passed"]} == {"final_loss", "loss_curve"}


@pytest.mark.framework
@needs("torch")
def test_torchrun_joins_the_nodes_and_a_crash_on_the_second_is_diagnosed(project, two_cores):
    script = """
        import socket, torch, torch.distributed as dist
        from pytest_fluxperf.probe import Probe
        dist.init_process_group("gloo")
        host, rank = socket.gethostname(), dist.get_rank()
        assert host == f"n{rank + 1}"
        dist.all_reduce(loss := torch.tensor(rank + 1.0))
        Probe(dist.get_world_size()).step(loss=loss)
        dist.barrier()
        {"n1": dist.barrier}[host]()
    """
    project.write("cases/train.py", script)
    project.case(command="train.py", launcher="torchrun", devices=2, nodes=2, steps=3, timeout="5m")
    done = project.run(*SLURM, "--cpus", "2")
    done.stdout.fnmatch_lines(["*: crashed with exit status 1: KeyError: 'n2' (on n2, in train.1.log)"])
    assert (project.result["metrics"]["last_loss"], len(project.result["attempts"])) == (3, 1)


@pytest.mark.framework
@needs("paddle")
def test_paddle_s_launcher_joins_the_nodes(project, two_cores):
    script = """
        import socket, paddle, paddle.distributed as dist
        from pytest_fluxperf.probe import Probe
        dist.init_parallel_env()
        assert socket.gethostname() == f"n{dist.get_rank() + 1}"
        total = paddle.to_tensor([dist.get_rank() + 1.0])
        dist.all_reduce(total)
        Probe(dist.get_world_size()).step(seconds=1, loss=total.item())
        dist.barrier()
    """
    project.write("cases/train.py", script)
    project.case(command="train.py", launcher="paddle", devices=2, nodes=2, steps=1, timeout="5m")
    project.record(*SLURM, "--cpus", "2")
    assert project.baseline["final_loss"] == 3


def test_node_that_only_lost_its_peer_is_not_blamed_though_it_ends_first(project, cluster):
    crash = """
if os.environ["NODE_RANK"] == "0":
    raise RuntimeError("Connection closed by peer")
while "peer" not in (output / "train.log").read_text():
    time.sleep(0.05)
time.sleep(0.5)
raise RuntimeError("NPU out of memory")
"""
    project.case(devices=2, nodes=2, env={"BEFORE": crash})
    project.run(*SLURM, "--npus", "2").stdout.fnmatch_lines(["*ran out of memory (on n2, in train.1.log)"])
    assert project.result["failures"] == ["out-of-memory"]


def test_launcher_s_failure_on_the_second_node_is_seen_behind_an_exit_status_of_0(project, cluster):
    failure = "Traceback (most recent call last):\\n  File 'run.py', line 1\\nChildFailedError: rank 1"
    project.case(devices=2, nodes=2, env={"BEFORE": f'os.environ["NODE_RANK"] == "1" and print("{failure}"){FOLLOW}'})
    project.run(*SLURM, "--npus", "2").stdout.fnmatch_lines(["*exited with 0, but*(on n2, in train.1.log)"])
    assert project.result["failures"] == ["crash"]


def test_steps_are_read_from_the_last_node_s_log_and_a_quiet_node_is_no_stall(project, cluster):
    script = """
        import os, time
        for step in range(1, 51):
            time.sleep(0.1)
            if os.environ["NODE_RANK"] == "1":
                print(f"it {step} loss 2 took 0.5")
    """
    project.write("cases/train.py", script)
    reader = {"pattern": r"it (?P<step>\d+) loss (?P<loss>\S+) took (?P<seconds>\S+)"}
    project.case(command="train.py", devices=4, nodes=2, reader=reader, stall_timeout="4s")
    done = project.record(*SLURM, "--npus", "4")
    done.stdout.fnmatch_lines(["net_bs1_fp32_4p: step */50*"])
    assert (project.result["devices"], project.result["metrics"]["throughput"]) == ([0, 1, 0, 1], 8)


def test_run_that_is_quiet_on_every_node_has_stalled(project, cluster):
    project.case(devices=2, nodes=2, stall_timeout="1s", env={"BEFORE": f"{FOLLOW}time.sleep(600)"})
    project.run(*SLURM, "--npus", "2")
    assert project.result["failures"] == ["stall"]
