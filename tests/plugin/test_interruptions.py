"""A pytest run that is cut short is never green in any report."""

import json
import re

import pytest
from junitparser import JUnitXml

A, B, SESSION = "a_bs1_fp32_1p", "b_bs1_fp32_1p", "pytest-session"
TERM = "os.kill(os.getpid(), signal.SIGTERM)"
# Under xdist, these hooks run in the worker too.
AFTER_A_CASE = "def pytest_runtest_logfinish(nodeid):\n    if 'a_bs1' in nodeid: "


@pytest.fixture
def cases(project):
    project.ini(fluxperf_history="history.sqlite")
    project.case("a")
    project.case("b")
    # The output folder and the JUnit file now hold a green run, which must not be taken for the next one.
    project.record("--junitxml=junit.xml")
    # Under xdist the case with the longest recorded run goes first.
    longest = project.baselines[0]
    longest.write_text(re.sub("duration_seconds: .*", "duration_seconds: 999", longest.read_text()))
    return project


def run_with(project, conftest, *arguments, subprocess=True):
    project.write("conftest.py", f"import os, signal, pytest\n{conftest}\n")
    return project.run("--junitxml=junit.xml", *arguments, subprocess=subprocess)


def failed_in(path):
    (suite,) = JUnitXml.fromfile(str(path))
    failed = [case.name for case in suite if not case.is_passed and not case.is_skipped]
    assert suite.failures + suite.errors == len(failed)
    assert all(case.name for case in suite)
    return failed


def assert_pages_are_red(project):
    assert (project.output / "summary.md").read_text().startswith("## ❌")
    assert '<header class="failed">' in (project.output / "report.html").read_text()


def assert_red(project, fluxperf, interrupted):
    failures = {name: result["failures"] for name, result in project.results().items() if result["failures"]}
    assert failures == {name: ["interrupted"] for name in interrupted}
    assert set(failed_in(project.path / "junit.xml")) >= set(interrupted)
    assert_pages_are_red(project)
    assert fluxperf("report", "out", "--junit")[0] == 0
    assert failed_in(project.output / "junit.xml") == interrupted
    assert_pages_are_red(project)


@pytest.mark.parametrize("workers", ["0", "1"])
@pytest.mark.parametrize(
    ("conftest", "interrupted"),
    [
        (f"def pytest_sessionstart(): {TERM}", [SESSION]),
        (f"def pytest_itemcollected(): {TERM}", [SESSION]),
        (f"@pytest.hookimpl(tryfirst=True)\ndef pytest_runtestloop(): {TERM}", None),
        (AFTER_A_CASE + TERM, [B]),
    ],
    ids=["at-the-start", "in-collection", "before-the-first-case", "between-cases"],
)
def test_signal_outside_a_case_is_red(cases, fluxperf, conftest, interrupted, workers):
    assert run_with(cases, conftest, "-n", workers).ret == pytest.ExitCode.INTERRUPTED
    assert_red(cases, fluxperf, interrupted or [A, B])


@pytest.mark.parametrize("workers", ["0", "1"])
def test_signal_in_another_kind_of_test_after_the_last_case_is_red(cases, fluxperf, workers):
    cases.write("cases/test_unit.py", f"import os, signal, time\ndef test_unit(): {TERM}; time.sleep(60)")
    assert run_with(cases, "", "-n", workers).ret == pytest.ExitCode.INTERRUPTED
    assert_red(cases, fluxperf, [SESSION])
    assert fluxperf("baselines", "accept", "out")[0] == 0


@pytest.mark.parametrize(
    ("statement", "status", "reason"),
    [
        ("pytest.exit('enough', returncode=0)", pytest.ExitCode.INTERRUPTED, "pytest was stopped (enough)"),
        ("1 / 0", pytest.ExitCode.INTERNAL_ERROR, "pytest had an internal error"),
    ],
)
def test_exit_and_internal_error_are_red_and_stay_out_of_the_history(cases, fluxperf, statement, status, reason):
    done = run_with(cases, AFTER_A_CASE + statement, subprocess=False)
    assert done.ret == status
    assert cases.results()[B]["headline"] == f"did not finish: {reason}"
    assert_red(cases, fluxperf, [B])
    fluxperf("history", "add", "out")
    history = json.loads(fluxperf("history", "show", "--json")[1])
    assert [[run["outcome"] for run in case["runs"]] for case in history] == [["passed", "passed"], ["passed"]]


def test_exit_in_a_worker_is_no_crash_of_the_next_case(cases):
    run_with(cases, AFTER_A_CASE + "'PYTEST_XDIST_WORKER' in os.environ and pytest.exit('enough')", "-n", "1")
    assert cases.results()[B]["failures"] == ["interrupted"]
    assert "crash" not in cases.results()[A]["failures"]


def test_junit_file_of_other_tests_in_the_output_folder_is_kept(cases, fluxperf):
    fluxperf("report", "out", "--junit")
    cases.run("-k", "nothing")
    assert not (cases.output / "junit.xml").exists()
    other = cases.write("out/junit.xml", "<testsuites/>")
    cases.run("-k", "nothing")
    assert other.exists()


def test_cases_behind_a_dead_worker_are_interrupted(cases):
    run_with(cases, "def pytest_runtest_call(): os._exit(1)", "-n", "1", "--max-worker-restart=0", subprocess=False)
    assert sorted(result["failures"] for result in cases.results().values()) == [["crash"], ["interrupted"]]
    assert sorted(failed_in(cases.path / "junit.xml")) == [A, B]


def test_kill_during_collection_leaves_no_green_report(cases, fluxperf):
    run_with(cases, "def pytest_itemcollected(): os.kill(os.getpid(), signal.SIGKILL)")
    assert not [path for path in (*cases.output.glob("*.*"), *cases.path.glob("*.xml")) if path.name != "plan.jsonl"]
    fluxperf("report", "out", "--junit")
    assert failed_in(cases.output / "junit.xml") == [SESSION]


def test_earlier_results_are_not_reported_for_a_run_that_selected_nothing(cases, fluxperf):
    cases.run("-k", "nothing")
    fluxperf("report", "out")
    assert_pages_are_red(cases)


def test_case_file_that_does_not_load_is_red_although_the_other_cases_run(cases):
    cases.write("cases/c.yaml", "network: [")
    cases.run("--continue-on-collection-errors")
    assert cases.results()[SESSION]["headline"] == "is not complete: cases/c.yaml could not be loaded"
    assert_pages_are_red(cases)


def test_x_skips_the_rest_after_a_failed_case(cases):
    assert cases.run("-x", "--junitxml=junit.xml", LOSS="nan").ret == 1
    assert [result["outcome"] for result in cases.results().values()] == ["failed", "skipped"]
    assert failed_in(cases.path / "junit.xml") == [A]


def test_x_is_red_when_another_kind_of_test_keeps_a_case_from_running(cases, fluxperf):
    cases.write("cases/test_unit.py", "def test_unit(): assert False")
    assert cases.run("-x", "--junitxml=junit.xml", "cases/a.yaml", "cases/test_unit.py", "cases/b.yaml").ret == 1
    assert_red(cases, fluxperf, [B])
