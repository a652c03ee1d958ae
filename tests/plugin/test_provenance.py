"""A result says which code it measured, where it ran, and what it was judged by."""

import json
import os
import re

import pytest

from pytest_fluxperf.revisions import commit as commits

H100 = "nvidia-h100-80gb-hbm3"


@pytest.fixture
def commit(project):
    project.ini(fluxperf_history="history.sqlite")
    project.case()
    project.write("model.txt", "layers: 2")
    project.pytester.run("git", "init", "-q")

    def commit_all():
        project.pytester.run("git", "add", "cases", "pytest.ini", "model.txt", *project.baselines)
        project.pytester.run("git", "-c", "user.name=a", "-c", "user.email=a@b", "commit", "--allow-empty", "-qma")
        return project.pytester.run("git", "rev-parse", "HEAD").outlines[0]

    commit_all()
    return commit_all


def test_what_fluxperf_and_a_training_write_leaves_the_tree_clean(project, commit):
    project.record("--fluxperf-output=earlier", "--junitxml=junit.xml")
    commit()
    project.write(".fluxperf-cache/stage/tool.py", "")
    project.write("cases/train.log", "")
    for seconds in (1, 2):
        project.record(SECONDS=seconds)
        assert (project.result["dirty"], project.baseline["provenance"].get("dirty", False)) == (False, False)


@pytest.mark.parametrize("file", ["model.txt", "layers/new 层.py"])
def test_uncommitted_change_is_marked_everywhere(project, commit, fluxperf, file):
    project.write(file, "changed")
    project.record("--junitxml=junit.xml")
    assert re.fullmatch("[0-9a-f]{40}", project.result["commit"])
    assert (project.result["dirty"], project.baseline["provenance"]["dirty"]) == (True, True)
    assert '<property name="dirty" value="true"' in (project.path / "junit.xml").read_text()
    for name in ("summary.md", "report.html"):
        assert "with uncommitted changes" in (project.output / name).read_text()
    project.run(LOSS="nan").stdout.fnmatch_lines(["history: *same commit * with uncommitted changes"])
    assert f"{project.result['commit']}-dirty" in fluxperf("history", "export")[1]


@pytest.mark.parametrize(("hangs_in", "state"), [("--verify", (None, False)), ("--no-renames", ("abc", True))])
def test_git_that_hangs_does_not_hold_up_the_run(project, monkeypatch, hangs_in, state):
    git = project.write("bin/git", f'#!/bin/sh\ncase "$*" in *{hangs_in}*) exec sleep 20;; esac\necho .\n')
    git.chmod(0o755)
    monkeypatch.setenv("PATH", f"{git.parent}:{os.environ['PATH']}")
    monkeypatch.setattr(commits, "_GIT_SECONDS", 0.2)
    if state[0]:
        # On a loaded host, even an answer that comes at once may miss so short a limit.
        monkeypatch.setattr(commits, "commit_of", lambda folder: state[0])
    project.case()
    project.record()
    assert (project.result["commit"], project.result["dirty"]) == state


def test_commits_belong_to_the_failure_after_the_accepted_one(project, commit, fluxperf):
    project.record()
    commit()
    project.run("--fluxperf-confirm=0", SECONDS=0.6)
    accepted = project.result["commit"]
    fluxperf("baselines", "accept", "out")
    culprit = commit()
    done = project.run("--fluxperf-confirm=0", SECONDS=0.7)
    done.stdout.fnmatch_lines([f"history: *a new failure*; commits {accepted[:10]}..{culprit[:10]}"])


def test_result_names_both_platforms_and_the_history_keeps_the_chosen_one(project, fluxperf):
    project.ini(fluxperf_history="history.sqlite")
    project.case()
    project.record("--baseline-platform", "reference-xeon-2-cores")
    project.run("--baseline-platform", "reference-xeon-2-cores")
    platform = project.result["platform"]
    assert (platform[:4], project.result["baseline_platform"]) == ("cpu-", "reference-xeon-2-cores")
    assert f"platform {platform}, judged by reference-xeon-2-cores" in (project.output / "summary.md").read_text()
    (series,) = json.loads(fluxperf("history", "show", "--json")[1])
    assert (series["platform"], [run["ran_on"] for run in series["runs"]]) == ("reference-xeon-2-cores", [platform] * 2)


@pytest.mark.parametrize("platform", [H100, "ascend-910b3", "cuda"])
def test_cpu_run_is_never_recorded_for_another_accelerator(project, fluxperf, platform):
    project.case()
    assert project.run("--update-baselines", "--baseline-platform", platform).ret == pytest.ExitCode.USAGE_ERROR
    project.run()
    status, _, errors = fluxperf("baselines", "accept", "out", "--baseline-platform", platform)
    assert (status, project.baselines) == (1, [])
    assert f"ran on cpu, and the platform {platform} is for" in errors


def test_cpu_run_that_was_judged_by_a_gpu_baseline_cannot_be_accepted_as_one(project, fluxperf):
    project.case()
    project.run("--baseline-platform", H100)
    assert (fluxperf("baselines", "accept", "out")[0], project.baselines) == (1, [])


@pytest.mark.parametrize(("platform", "warns"), [("ascend-910b4", True), ("ascend-910b3-cann9", False), ("lab", False)])
def test_name_of_another_model_of_the_same_vendor_is_a_warning(project, npus, platform, warns):
    project.case()
    project.record("--npus", "1", "--baseline-platform", platform)
    assert (f"it ran on ascend-910b3, but --baseline-platform names {platform}" in project.result["warnings"]) == warns


def test_history_follows_the_direction_that_the_case_gives(project, fluxperf):
    project.ini(fluxperf_history="history.sqlite")
    reports = "report(metric='freed_gb', value=9); report(metric='error_rate', value=0.1)"
    tolerance = {"freed_gb": {"rel": "5%", "better": "higher"}, "error_rate": {"rel": "5%", "better": "lower"}}
    project.case(env={"AFTER": reports}, tolerance=tolerance)
    project.record()
    fluxperf("history", "export", "--otava", "otava")
    text = " ".join((project.path / "otava/otava.yaml").read_text().split())
    assert "freed_gb: direction: 1" in text
    assert "error_rate: direction: -1" in text


def test_an_environment_that_git_does_not_ignore_is_no_change(project, commit):
    project.write("venv/pyvenv.cfg", ""), project.write("venv/lib/module.py", "")
    project.record()
    assert project.result["dirty"] is False
