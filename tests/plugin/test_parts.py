"""A workload that splits its case into parts."""

import json

import pytest

from kit.parts import LINES, install_apis


@pytest.fixture
def run(project, monkeypatch):
    install_apis(project, monkeypatch)
    project.write("cases/apis.yaml", "network: apis\nworkload: apis\nstall_timeout: 5s\n")

    def run(*arguments, **changes):
        lines = {name: value for name, value in {**LINES, **changes}.items() if value}
        project.write("cases/lines.json", json.dumps(lines))
        return project.run(*arguments, subprocess=True)

    assert run("--update-baselines").ret == 0
    return run


def failures(project):
    return {result["part"]: result["failures"] for result in project.results().values()}


def programs(project):
    return len((project.path / "starts").read_text().split())


def test_parts_are_items_that_share_one_warm_program(project, run):
    done = run("-v")
    done.stdout.fnmatch_lines(["cases/apis.yaml::apis_bs1_fp32_1p::abs PASSED*", "*3 parts, 1 with known failures"])
    assert (done.ret, programs(project)) == (0, 1)


def test_lost_pass_and_new_kind_of_failure_are_red_and_a_fix_is_reported(project, run):
    run("-n", "2", abs={"1": "pass", "2": "segfault"}, max={"1": "skip"})
    assert failures(project) == {"abs": ["accuracy"], "max": ["accuracy"], "sum": []}
    done = run(abs={"1": "pass", "2": "pass"})
    assert done.ret == 0
    done.stdout.fnmatch_lines(["warning: *::abs: 1 fixed since the baseline*"])


def test_crash_or_hang_costs_one_part(project, run):
    run(abs="crash", max="hang")
    assert (failures(project), programs(project)) == ({"abs": ["crash"], "max": ["stall"], "sum": []}, 3)


def test_update_merges_by_part(project, run):
    run("--update-baselines", "-k", "max", max={"1": "wrong"}, sum={"1": "wrong"})
    assert {name: part["verdicts"] for name, part in project.baseline["parts"].items()} == {
        **LINES,
        "max": {"1": "wrong"},
    }


def test_part_that_has_gone_fails_until_that_is_accepted(project, run):
    run(sum=None)
    assert failures(project) == {"abs": [], "max": [], "sum": ["accuracy"]}
    assert project.fluxperf("baselines", "accept", project.output, "apis_bs1_fp32_1p::sum").ret == 0
    assert list(project.baseline["parts"]) == ["abs", "max"]
