"""A trainer is waited for. Other leftovers are ended, and their output does not keep a run alive."""

import pytest

from kit.processes import alive, reported
from kit.scripted import scripted
from pytest_fluxperf.runner.watching import trainer_watch

CHATTER = "import time\nwhile True: print('chip 0: 55 C'); time.sleep(0.05)"
LEFTOVERS = {
    "python": 'python -c "$CHATTER" > side.log 2>&1 &',
    "own output": 'python -c "$CHATTER" &',
}


@pytest.fixture(autouse=True)
def _little_patience(monkeypatch):
    monkeypatch.setattr(trainer_watch, "_SHORTEST_PATIENCE", 0.3)


def with_leftover(project, leftover, script, env, **keys):
    scripted(project, f"{leftover}\necho $! > ../pids\n{script}", env={"CHATTER": CHATTER, **env}, timeout="1m", **keys)


def test_trainer_is_waited_for_when_its_script_has_returned(project):
    env = {"BEFORE": "time.sleep(0.7)", "AFTER": "time.sleep(0.7); open('saved', 'w')"}
    with_leftover(project, LEFTOVERS["python"], "nohup python train.py > out.log 2>&1 &", env)
    project.record().stdout.fnmatch_lines(["*it left 1 process running*"])
    assert (project.baseline["last_step"], (project.path / "cases/saved").exists()) == (20, True)
    assert project.result["metrics"]["wall_seconds"] > 1.4
    assert not any(map(alive, reported(project.path / "pids")))


def test_trainer_that_writes_the_steps_file_is_waited_for(project, monkeypatch):
    monkeypatch.setattr(trainer_watch, "_SHORTEST_PATIENCE", 30)
    project.case(env={"EACH": "if step == 1 and os.fork(): os._exit(0)\ntime.sleep(0.015)"})
    project.record()
    assert project.baseline["last_step"] == 50


@pytest.mark.parametrize("ending", ["raise KeyError", "os._exit(0)"])
def test_leftover_is_not_waited_for_once_the_trainer_has_died(project, ending):
    env = {"EACH": f"if step == 9: {ending}", "PAUSE": "0.02"}
    with_leftover(project, LEFTOVERS["python"], "python train.py > out.log 2>&1 &", env)
    project.run()
    assert project.result["failures"] == ["crash" if "raise" in ending else "incomplete"]


def test_trainer_is_waited_for_after_a_helper_and_its_exit_status_counts(project):
    project.write("cases/make_train_list.py", "import time; time.sleep(0.1)")
    script = "python make_train_list.py; cp train.py main.py; python main.py > out.log 2>&1 &"
    scripted(project, script, env={"BEFORE": "time.sleep(0.5)", "AFTER": "sys.exit('cannot save')"})
    project.run("--update-baselines")
    assert project.result["headline"] == "its trainer crashed with exit status 1 (in cases/out.log)"


def test_leftover_is_not_waited_for_where_the_last_step_is_unknown(project):
    project.write("cases/main.py", "import time\nfor n in range(1, 9): print(f'it {n} cost {1 / n}'); time.sleep(0.03)")
    reader = {"pattern": r"it (?P<step>\d+) cost (?P<loss>\S+)"}
    with_leftover(project, LEFTOVERS["own output"], "python main.py", {}, reader=reader)
    project.record()
    assert project.result["attempts"][0]["ended_by"] == "exit"


@pytest.mark.parametrize("leftover", LEFTOVERS.values(), ids=LEFTOVERS)
def test_only_a_trainers_output_resets_the_stall_timeout(project, leftover):
    env = {"EACH": "step == 9 and time.sleep(600)"}
    with_leftover(project, leftover, "python train.py > out.log 2>&1", env, stall_timeout="1s")
    project.run().stdout.fnmatch_lines(["*stalled after step 8*"])


def test_trainer_that_hangs_before_its_first_step_stalls_beside_a_monitor(project):
    env = {"BEFORE": "time.sleep(600)"}
    with_leftover(project, LEFTOVERS["python"], "python train.py > out.log 2>&1 &", env, stall_timeout="1s")
    project.run()
    assert project.result["failures"] == ["stall"]


def test_redirected_output_before_and_after_the_steps_keeps_a_run_from_stalling(project):
    busy = "import time\nfor _ in range(13): print('busy'); time.sleep(0.1)"
    script = 'python train.py > out.log 2>&1; python -c "$BEFORE" > eval.log'
    scripted(project, script, stall_timeout="1s", env={"BEFORE": busy})
    project.record()
    assert project.result["metrics"]["wall_seconds"] > 2.6
