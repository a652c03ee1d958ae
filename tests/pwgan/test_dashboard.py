"""The dashboards' log of a run that does not end well."""

import pytest

from kit.project import wait_until

pytestmark = [pytest.mark.framework, pytest.mark.xdist_group("pwgan")]
HANG = "import time; time.sleep(600)"
KILL_AT_STEP_3 = """
    import os
    from pytest_fluxperf.probe import Probe
    report = Probe.step
    Probe.step = lambda self, step, **rest: os.kill(os.getpid(), 9) if step == 3 else report(self, step, **rest)
"""


@pytest.fixture
def last_night(suite):
    log = "dashboards/speech_pwgan_smoke_bs2_fp32_speed_1gpus"
    return suite.project.write(log, '{"FINAL_RESULT": 12.5, "JOB_FAIL_FLAG": 0}\n')


@pytest.mark.parametrize(
    ("fault", "keys", "failure", "steps", "why"),
    [
        (KILL_AT_STEP_3, {}, "crash", 3, "SIGKILL"),
        ("sys.modules['paddle'] = None", {}, "crash", 0, "ModuleNotFoundError"),
        ("import os; os._exit(0)", {}, "no-metrics", 0, "reported no steps"),
        (HANG, {"timeout": 0.5}, "timeout", 0, "timed out"),
    ],
    ids=["killed", "crash before the first step", "exit with 0", "timeout"],
)
def test_failed_job_raises_the_flag(suite, last_night, fault, keys, failure, steps, why):
    suite.case(**keys)
    assert suite.run(**suite.plant("trainer", fault))["failures"] == [failure]
    _, lines, record = suite.dashboard
    assert (record["JOB_FAIL_FLAG"], record["FINAL_RESULT"]) == (1, 0)
    assert sum("avg_ips" in line for line in lines) == steps
    assert why in lines[-1]


def test_flag_is_up_when_pytest_itself_is_killed(suite, last_night):
    suite.case()
    process = suite.project.start(**suite.plant("trainer", HANG))
    wait_until(lambda: list(suite.project.output.glob("*/train.log")), 300)
    process.kill()
    process.wait()
    assert suite.dashboard[2]["JOB_FAIL_FLAG"] == 1


def test_preparing_leaves_the_log_alone(suite, last_night):
    suite.case()
    assert suite.project.run("--fluxperf-prepare-only").ret == 0
    assert suite.dashboard[2]["FINAL_RESULT"] == 12.5


def test_folder_that_cannot_be_written_fails_the_case_before_it_trains(suite, last_night):
    suite.case()
    result = suite.run(LOG_PATH_INDEX_DIR=last_night / "below a file")
    assert (result["attempts"], "cannot write" in result["headline"]) == ([], True)


def test_pytest_says_why_a_case_on_two_devices_is_not_published(suite, npus):
    suite.case(accelerator="npu", devices=2, launcher="paddle", prepare={"corpus": "false"})
    session = suite.project.run("--npus=2")
    assert suite.project.result["failures"] == ["prepare"]
    assert "pwgan_smoke_bs2_fp32_2p is not written to LOG_PATH_INDEX_DIR" in session.stdout.str()
    assert not suite.dashboards.exists()
