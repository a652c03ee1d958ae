"""With a file for each rank, a crash or a NaN in any of them counts, though the script exits with 0."""

import os
import re

import pytest

from kit.project import TRAINER
from kit.scripted import RANKS, UNCLEAR, scripted

HANDLED = """
import traceback
try:
    import apex_that_is_missing
except ImportError:
    traceback.print_exc()
"""
KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
SILENT = "prints = not rank\n"
ONE_FILE = RANKS.replace("train_$rank", "train")


@pytest.mark.parametrize(
    ("script", "env", "failure", "headline"),
    [
        (RANKS, {"BEFORE": "assert not rank"}, "crash", "AssertionError (in cases/train_1.log)"),
        (RANKS, {"AFTER": "assert not rank"}, "crash", "AssertionError (in cases/train_1.log)"),
        (RANKS, {"BEFORE": SILENT, "EACH": "assert step * rank < 9"}, "crash", "(in cases/train_1.log)"),
        (RANKS, {"EACH": "if rank and step == 7: loss = float('nan')"}, "non-finite", "nan at step 7"),
        (RANKS, {"EACH": "if rank and step == 7: os._exit(0)", "PAUSE": "0.02"}, "incomplete", "rank ended at step 6"),
        (RANKS, {"BEFORE": SILENT + "if rank: time.sleep(0.1); os.kill(os.getpid(), 9)"}, "crash", "Killed"),
        (RANKS.replace("2>&1", ""), {"BEFORE": "assert not rank", "PAUSE": "0.02"}, "crash", "AssertionError"),
        (RANKS.replace("train.py", "train${rank#0}.py"), {}, "crash", "can't open file"),
        (RANKS.replace("python", "python${rank#0}"), {}, "crash", "failed to run command"),
        (RANKS + "; exit 3", {"BEFORE": "raise MemoryError"}, "out-of-memory", "(in cases/train_0.log)"),
        (RANKS.replace("2>&1", "2>&1 < /dev/null"), {"BEFORE": "raise KeyError"}, "crash", "KeyError"),
        (ONE_FILE, {"BEFORE": SILENT, "PAUSE": "0.02", "EACH": "assert step * rank < 9"}, "crash", "AssertionError"),
        (
            ONE_FILE.replace("> ", ">> "),
            {"BEFORE": SILENT, "PAUSE": "0.02", "EACH": "assert step * rank < 9"},
            "crash",
            "AssertionError",
        ),
    ],
    ids=[
        *("at once", "at the end", "silent rank", "nan", "without a word", "killed", "errors not redirected"),
        *("no script", "no interpreter", "exit status", "all ranks", "one file", "one file that is appended to"),
    ],
)
def test_broken_rank_fails_the_case(project, script, env, failure, headline):
    scripted(project, script, env=env)
    project.run("--update-baselines")
    assert project.result["failures"] == [failure]
    assert headline in project.result["headline"]


def test_rank_that_is_gone_between_two_scans_is_found_beside_the_others(project, npus):
    crash = "printf 'Traceback (most recent call last):\\nOSError: gone\\n' > $here/train_1.log"
    scripted(project, f"here={UNCLEAR}\n{crash}\npython train.py > $here/train_0.log", devices=2, env={"PAUSE": "0.02"})
    project.run("--update-baselines", "--npus", "2")
    assert project.result["headline"].endswith("OSError: gone (in cases/train_1.log)")


@pytest.mark.skipif(KERNEL < (6, 15), reason="an older Linux tells only a parent the exit status")
def test_exit_status_of_a_silent_rank_counts(project):
    scripted(project, RANKS, env={"BEFORE": SILENT, "PAUSE": "0.02", "AFTER": "os._exit(rank * 3)"})
    project.run("--update-baselines")
    assert project.result["headline"] == "its trainer crashed with exit status 3 (in cases/train_1.log)"


@pytest.mark.parametrize(
    "script",
    [
        "AFTER=1/0 python $0 50 > out.log 2>&1; echo done >> out.log",
        "python $0 50 > 0.log & EACH=1/0 python $0 50 > 1.log 2>&1; wait",
    ],
    ids=["line after the crash", "second rank"],
)
def test_files_are_searched_also_where_the_steps_file_gives_the_steps(project, script):
    project.case(
        command=["bash", "-c", script, str(TRAINER)], env={"BEFORE": "time.sleep(0.1)", "EACH": "time.sleep(0.005)"}
    )
    project.run("--update-baselines")
    assert project.result["failures"] == ["crash"]


def test_crash_of_a_rank_is_named_when_the_others_hang(project):
    scripted(project, RANKS, stall_timeout="1s", env={"EACH": "if step == 9: assert not rank; time.sleep(600)"})
    project.run()
    assert project.result["failures"] == ["crash", "stall"]


def test_crash_of_a_rank_counts_in_a_run_that_is_stopped(project):
    env = {"BEFORE": SILENT + "assert not rank; time.sleep(0.5)", "AFTER": "time.sleep(600)", "PAUSE": "0.02"}
    scripted(project, RANKS, stop_after=15, env=env)
    project.run("--update-baselines")
    assert project.result["failures"] == ["crash"]


def test_crash_of_the_evaluation_after_the_training_fails_the_case(project):
    scripted(project, "python train.py > out.log; python -c 'open(\"none.pt\")' > eval.log 2>&1; true")
    project.run("--update-baselines")
    assert project.result["headline"].endswith("'none.pt' (in cases/eval.log)")


@pytest.mark.parametrize(
    ("script", "env"),
    [
        (RANKS, {"BEFORE": HANDLED}),
        (RANKS, {"BEFORE": SILENT + HANDLED, "PAUSE": "0.03"}),
        (ONE_FILE.replace("> ", ">> "), {"BEFORE": SILENT + HANDLED + "time.sleep(0.3)"}),
        ("python train.py > out.log 2> errors.log", {"BEFORE": HANDLED, "PAUSE": "0.03"}),
        ("python train.py > out.log", {"BEFORE": HANDLED, "PAUSE": "0.03"}),
        ("python -c 'import apex_that_is_missing' > check.log 2>&1; sleep 0.02; python train.py > out.log", {}),
    ],
    ids=["each rank", "silent rank", "one file", "errors apart", "errors not redirected", "helper before"],
)
def test_traceback_after_which_the_training_went_on_is_no_crash(project, script, env):
    scripted(project, script, env=env)
    project.record()
    assert project.baseline["last_step"] == 20
