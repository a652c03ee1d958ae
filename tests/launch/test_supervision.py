"""Nothing outlives its case, and nothing else is touched."""

import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from kit.processes import CHILDREN, alive, reported
from kit.project import wait_until
from pytest_fluxperf.devices.pool import PoolRequest, choose_pool, is_leased
from pytest_fluxperf.launch import supervisor
from pytest_fluxperf.launch.executor import Launch, Request
from pytest_fluxperf.launch.local import LocalExecutor
from pytest_fluxperf.launch.supervised import Supervised
from pytest_fluxperf.launch.supervisor import orphans, tree
from pytest_fluxperf.observer import Observer

HANG = "def wait_for_peers():\n    Path(os.environ['STARTS'] + '.hung').touch()\n    time.sleep(600)\nwait_for_peers()"


def survivors(project):
    pids = reported(project.path / "pids")
    assert pids
    return list(filter(alive, pids))


def test_leftovers_of_a_successful_run_are_ended_and_a_bystander_is_not(project):
    bystander = subprocess.Popen(["sleep", "600"])
    try:
        project.case(env={"BEFORE": CHILDREN})
        project.record().stdout.fnmatch_lines(["warning: *it left 2 processes running*"])
        assert not survivors(project)
        assert bystander.poll() is None
    finally:
        bystander.kill()
        bystander.wait()


def test_lease_is_freed_only_once_a_process_that_ignores_term_is_killed(project, npus):
    project.case("a", env={"BEFORE": CHILDREN, "CHILDREN": "deaf"})
    check = "assert not any(os.path.exists(f'/proc/{pid}') for pid in Path('../pids').read_text().split())"
    project.case("b", env={"BEFORE": check})
    project.record("--npus", "1")
    assert not survivors(project)


def test_term_comes_first_and_leaves_time_to_clean_up(project):
    tidy = "signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.3), print('tidied'), os._exit(0)))"
    project.case(stop_after=50, steps=None, env={"BEFORE": tidy, "AFTER": "time.sleep(600)"})
    project.record()
    assert (project.output / "net_bs1_fp32_1p/train.log").read_text() == "tidied\n"


def test_timeout_ends_a_run_that_keeps_printing(project):
    project.case(timeout="1s", command=["sh", "-c", "while :; do echo busy; sleep 0.05; done"])
    project.run().stdout.fnmatch_lines(["*timed out: its 'timeout' is 1s*"])
    assert (project.result["failures"], project.result["attempts"][0]["ended_by"]) == (["timeout"], "timeout")


@pytest.mark.parametrize("spy", [True, False], ids=["py-spy", "fault handler"])
def test_stalled_run_is_ended_with_each_ranks_stack_saved(project, spy, monkeypatch, tmp_path):
    if not spy:
        (tmp_path / "py-spy").write_text("#!/bin/sh\nexit 1\n")
        (tmp_path / "py-spy").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    project.case(stall_timeout="4s", env={"AFTER": f"os.fork()\n{HANG}"})
    project.run().stdout.fnmatch_lines(["*stalled after step 50*", "*stacks: *stacks.txt"])
    folder = project.output / "net_bs1_fp32_1p"
    assert ((folder / "stacks.txt").read_text() + (folder / "train.log").read_text()).count("wait_for_peers") == 2
    assert project.result["failures"] == ["stall"]


@pytest.mark.parametrize("sign", ["report(step=1, seconds=1, loss=1)", "print('.', end='')"], ids=["steps", "output"])
def test_steps_or_output_keep_a_run_from_stalling(project, sign):
    project.case(stall_timeout="3s", env={"BEFORE": f"for _ in range(20):\n    {sign}\n    time.sleep(0.2)"})
    project.record()
    assert project.result["metrics"]["wall_seconds"] > 3


def start_hanging(project, *arguments):
    project.case("a-done", devices=2)
    project.case("b-hung", env={"BEFORE": CHILDREN, "AFTER": HANG})
    process = project.start("--npus", "2", "--update-baselines", "--junitxml=junit.xml", *arguments)
    wait_until((project.path / "starts.hung").exists)
    wait_until((project.output / "a-done_bs1_fp32_2p/result.json").exists)
    return process


@pytest.mark.parametrize("workers", ["0", "1"])
@pytest.mark.parametrize("how", ["ctrl-c", "term"])
def test_interrupt_ends_the_children_and_writes_results_and_junit(project, npus, how, workers):
    project.case("c-never")
    process = start_hanging(project, "-n", workers)
    if how == "ctrl-c":
        os.killpg(process.pid, signal.SIGINT)
    else:
        process.terminate()
    assert process.wait(60) == pytest.ExitCode.INTERRUPTED
    assert not survivors(project)
    outcomes = {name[:6]: (result["outcome"], result["failures"]) for name, result in project.results().items()}
    interrupted = ("failed", ["interrupted"])
    assert outcomes == {"a-done": ("passed", []), "b-hung": interrupted, "c-neve": interrupted}
    assert 'failures="2"' in (project.path / "junit.xml").read_text()
    assert [path.name for path in project.baselines] == ["a-done_bs1_fp32_2p.yaml"]


@pytest.mark.parametrize("workers", ["0", "1"])
def test_children_end_when_pytest_is_killed_and_the_next_run_is_not_blocked(project, npus, workers):
    start_hanging(project, "-n", workers).kill()
    wait_until(lambda: not survivors(project), 30)
    assert project.fluxperf("baselines", "accept", project.output, "a-done_bs1_fp32_2p").ret == 0
    assert project.run("--npus", "2", "-k", "done").ret == 0


def test_crashed_worker_loses_no_result_and_leaves_no_process(project, npus):
    project.case("c-later")
    process = start_hanging(project, "-n", "1")
    trainer = psutil.Process(reported(project.path / "pids")[-1])
    trainer.parent().parent().kill()
    assert process.wait(120) == 1
    assert [result["failures"] for result in project.results().values()] == [[], ["crash"], []]
    wait_until(lambda: not survivors(project), 30)


def test_detached_processes_end_before_the_next_case_when_the_supervisor_is_killed(project, npus, tmp_path):
    kill = "(output / 'envlog.0').touch(); os.kill(os.getppid(), 9); time.sleep(600)"
    project.case("a", env={"BEFORE": CHILDREN, "CHILDREN": "rank daemon deaf retitled", "AFTER": kill})
    check = "import psutil; assert not [p for p in psutil.process_iter(['status']) if p.info['status'] != 'zombie' and "
    project.case("b", env={"BEFORE": check + "str(p.pid) in Path('../pids').read_text().split()]"})
    another_run = Supervised(Launch(("sleep", "600"), {}, tmp_path, tmp_path / "log"))
    try:
        project.run("--npus", "1", "--update-baselines").stdout.fnmatch_lines(["*supervisor ended with status -9*"])
        assert another_run.wait(0) is None
    finally:
        another_run.close()
    assert [result["failures"] for result in project.results().values()] == [["crash"], []]
    assert not survivors(project)
    assert not list(project.output.rglob("envlog.0"))


def test_run_is_found_by_its_variable_on_a_host_that_refuses_the_limit(project, monkeypatch):
    monkeypatch.setattr(orphans, "_RLIMIT_LOCKS", -1)
    project.case(env={"BEFORE": CHILDREN, "CHILDREN": "rank", "AFTER": "os.kill(os.getppid(), 9); time.sleep(600)"})
    project.run()
    assert not survivors(project)


def test_device_stays_locked_while_a_process_of_a_killed_supervisor_will_not_end(npus, tmp_path, monkeypatch):
    # KILL has no effect here, as on a process that waits in a driver. The program that holds the lock can end it.
    monkeypatch.setattr(tree, "send", lambda processes, number: None)
    monkeypatch.setattr(supervisor, "KILL_WAIT", 0)
    (tmp_path / "sitecustomize.py").write_text(
        f"import os, time\nwhile not os.path.exists('{tmp_path}/go'): time.sleep(0.02)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    pool = choose_pool(PoolRequest("npu", count=1))
    executor, launch = (
        LocalExecutor(pool, 0),
        Launch(("sh", "-c", "kill -9 $PPID; exec sleep 60"), {}, tmp_path, tmp_path / "log"),
    )
    try:
        with executor.acquire(Request(1), Observer()) as lease:
            process = executor.start(lease, [launch])
            (survivor,) = process.wait(60).survivors
            process.close()
        assert is_leased(pool.devices[0])
    finally:
        (tmp_path / "go").touch()
    wait_until(lambda: not is_leased(pool.devices[0]))
    assert not alive(survivor)


def test_script_that_signals_its_own_group_reaches_nothing_of_ours(project):
    project.case(command=["sh", "-c", "kill 0"])
    project.run().stdout.fnmatch_lines(["*was killed by SIGTERM*"])


@pytest.mark.slow
def test_flood_of_binary_output_with_no_newline_costs_bounded_memory(project):
    flood = "data = bytes(byte for byte in range(256) if byte not in b'\\r\\n') * 4128\n"
    flood += "for _ in range(1024): os.write(1, data)\n"
    peak = (
        "print(Path(f'/proc/{os.getppid()}/status').read_text(), file=open(os.environ['STARTS'] + '.supervisor', 'w'))"
    )
    project.case(env={"BEFORE": f"{flood}{peak}\nsys.exit(3)"})
    project.write(
        "conftest.py", "def pytest_unconfigure():\n    open('own', 'w').write(open('/proc/self/status').read())"
    )
    assert project.start("--junitxml=junit.xml").wait(600) == 1
    log = project.output / "net_bs1_fp32_1p/train.log"
    size = log.stat().st_size
    log.unlink()
    assert size >= 10**9
    for status in ("own", "starts.supervisor"):
        assert int((project.path / status).read_text().split("VmHWM:")[1].split()[0]) < 200_000
    assert (project.path / "junit.xml").stat().st_size < 50_000


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("no small file system can be mounted here")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_full_output_disk_is_a_clear_error_and_nothing_is_recorded(project, small_disk):
    project.case(env={"AFTER": "print('x' * 1_000_000)"})
    done = project.run("--update-baselines", f"--fluxperf-output={small_disk}")
    assert done.ret == 1
    done.stdout.fnmatch_lines(["*cannot write *train.log: No space left on device*"])
    done.stdout.no_fnmatch_line("*INTERNALERROR*")
    assert not project.baselines


def test_full_baseline_disk_is_a_clear_error_and_damages_no_baseline(project, small_disk):
    project.ini(fluxperf_baselines=small_disk)
    project.case()
    project.record()
    (baseline,) = Path(small_disk).glob("*/*")
    before = baseline.read_bytes()
    subprocess.run(f"cat /dev/zero > {small_disk}/filler", shell=True, capture_output=True)
    done = project.run("--update-baselines", SECONDS=2)
    done.assert_outcomes(failed=1)
    done.stdout.fnmatch_lines(["*cannot write *.yaml: No space left on device*"])
    assert [(path, path.read_bytes()) for path in baseline.parent.iterdir()] == [(baseline, before)]
