"""How `fluxperf bisect` chooses its ends, and what it says if they do not differ."""

import re
import shlex

import pytest

from kit.commands import fluxperf
from kit.histories import BROKEN, CRASH, NET, WRONG_LOSS, History


@pytest.fixture
def history(project):
    return History(project, tolerance={"accuracy": {"rel": "1%", "better": "higher"}})


def test_good_end_is_the_last_good_night_of_this_branch_or_else_the_baselines_commit(project, history):
    project.ini(fluxperf_history="history.sqlite")
    recorded = history.commit()
    project.record()
    last_good = history.commit()
    assert project.run().ret == 0
    history.git("checkout", "-q", "-b", "other")
    history.commit()
    assert project.run().ret == 0
    history.git("checkout", "-q", "main")
    culprit = history.commit({"changes/bug": WRONG_LOSS})
    # On a CI host, pytest prints the whole message again in its summary.
    (command,) = {line for line in project.run("--cpus", "1").outlines if line.startswith("  find the commit: ")}
    found = fluxperf(*shlex.split(command)[4:], "--json").json
    assert (found["good"], found["commits"]) == (last_good, [culprit])
    (project.path / "history.sqlite").unlink()
    found = history.bisect("--json").json
    assert (found["good"], found["commits"]) == (recorded, [culprit])


def test_change_that_was_accepted_together_with_its_baseline_is_not_blamed(project, history):
    history.commit({"changes/accepted": "pass"})
    history.write({"changes/accepted": "loss *= 0.7"})
    project.record()
    accepted = history.commit()
    culprit = history.commit({"changes/bug": "memory *= 2"})
    found = history.bisect("--json").json
    assert (found["good"], found["commits"], found["failure"]) == (accepted, [culprit], "memory")


def test_improvement_is_not_reproduced_and_the_report_says_what_else_has_changed(project, history):
    project.record()
    (baseline,) = project.baselines
    baseline.write_text(re.sub(r"python: .*", "python: 3.1.4", baseline.read_text()))
    history.grow(3, {2: {"gain": "seconds /= 2; memory /= 2; accuracy = 0.95"}})
    history.write({"changes/bug.py": WRONG_LOSS})
    done = history.bisect()
    assert done.status == 1
    assert done.out.startswith(f"{NET}: not reproduced")
    assert "a change in speed of +100.0%" in done.out
    assert "Changed since its baseline: python 3.1.4 -> " in done.out
    assert "has uncommitted changes" in done.out


def test_one_commit_at_both_ends_costs_no_run(project, history):
    project.record()
    done = history.bisect("--json")
    assert (done.status, done.json["outcome"], done.json["runs"], project.starts) == (1, "not-reproduced", 0, 0)


@pytest.mark.parametrize(
    ("later", "outcome", "note"),
    [(CRASH, "not-reproduced", "Both ends fail in the same way"), (BROKEN, "undecided", "The good end does not run")],
)
def test_good_end_that_crashes_gives_no_culprit(history, later, outcome, note):
    commits = history.grow(3, {1: {"bug": CRASH}, 3: {"bug": later}})
    found = history.bisect("--good", commits[1], "--json").json
    assert (found["outcome"], found["commits"], found["runs"]) == (outcome, [], 2)
    assert found["notes"][0].startswith(note)


def test_good_end_on_another_branch_is_replaced_by_the_commit_where_they_part(history):
    history.git("checkout", "-q", "-b", "topic")
    culprit = history.commit({"changes/bug": WRONG_LOSS})
    history.git("checkout", "-q", "main")
    history.commit({"changes/accepted": "loss *= 0.7"})
    found = history.bisect("--good", "main", "--bad", "topic", "--json").json
    assert (found["good"], found["commits"]) == (history.commits[0], [culprit])


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ([], "neither a history nor a baseline names a commit"),
        (["--good", "nowhere"], "unknown revision 'nowhere'"),
        (["--good", "HEAD", "--bad", "HEAD~"], "is newer than the bad end"),
        (["--good", "HEAD~", "--good-python", "python"], "leave out --good and --bad"),
        (["--good", "HEAD~", "--fluxperf-budget", "2"], "write 3 or more rounds"),
        (["--good", "HEAD~", "--fluxperf-set", "env.DATA=${NO_SUCH_VARIABLE}"], "NO_SUCH_VARIABLE"),
    ],
)
def test_bad_ends_are_an_error_with_its_fix(history, arguments, error):
    history.grow(1)
    done = history.bisect(*arguments)
    assert (done.status, history.project.starts) == (1, 0)
    assert error in done.err


def test_project_in_no_repository_is_an_error(project):
    project.case()
    assert "is not in a git repository" in fluxperf("bisect", NET, "--good", "main").err
