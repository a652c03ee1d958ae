import json
import os

import pytest

from kit.project import wait_until

SHOW = {"BEFORE": "print(json.dumps({**os.environ, 'cores': sorted(os.sched_getaffinity(0))}))"}


def seen_by_child(project):
    return json.loads((project.output / project.result["id"] / "train.log").read_text())


@pytest.mark.parametrize(("pool", "ids"), [("8", "0,1"), ("all", "0,1"), ("7,2", "2,7")])
def test_child_gets_logical_ids_in_ascending_order(project, npus, pool, ids):
    project.case(devices=2, env={**SHOW, "ASCEND_RT_VISIBLE_DEVICES": "5"})
    project.record("--npus", pool)
    assert seen_by_child(project)["ASCEND_RT_VISIBLE_DEVICES"] == ids
    assert project.result["platform"] == "ascend-910b3"


def test_inherited_mask_bounds_the_pool(project, npus):
    project.case(devices=2)
    project.record("--npus", "all", ASCEND_RT_VISIBLE_DEVICES="4,6")
    assert project.result["devices"] == [4, 6]
    refused = project.run("--npus", "3", ASCEND_RT_VISIBLE_DEVICES="4,6")
    refused.stderr.fnmatch_lines(["*this host has 2 NPUs (ids 4,6) within ASCEND_RT_VISIBLE_DEVICES=4,6*"])


def test_cpu_child_is_pinned_and_sees_no_accelerator(project, npus):
    core = max(os.sched_getaffinity(0))
    project.case(env=SHOW)
    project.record("--cpus", f"{core},", ASCEND_RT_VISIBLE_DEVICES="0", CUDA_VISIBLE_DEVICES="0")
    seen = seen_by_child(project)
    assert (seen["cores"], seen["ASCEND_RT_VISIBLE_DEVICES"]) == ([core], "")
    assert seen.get("CUDA_VISIBLE_DEVICES") in (None, "-1")


def test_accelerators_are_never_taken_unasked(project, npus):
    project.case()
    project.record()
    assert project.result["platform"].startswith("cpu-")


def test_pool_comes_from_the_ini_option(project, npus):
    project.ini(fluxperf_pool="npu:3,")
    project.case()
    project.record()
    assert project.result["devices"] == [3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--npus", "9"], "*--npus asks for 9, and this host has 8 NPUs*"),
        (["--npus", "7,8"], "*asks for the ids 7,8*"),
        (["--npus", "0"], "*--npus cannot be '0'*"),
        (["--npus", "1,1"], "*distinct ids*"),
        (["--cpus", "99999"], "*this host has * CPU core*"),
        (["--npus", "1", "--cpus", "1"], "*give one of them*"),
    ],
)
def test_asking_for_what_the_host_lacks_is_a_usage_error(project, npus, arguments, message):
    project.case()
    refused = project.run(*arguments)
    assert refused.ret == pytest.ExitCode.USAGE_ERROR
    refused.stderr.fnmatch_lines([message])


def test_sick_and_busy_devices_are_passed_over_with_a_warning(project, npus):
    npus.set(8, health={0: "Alarm", 2: "Critical", 3: "Warning"}, busy={1})
    project.case(devices=2)
    done = project.record("--npus", "2")
    assert project.result["devices"] == [3, 4]
    done.stdout.fnmatch_lines(
        ["warning: npu 0: its health is Alarm*", "warning: npu 1: it is busy with someone else's*"]
    )


def test_devices_named_by_id_are_used_as_they_are(project, npus):
    npus.set(8, health={0: "Alarm"}, busy={1})
    project.case(devices=2)
    project.record("--npus", "0,1")
    assert project.result["devices"] == [0, 1]


def test_case_that_lacks_only_a_sick_device_fails_and_the_rest_run(project, npus):
    npus.set(8, health={5: "Critical"})
    project.ini(fluxperf_device_wait="0.2s")
    project.case("wide", devices=8, xfail="no excuse for not running")
    project.case("narrow", devices=7)
    project.run("--npus", "8", "--update-baselines").assert_outcomes(passed=1, failed=1)
    results = project.results()
    assert results["wide_bs1_fp32_8p"]["failures"] == ["no-devices"]
    assert 5 not in results["narrow_bs1_fp32_7p"]["devices"]


def test_device_that_goes_bad_during_the_run_is_not_handed_out_again(project, npus):
    project.case("a", env={"AFTER": f"os.system('sed -i 0,/OK/s//Alarm/ {npus.folder}/info')"})
    project.case("b")
    project.record("--npus", "2")
    assert [result["devices"] for result in project.results().values()] == [[0], [1]]


def test_case_waits_for_a_busy_device_to_come_free(project, npus):
    npus.set(1, busy={0})
    project.case()
    pytest_run = project.start("--npus", "1", "--update-baselines")
    wait_until(lambda: "waiting for 1 NPU (npu 0: it is busy" in (project.path / "out.txt").read_text())
    npus.set(1)
    assert pytest_run.wait(60) == 0


def test_case_wider_than_the_pool_is_skipped_and_the_run_exits_5(project, npus):
    project.case(devices=8)
    done = project.run("--npus", "4")
    assert done.ret == 5
    assert (project.result["outcome"], project.result["headline"]) == ("skipped", "needs 8 NPUs, and the pool has 4")


def test_devices_command_shows_every_family(project, npus):
    npus.set(2, busy={1})
    devices = json.loads(project.fluxperf("devices", "--json").stdout.str())
    expected = {"accelerator": "npu", "id": 1, "name": "910B3", "health": "OK", "memory_total_mb": 65536, "busy": True}
    assert devices[1].items() >= expected.items()
    assert {d["id"] for d in devices if d["accelerator"] == "cpu"} == os.sched_getaffinity(0)
    npus.script("echo 'ret is -8005'")
    shown = project.fluxperf("devices")
    shown.stdout.fnmatch_lines(["cpu * free *"])
    shown.stderr.fnmatch_lines(["*ret is -8005*"])
