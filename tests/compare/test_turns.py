"""How the two sides share their devices, and what makes them run one after the other instead."""

import json
import signal
import sys
from itertools import groupby

import psutil
import pytest

from kit.compared import SCRIPT, compare, compared_case, notes, verdict
from kit.project import wait_until

ONE_ROUND = ("--fluxperf-budget", "1")
NOTE_STEPS = "in_turns and note(f'{os.environ[\"SIDE\"]} {step}')"


def test_the_sides_take_turns_in_balanced_order_with_all_their_ranks(project):
    ranks = f"for r in 0 1; do RANK=$r WORLD_SIZE=2 {sys.executable} {SCRIPT} 12 & done; wait"
    env = {
        "EACH": f"time.sleep(0.01 * rank); {NOTE_STEPS}",
        "BEFORE": "rank or print(os.environ['MASTER_PORT'], os.getenv('PYTHONHASHSEED'))",
    }
    compared_case(project, command=["bash", "-c", ranks], devices=2, env=env, measure={"window": [3, 6]})
    compare(project, "--cpus", "2", *ONE_ROUND)
    second, first = dict.fromkeys(line[0] for line in notes(project)[8:])
    # A side that has been told to end may get a little further.
    turns = [(line, len(list(ranks))) for line, ranks in groupby(notes(project)[8:24])]
    order = [(second, 3), (first, 3), (first, 4), (second, 4), (second, 5), (first, 5), (first, 6), (second, 6)]
    assert turns == [(f"{side} {step}", 2) for side, step in order]
    ports, seeds = zip(
        *(log.read_text().split()[:2] for log in project.output.glob("*/round-1/*/train.log")), strict=True
    )
    assert (len(set(ports)), len(set(seeds)), seeds[0].isdecimal()) == (2, 1, True)


def test_the_waiting_sides_loader_is_stopped(project):
    """Each side's loader writes all the time. While one side steps, the other's loader must write nothing."""
    loader = "import subprocess; beats = os.environ['NOTES'] + os.environ['SIDE']; open(beats, 'w').close()\n"
    loader += (
        "subprocess.Popen(['sh', '-c', f'while :; do echo >> {beats}; sleep 0.002; done'], start_new_session=True)"
    )
    each = """
if in_turns and step in (5, 9):
    other = os.environ['NOTES'] + 'ab'[ours]
    before = os.path.getsize(other)
    time.sleep(0.1)
    note(os.path.getsize(other) - before)
"""
    compared_case(project, env={"BEFORE": loader, "EACH": each}, measure={"window": [3, 10]})
    compare(project, *ONE_ROUND)
    assert verdict(project)[3] == "turns"
    assert notes(project) == ["0"] * 4


def test_a_loader_that_waits_for_its_files_gains_nothing_from_the_other_sides_turn(project):
    """The loader of ours takes 18 ms for a batch, and has one ready after each wait. A step takes 10 ms."""
    before = "import threading; threading.Thread(target=time.sleep, args=[60], daemon=True).start()\n"
    before += "is_ready = lambda: in_turns and recorder.waits_for_the_device(step - 1)"
    compared_case(project, steps=24, env={"BEFORE": before, "SECONDS": "0.018 if ours and not is_ready() else 0.010"})
    compare(project)
    assert verdict(project) == (["throughput"], "slower", 3, "turns")
    assert project.result["comparison"]["change"] == pytest.approx(10 / 18 - 1)


@pytest.mark.parametrize(
    ("each", "least"),
    [
        # Ours waits for the device in each step, as `.item()` does, so its host and its device no longer overlap.
        (
            "now += 0.01; device_busy_until = max(now, device_busy_until) + 0.01\nif ours: now = device_busy_until",
            0.3,
        ),
        # Ours gives the device twice the work, and its host never waits for it.
        ("now += 0.001; device_busy_until = max(now, device_busy_until) + (0.02 if ours else 0.01)", 0.45),
    ],
)
def test_on_an_accelerator_neither_a_wait_for_the_device_nor_its_backlog_is_hidden(project, npus, each, least):
    compared_case(project, steps=24, env={"EACH": each, "SECONDS": "0"}, measure={"window": [5, 24]})
    compare(project, "--npus", "1")
    assert verdict(project) == (["throughput"], "slower", 3, "turns")
    assert project.result["comparison"]["change"] < -least


def free_fixed_port():
    from pytest_fluxperf.devices.ports import take_ports

    return take_ports()[0].service


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"env": {"MEMORY": "30e9"}}, "the two sides need 60.00 GB of 64.00 GB of memory"),
        (
            {"env": {"BEFORE": "if in_turns and not ours: raise MemoryError('NPU out of memory')"}},
            "do not fit",
        ),
        ({"env": {"BEFORE": "import socket; held = socket.create_server(('127.0.0.1', PORT))"}}, "would use the port"),
        ({"env": {"BEFORE": "held = open('common.csv', 'a')"}}, "would use the file"),
        (
            {"env": {"BEFORE": "assert not in_turns or ours, 'the lock is taken'"}},
            "beside the other, a side crashed",
        ),
        ({"tolerance": {"wall_seconds": "1000%"}}, "the case gates wall_seconds"),
        ({"measure": {"window": [12, 12]}}, "its window has 1 step"),
    ],
)
def test_sides_that_cannot_take_turns_run_one_after_the_other(project, npus, keys, why):
    env = {name: text.replace("PORT", str(free_fixed_port())) for name, text in keys.get("env", {}).items()}
    compared_case(project, **{**keys, "env": {**env, "SECONDS": "0.6 if ours else 0.5"}})
    done = compare(project, "--npus", "1")
    assert verdict(project) == (["throughput"], "slower", 3, "runs")
    assert why in project.result["comparison"]["why"]
    done.stdout.fnmatch_lines([f"*in 3 rounds of whole runs; the sides did not take turns, since *{why}*"])


@pytest.mark.parametrize(("log", "mode"), [("{output_dir}/rank.log", "turns"), ("rank.log", "runs")])
def test_a_launch_script_that_redirects_its_trainer_and_returns_is_compared(project, log, mode):
    script = f"nohup {sys.executable} {SCRIPT} 12 > {log} 2>&1 &"
    # Launchers print a traceback when they are stopped.
    before = "import signal; signal.signal(signal.SIGTERM, lambda *_: 1 / 0)"
    compared_case(project, command=["bash", "-c", script], env={"BEFORE": before, "SECONDS": "0.6 if ours else 0.5"})
    compare(project)
    assert verdict(project) == (["throughput"], "slower", 3, mode)


def test_a_script_that_the_instrument_cannot_see_is_compared_by_its_own_times_in_balanced_runs(project):
    before = "open('order', 'a').write(os.environ['SIDE'])"
    project.case(env={"SIDE": "a", "BEFORE": before, "SECONDS": "0.5 + (run % 3) / 10"})
    compare(project, "--fluxperf-budget", "5")
    assert (*verdict(project)[2:], project.result["comparison"]["why"]) == (5, "runs", "the instrument sees no steps")
    order = (project.path / "cases" / "order").read_text()
    assert {order[2:6], order[6:]} <= {"abba", "baab"}


def test_a_log_whose_clock_is_too_coarse_is_never_the_same_and_does_not_spend_the_budget(project):
    line = "Steps: {step * 5}%|#| {step}/20 [00:{step // 2:02}<00:10,  2.00it/s, loss=1.5]"
    project.case(command=["python", "-c", f"for step in range(1, 21): print(f'{line}')"], steps=20)
    compare(project).stdout.fnmatch_lines(["*clock is too coarse*"])
    assert verdict(project) == (["undecided"], "undecided", 3, "runs")


def test_a_time_that_the_script_reports_is_compared_too(project):
    report = "report(metric='latency_ms', value=12 if os.environ['SIDE'] == 'a' else 10)"
    project.case(env={"SIDE": "a", "AFTER": report}, tolerance={"latency_ms": "50%"})
    compare(project).stdout.fnmatch_lines(["*16.7% slower than itself with env.SIDE=b in latency_ms *"])
    assert verdict(project) == (["throughput"], "slower", 3, "runs")


@pytest.mark.parametrize(
    ("who", "fault", "failure"),
    [("ours", "time.sleep(600)", "stall"), ("ours", "os.abort()", "crash"), ("not ours", "os._exit(0)", "undecided")],
)
def test_a_side_that_hangs_or_dies_in_a_later_round_does_not_leave_the_other_waiting(project, who, fault, failure):
    env = {"BEFORE": "start = note(os.getpid())", "EACH": f"if {who} and start > 4 and in_turns and step == 6: {fault}"}
    compared_case(project, env=env, stall_timeout="3s")
    compare(project)
    assert project.result["failures"] == [failure]
    assert not any(psutil.pid_exists(int(pid)) for pid in notes(project))


def test_a_crash_in_the_first_round_that_does_not_come_again_is_no_clash(project):
    each = "if ours and in_turns and step == 6 and note('') == 1: raise ValueError('now and then')"
    compared_case(project, env={"EACH": each})
    compare(project).stdout.fnmatch_lines(["*crashed*in round-1/ours*", "*now and then*"])
    assert project.result["failures"] == ["crash"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_stopped_process_outlives_pytest(project, number):
    compared_case(
        project,
        env={"EACH": "if in_turns and step == 1: note(os.getpid())\nif in_turns and step == 6: time.sleep(600)"},
    )
    process = project.start("--fluxperf-against-set", "env.SIDE=b")
    wait_until(lambda: (project.path / "notes").exists() and len(notes(project)) == 2)
    trainers = [psutil.Process(int(pid)) for pid in notes(project)]
    wait_until(lambda: any(trainer.status() == psutil.STATUS_STOPPED for trainer in trainers))
    process.send_signal(number)
    process.wait(60)
    wait_until(
        lambda: not any(trainer.is_running() and trainer.status() != psutil.STATUS_ZOMBIE for trainer in trainers)
    )
    if number == signal.SIGINT:
        assert project.result["failures"] == ["interrupted"]


def test_no_secret_gets_into_the_results(project):
    compared_case(project, env={"HF_TOKEN": "hf_first0123456789", "BEFORE": "print(os.environ['HF_TOKEN'])"})
    done = project.run("--fluxperf-against-set", "env.HF_TOKEN=hf_second0123456789", *ONE_ROUND)
    texts = [
        done.stdout.str(),
        json.dumps(project.result),
        *(p.read_text() for p in project.output.rglob("*.*") if p.is_file()),
    ]
    assert not any("0123456789" in text for text in texts if "<html" not in text)
