"""How the doctor judges its trainings. Stand-in NPUs report steps that a test has changed."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from kit.processes import alive, reported
from kit.project import REPOSITORY, wait_until
from pytest_fluxperf.cli.host_checks import children
from pytest_fluxperf.devices import locks


@pytest.fixture
def train(doctor, python, cann, monkeypatch):
    python.ascend_stack()

    def run(each="", devices=3):
        monkeypatch.setenv("EACH", each)
        return doctor("--npus", devices)

    return run


def starts():
    return Path(os.environ["STARTS"]).read_text().split()


def test_each_device_trains_alone_and_then_all_together(train, left_behind):
    checks = train("seconds *= 1.2 if ids == '5' else 1", devices="2,5,7")
    assert not checks.failed
    assert (sorted(starts()[:3]), starts()[3:]) == (["2", "5", "7"], ["2,5,7"])
    assert checks["torch on npu 5"]["detail"].startswith("200 steps of 12 ms")
    assert checks["torch on all devices"]["detail"].startswith("3 NPUs under the launcher torchrun")
    assert not left_behind()


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("loss *= 1.001", "npu 1 computes wrongly: the loss at step 7 is "),
        ("copy_error = 0.5", "npu 1 computes wrongly: at step 7, outputs that should be equal differ by 0.5"),
        ("copy_error = float('nan')", "npu 1 computes wrongly"),
        ("loss = float('nan')", "the loss is nan at step 7"),
        ("raise RuntimeError('NPU function error')", "NPU function error"),
        ("os._exit(0)", "ended at step 6 of 200"),
    ],
)
def test_one_bad_step_names_the_device_and_keeps_its_log(train, left_behind, fault, said):
    checks = train(f"if (ids, step) == ('1', 7): {fault}", devices=2)
    assert checks.failed == ["torch on npu 1"]
    detail = checks["torch on npu 1"]["detail"]
    assert said in detail
    folder = Path(detail.split()[-1])
    assert left_behind() == [folder.parent]
    assert "ASCEND_RT_VISIBLE_DEVICES=1\n" in (folder / "repro.sh").read_text()
    assert "it was not run" in checks["torch on all devices"]["detail"]


@pytest.mark.parametrize(("factor", "failed"), [(1.002, []), (1.02, ["torch on npu 0", "torch on npu 1"])])
def test_devices_that_round_alike_pass_unless_all_are_wrong(train, factor, failed):
    assert train(f"loss *= {factor}", devices=2).failed == failed


def test_lone_device_is_checked_with_no_peer(train):
    checks = train("loss *= 1.02", devices=1)
    assert checks.failed == ["torch on npu 0"]
    assert checks["torch speed"]["detail"].startswith("cannot tell")


def test_device_that_is_slow_three_times_is_named(train):
    checks = train("seconds *= 1.5 if ids == '1' else 1")
    assert checks.failed == ["torch speed of npu 1"]
    assert "1.50, 1.50, 1.50 times as long as those of npu 0" in checks["torch speed of npu 1"]["detail"]
    assert starts()[3:] == ["1", "0", "1", "0", "0,1,2"]


@pytest.mark.parametrize(
    ("noise", "runs"),
    [
        ("ids == '1' and start < 3", 7),
        ("ids == '1' and step % 4", 3),
        # The whole host gets slow after the first run on npu 0.
        ("(ids, start) != ('0', 1)", 5),
    ],
)
def test_noise_names_no_device(train, left_behind, noise, runs):
    assert not train(f"seconds *= 3 if {noise} else 1", devices=2).failed
    assert len(starts()) == runs
    assert not left_behind()


def test_device_of_another_model_is_no_peer(train, npus):
    npus.answer((npus.folder / "info").read_text().replace("| 2     910B3", "| 2     910B4"))
    assert not train("seconds *= 2 if ids == '2' else 1").failed


def test_wrong_result_of_all_together_points_to_the_links(train):
    checks = train("loss *= 1.1 if ranks > 1 else 1", devices="4,6")
    assert checks.failed == ["torch on all devices"]
    assert "The ranks, from 0, ran on npu 4, 6." in checks["torch on all devices"]["detail"]
    assert "links between the NPUs" in checks["torch on all devices"]["fix"]


def test_framework_that_falls_back_to_the_cpu_fails(train, monkeypatch):
    monkeypatch.setenv("DEVICE", "cpu")
    assert "ran on 'cpu' with a lease on npu" in train(devices=1).text("torch on npu 0")


def test_pool_larger_than_the_host_fails(train):
    checks = train(devices=9)
    assert checks.failed == ["pool"]
    assert "--npus asks for 9, and this host has 8 NPUs" in checks["pool"]["detail"]


def test_device_that_another_run_holds_is_not_used_and_not_awaited_for_long(train, monkeypatch):
    monkeypatch.setattr(children, "WAIT_SECONDS", 0.3)
    lock = locks.try_lock(locks.host_folder() / "npu-1-0.lock")
    checks = train(devices="0,1")
    os.close(lock)
    assert checks.failed == ["torch on npu 1"]
    assert "was not run: it waited 0.3s for 1 NPU" in checks["torch on npu 1"]["detail"]
    assert starts() == ["0"]


def test_gpus_train_too(doctor, python, gpus):
    python.torch("2.7.1", "12.1")
    checks = doctor("--gpus", "all")
    assert not checks.failed
    assert checks["torch on all devices"]["detail"].startswith("2 GPUs")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_doctor_leaves_no_process_and_no_file(python, cann, monkeypatch, tmp_path, left_behind, number):
    python.ascend_stack()
    pids = tmp_path / "pids"
    monkeypatch.setenv("EACH", f"print(os.getpid(), file=open({str(pids)!r}, 'a'), flush=True); time.sleep(600)")
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY / "tests"))
    start = "import sys, kit.doctor; kit.doctor.run_doctor(*sys.argv[1:])"
    with subprocess.Popen([sys.executable, "-c", start, "--npus=2", f"--python={python.path}"]) as process:
        try:
            wait_until(lambda: len(reported(pids)) == 2)
            process.send_signal(number)
            process.wait(60)
        finally:
            process.kill()
    assert not any(map(alive, reported(pids)))
    assert not left_behind()
