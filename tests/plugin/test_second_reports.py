"""A second report for a case never replaces its failure, and `xfail` excuses only what it names."""

import pytest
from junitparser import JUnitXml

FIRST_RUN_FAILS = {"LOSS": "nan if run == 1 else usual"}
# This is what plugins for flaky tests do: they report the failure as a rerun, and run the test again.
RERUN = """
    from _pytest.runner import runtestprotocol

    def pytest_runtest_protocol(item, nextitem):
        for is_last in (False, True):
            for report in runtestprotocol(item, nextitem=nextitem, log=False):
                if report.failed and not is_last:
                    report.outcome = "rerun"
                item.ihook.pytest_runtest_logreport(report=report)
        return True
"""


def assert_failed_once(project, done, failure):
    assert (done.ret, project.result["failures"], project.baselines) == (1, [failure], [])
    assert f'"{failure}"' in (project.output / "net_bs1_fp32_1p/result.json").read_text()
    assert (project.output / "summary.md").read_text().startswith("## ❌ fluxperf: 1 failed\n")
    (suite,) = JUnitXml.fromfile(str(project.path / "junit.xml"))
    assert {case.is_passed for case in suite} == {False}


def update(project, *arguments):
    return project.run("--update-baselines", "--junitxml=junit.xml", *arguments)


@pytest.mark.parametrize(
    ("conftest", "arguments"), [(RERUN, []), ("", ["--keep-duplicates", "cases/net.yaml", "cases/net.yaml"])]
)
def test_failed_case_is_not_run_again(project, conftest, arguments):
    project.case(env=FIRST_RUN_FAILS)
    project.write("conftest.py", conftest)
    assert_failed_once(project, update(project, *arguments), "non-finite")
    assert project.starts == 1


def test_case_whose_worker_died_is_not_run_again(project):
    project.case(env={"BEFORE": "run == 1 and os.kill(int(os.environ['WORKER']), signal.SIGKILL)"})
    conftest = """
        import os
        os.environ["WORKER"] = str(os.getpid())

        def pytest_handlecrashitem(crashitem, report, sched):
            sched.mark_test_pending(crashitem)
            report.outcome = "rerun"
    """
    project.write("conftest.py", conftest)
    done = project.run("--update-baselines", "--junitxml=junit.xml", "-n", "1", subprocess=True)
    assert_failed_once(project, done, "crash")
    assert project.starts == 1


def test_rerun_after_a_failed_setup_is_not_recorded(project):
    project.case()
    project.write("conftest.py", RERUN + "\n    tries = [1, 0]\n    def pytest_runtest_setup(): assert tries.pop()\n")
    assert_failed_once(project, update(project), "crash")


def test_failed_teardown_fails_the_result(project):
    project.case()
    project.record()
    project.write("conftest.py", "def pytest_runtest_teardown(): raise OSError('the share is gone')")
    assert project.run().ret == 1
    assert (project.result["failures"], project.result["metrics"]["throughput"]) == (["crash"], 2)


def test_dist_each_is_refused(project):
    project.case()
    done = project.run("-n", "1", "--dist", "each")
    assert (done.ret, project.starts) == (pytest.ExitCode.USAGE_ERROR, 0)
    done.stderr.fnmatch_lines(["*--dist each would run every case*use --dist load*"])


def test_runxfail_fails_the_case_in_every_report(project):
    project.case(xfail="known", env={"AFTER": "sys.exit(1)"})
    assert_failed_once(project, update(project, "--runxfail"), "crash")


def test_run_with_only_an_excused_crash_says_that_nothing_was_measured(project):
    project.case(xfail="slower since CANN 9", env={"AFTER": "sys.exit(1)"})
    done = project.run()
    assert (done.ret, project.result["outcome"], project.result["xfail"]) == (0, "xfailed", "slower since CANN 9")
    summary = (project.output / "summary.md").read_text()
    assert summary.startswith("## ⚠️ fluxperf: nothing was measured (1 xfailed)")
    for text in (summary, done.stdout.str()):
        assert "net_bs1_fp32_1p: crash, so nothing was checked; excused by: slower since CANN 9" in text
    assert '<header class="xfailed">' in (project.output / "report.html").read_text()


def test_long_form_excuses_only_the_failures_that_it_names(project):
    project.case(xfail={"reason": "slower since CANN 9", "failures": ["throughput"]})
    project.record()
    assert (project.run("--fluxperf-confirm=0", SECONDS=1).ret, project.result["outcome"]) == (0, "xfailed")
    assert project.run("--fluxperf-no-early-stop", SECONDS=1, LOSS="usual * 1.1").ret == 1
    assert "its xfail does not excuse throughput, loss: slower since CANN 9" in project.result["warnings"]
