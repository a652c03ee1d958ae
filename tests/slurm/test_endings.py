"""Jobs that are cancelled, preempted or lose a node."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from kit.project import wait_until
from pytest_fluxperf.launch.slurm import relay
from slurm.cluster import SLURM
from slurm.scenes import hanging, is_running, node_of, wait_for_step_9

pytestmark = pytest.mark.xdist_group("slurm")


def run_while(project, mishap, *arguments):
    with ThreadPoolExecutor(1) as thread:
        happening = thread.submit(mishap)
        done = project.run(*SLURM, "--npus", "2", "--update-baselines", *arguments)
        happening.result()
    return done


def endings(project):
    return [attempt["ended_by"] for attempt in project.result["attempts"]]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_ended_pytest_takes_its_running_and_queued_jobs_and_no_others(project, cluster, number):
    other = cluster.occupy("--nodelist=n1", "--gres=npu:4", "--job-name=fluxperf-net_bs1_fp32_4p")
    project.case(devices=4, matrix={"batch_size": [1, 2]}, env=hanging(2))
    pytest_run = project.start(*SLURM, "--npus", "8", "-n", "2")
    wait_for_step_9(project)
    wait_until(lambda: cluster.jobs("PENDING"))
    os.killpg(pytest_run.pid, number)
    status = pytest_run.wait(120)
    wait_until(lambda: cluster.jobs() == [other])
    assert not is_running(project, 1)
    assert project.starts == 1
    if number == signal.SIGINT:
        assert status == pytest.ExitCode.INTERRUPTED
        assert [result["failures"] for result in project.results().values()] == [["interrupted"]] * 2


def test_job_that_someone_cancels_is_not_submitted_again(project, cluster):
    def cancel():
        wait_for_step_9(project)
        cluster.ask("scancel", *cluster.jobs("RUNNING"))

    project.case(env=hanging(1))
    run_while(project, cancel).stdout.fnmatch_lines(["*its job * on n? was cancelled after step 9*"])
    assert (project.result["failures"], project.starts) == (["interrupted"], 1)


def test_job_that_someone_cancels_in_the_queue_is_not_submitted_again(project, cluster):
    project.ini(fluxperf_slurm_flags="--hold", fluxperf_slurm_queue_timeout="1m")
    project.case()
    done = run_while(project, lambda: cluster.ask("scancel", *wait_until(cluster.jobs)))
    done.stdout.fnmatch_lines(["*its job * was cancelled in the queue"])
    assert (project.result["failures"], len(cluster.commands("srun"))) == (["interrupted"], 1)


def test_node_lost_before_the_run_began_is_left_for_another(project, cluster, npus):
    def lose():
        node = wait_until(lambda: asked.exists() and asked.read_text().strip())
        cluster.kill(node)
        cluster.notice(node)

    asked, usual = project.path / "asked", (npus.folder / "npu-smi").read_text()
    npus.script(f"[ ! -e {asked} ] && hostname > {asked} && sleep 600\n{usual}")
    project.case()
    done = run_while(project, lose)
    done.assert_outcomes(passed=1)
    done.stdout.fnmatch_lines(["*lost a node before the run began, so it was submitted again"])


def test_node_lost_in_mid_run_is_retried_and_leaves_no_trace_in_the_baseline(project, cluster):
    def lose():
        wait_for_step_9(project)
        node_of(project, 2)
        cluster.kill("n2")
        cluster.notice("n2")
        cluster.boot("n2")

    project.case(devices=2, nodes=2, timeout="5m", env={**hanging(2), "SECONDS": "5 if run <= 2 else 0.5"})
    done = run_while(project, lose)
    done.assert_outcomes(passed=1)
    done.stdout.fnmatch_lines(["*attempt 1: its job * on n1, n2 lost a node after step 9, so it was retried"])
    assert (endings(project), project.result["noisy"]) == (["lost", "exit"], False)
    assert project.baseline["throughput"] == [4]


def test_node_that_falls_silent_is_left_before_slurm_notices(project, cluster, monkeypatch):
    def lose():
        wait_for_step_9(project)
        cluster.kill(node_of(project, 1))
        wait_until(lambda: cluster.commands("scancel"))
        monkeypatch.setattr(relay, "SILENCE_SECONDS", usual)

    usual = relay.SILENCE_SECONDS
    monkeypatch.setattr(relay, "SILENCE_SECONDS", 3 * relay.HEARTBEAT_SECONDS)
    project.case(env=hanging(1))
    run_while(project, lose).assert_outcomes(passed=1)
    assert node_of(project, 1) != node_of(project, 2)


def test_preempted_job_is_retried_once_and_is_no_regression(project, cluster):
    def preempt():
        for attempt in ("", "attempt-2/"):
            wait_for_step_9(project, attempt)
            cluster.ask("srun", "--partition=urgent", "--nodes=2", "--exclusive", "true")

    project.case(xfail="it is slow", env=hanging(3))
    done = run_while(project, preempt)
    done.stdout.fnmatch_lines(["*its job * was preempted after step 9*"])
    assert (project.result["outcome"], project.result["failures"]) == ("failed", ["no-devices"])
    assert endings(project) == ["lost", "lost"]
    assert not project.baselines


def test_suspended_job_is_retried_since_the_pause_would_count_as_slowness(project, cluster):
    def suspend():
        wait_for_step_9(project)
        cluster.ask("scontrol", "suspend", *cluster.jobs("RUNNING"))

    project.case(env=hanging(1))
    done = run_while(project, suspend)
    done.assert_outcomes(passed=1)
    done.stdout.fnmatch_lines(["*was suspended after step 9, so it was retried"])
