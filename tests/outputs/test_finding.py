"""A run's output is followed wherever it goes, and only what this run wrote counts."""

import subprocess

import pytest
import yaml

from kit.scripted import RANKS, UNCLEAR, copies, scripted, steps_text

REDIRECTIONS = {
    "plain": "python train.py > out.log 2>&1",
    "appended": "python train.py >> out.log",
    "nohup": "nohup python train.py &> out.log &\nwait",
    "made anew": "rm -f out.log; python train.py >> out.log",
    "emptied": ": > out.log; python train.py >> out.log",
    "tee": "python train.py 2>&1 | tee out.log > /dev/null",
    "tee that appends": "python train.py | grep --line-buffered loss | tee -a out.log > /dev/null",
    "whole script": "exec > out.log 2>&1\npython train.py",
    "process substitution": "python train.py > >(tee out.log > /dev/null)",
}


@pytest.mark.parametrize("script", REDIRECTIONS.values(), ids=REDIRECTIONS)
def test_steps_are_read_from_the_file_also_when_it_holds_the_same_from_yesterday(project, script):
    scripted(project, script)
    project.write("cases/out.log", steps_text())
    project.record()
    assert (project.baseline["last_step"], project.baseline["throughput"]) == (20, [2.0])
    assert copies(project) == {"out.log": steps_text()}


@pytest.mark.parametrize("operator", [">", ">>", "| tee -a"])
def test_file_that_the_script_does_not_name_plainly_is_found_by_its_process(project, operator):
    script = f"python train.py {operator} {UNCLEAR}/out.log" + " > /dev/null" * ("tee" in operator)
    scripted(project, script, env={"BEFORE": "time.sleep(0.4)"})
    project.write("cases/out.log", steps_text(loss=lambda step: float("nan")))
    project.record()
    assert copies(project) == {"out.log": steps_text()}


def test_file_that_a_python_launcher_opens_is_found(project):
    launcher = "import subprocess, sys; subprocess.run([sys.executable, 'train.py'], stdout=open('rank.log', 'w'))"
    scripted(project, "", command=["python", "-c", launcher], env={"PAUSE": "0.02"})
    project.record()
    assert copies(project) == {"rank.log": steps_text()}


@pytest.mark.parametrize(
    ("script", "keys"),
    [
        ("python train.py >> out.log", {}),
        ("python train.py >> out.log; cat out.log", {}),
        ("python train.py >> out.log; grep loss out.log > losses.log", {}),
        ("python train.py >> out.log; sed -i s/^/./ out.log", {}),
        ("touch out.log; cat out.log > /dev/null", {"logs": "*.log"}),
        ("mv out.log moved.log", {"logs": "*.log"}),
        ("echo start >> out.log", {"logs": "*.log"}),
    ],
    ids=["appended", "shown", "filtered", "edited", "touched", "moved", "named"],
)
def test_yesterdays_file_never_passes_a_case(project, script, keys):
    scripted(project, script, env={"BEFORE": "time.sleep(0.1); sys.exit()"}, **keys)
    old = project.write("cases/out.log", steps_text())
    subprocess.run(["touch", "-d", "yesterday", old], check=True)
    project.run("--update-baselines")
    assert (project.result["failures"], project.baselines) == (["no-metrics"], [])


def test_file_that_is_truncated_in_the_run_keeps_both_texts(project):
    scripted(project, "python train.py > out.log; sleep 0.3; python -c 'print(\"done\")' > out.log")
    project.record()
    assert copies(project) == {"out.log": steps_text() + "\ndone\n"}


def test_file_that_the_script_deletes_is_kept(project):
    scripted(project, "python train.py > out.log; rm out.log", env={"PAUSE": "0.02"})
    project.record()
    assert copies(project) == {"out.log": steps_text()}


def test_first_rank_gives_the_steps_though_another_starts_first(project):
    scripted(project, RANKS, env={"BEFORE": "time.sleep(0.3 * (1 - rank))"})
    project.record()
    assert project.result["metrics"]["last_loss"] == 1.1
    assert sorted(copies(project)) == ["train_0.log", "train_1.log"]


def test_file_is_followed_live(project):
    scripted(project, RANKS, stop_after=10, env={"EACH": "step == 13 and time.sleep(600)"})
    project.record()
    assert (project.result["attempts"][0]["ended_by"], project.baseline["last_step"]) == ("stop_after", 10)


def test_end_of_the_file_in_the_own_output_does_not_displace_the_file(project):
    scripted(project, "python train.py > out.log; tail -n 3 out.log")
    project.record()
    assert project.baseline["first_step"] == 1


@pytest.mark.parametrize("version", [1, 2])
def test_own_output_keeps_giving_the_steps_beside_a_file_with_other_steps(project, version):
    scripted(project, "PAUSE=${SLOW:-0} TOTAL=60 python train.py 5 > warm.log; python train.py", steps=20)
    project.record()
    if version == 1:
        old = {key: value for key, value in project.baseline.items() if key != "method"}
        project.baselines[0].write_text(yaml.safe_dump({**old, "version": 1}))
    assert project.run("--fluxperf-set", "stop_after=20", SLOW=0.005).ret == 0


def test_logs_names_a_file_that_the_trainer_writes_itself(project):
    own = "sys.stdout = open(os.environ['FILE'], 'w')"
    scripted(project, "python train.py; unset BEFORE; python train.py 7", logs=["work/*.log"])
    project.write("cases/work/old.log", steps_text(loss=lambda step: float("nan")))
    project.record(BEFORE=own, FILE="work/new.log")
    assert (project.result["metrics"]["last_loss"], list(copies(project))) == (1.1, ["work/new.log"])
    assert project.run(BEFORE=own, FILE="work/new.log").ret == 0
    project.run(BEFORE=own, FILE="other.log").stdout.fnmatch_lines(["*wrote to no file that matches*work/*.log*"])


def test_copies_and_their_index_hold_no_secret(project):
    tell = "print(os.environ['HF_TOKEN'])"
    scripted(project, "python train.py > $HF_TOKEN.log", env={"AFTER": tell})
    project.record(HF_TOKEN="hf_redirected")
    assert copies(project) == {"${HF_TOKEN}.log": steps_text() + "${HF_TOKEN}\n"}
    assert [path for path in project.output.rglob("*.*") if "hf_redirected" in path.read_text()] == []


def test_run_with_no_steps_shows_the_end_of_its_trainers_file(project):
    scripted(project, "python train.py > out.log 2>&1", env={"BEFORE": "print('no data set'); sys.exit()"})
    project.run().stdout.fnmatch_lines(["*reported no steps*", "*cases/out.log ends with:", "*no data set"])


def test_file_of_another_program_is_not_taken_for_the_runs(project):
    scripted(project, "sleep 0.3", logs="*.log")
    with (project.path / "cases/other.log").open("w") as file:
        other = subprocess.Popen(
            ["sh", "-c", 'while :; do printf %s "$0"; sleep 0.05; done', steps_text()], stdout=file
        )
    project.started.append(other)
    project.run("--update-baselines")
    assert project.result["failures"] == ["no-metrics"]


def test_steps_are_read_from_a_table_whose_growth_is_activity(project):
    start = "prints = False; table = open('metrics.csv', 'a', 1); table.tell() or table.write('step,loss\\n')"
    env = {"BEFORE": start, "EACH": "table.write(f'{step},{loss}\\n')", "PAUSE": "0.07"}
    scripted(project, "python train.py", reader={"file": "{cwd}/metrics.csv"}, stall_timeout="1s", env=env)
    project.record()
    assert (project.baseline["last_step"], list(copies(project))) == (20, ["metrics.csv"])
    project.run(TOTAL=0)
    assert project.result["failures"] == ["no-metrics"]


def test_summary_is_read_and_a_crash_in_the_log_fails_it(project):
    script = "python train.py > out.log 2>&1\necho 'Final Performance images/sec : 50.0'"
    scripted(project, script, reader="summary", env={"BEFORE": "prints = False"})
    project.record()
    assert project.result["metrics"]["throughput"] == 50
    project.run(EACH="assert step < 9")
    assert project.result["failures"] == ["crash"]
