"""The doctor's training with the real frameworks and launchers, on two CPU cores."""

import os
from importlib.util import find_spec
from pathlib import Path

import pytest

from kit.doctor import doctor_checks
from pytest_fluxperf.cli.host_checks import children, frameworks, training

CORES = sorted(os.sched_getaffinity(0))[:2]
PLANTED = Path(__file__).with_name("planted")
pytestmark = [
    pytest.mark.framework,
    pytest.mark.skipif(not (find_spec("torch") and find_spec("paddle")), reason="needs the paddle extra"),
    pytest.mark.skipif(len(CORES) < 2, reason="needs two cores"),
]


@pytest.fixture
def doctor(capsys, monkeypatch, shared_cores):
    # Other tests hold these cores for minutes.
    monkeypatch.setattr(children, "WAIT_SECONDS", 1800.0)

    def run(fault=None, pool=("--cpus", f"{CORES[0]},{CORES[-1]}")):
        if fault:
            monkeypatch.delitem(frameworks.LAUNCHERS, "paddle")
            monkeypatch.setenv("PYTHONPATH", str(PLANTED), prepend=os.pathsep)
            monkeypatch.setenv("FAULT", fault)
            monkeypatch.setenv("BAD_CORE", str(CORES[1]))
        return doctor_checks(capsys, *pool)

    return run


def test_both_frameworks_give_the_losses_of_plain_python_alone_and_together(doctor, left_behind):
    checks = doctor()
    assert not checks.failed, checks
    for framework in ("torch", "paddle"):
        for where in (f"cpu {CORES[0]}", f"cpu {CORES[1]}", "all devices"):
            assert "every loss is right" in checks[f"{framework} on {where}"]["detail"]
    assert not left_behind()


def test_core_that_gets_one_element_wrong_is_named(doctor):
    checks = doctor("wrong_element")
    assert checks.failed == [f"torch on cpu {CORES[1]}"]
    assert f"cpu {CORES[1]} computes wrongly: at step 1, outputs that should be equal" in checks.text(checks.failed[0])


@pytest.mark.slow
def test_slow_core_is_named(doctor, monkeypatch):
    monkeypatch.setattr(training, "REMEASUREMENTS", 1)
    assert doctor("slow_steps").failed == [f"torch speed of cpu {CORES[1]}"]


def test_wrong_collective_fails_and_names_the_rank(doctor):
    checks = doctor("wrong_sum")
    assert checks.failed == ["torch on all devices"]
    assert "the all-reduce gave rank 1 a sum that is wrong by 1" in checks["torch on all devices"]["detail"]


def test_each_rank_takes_its_own_npu_and_joins_over_hccl(doctor, python, cann, monkeypatch):
    python.install("torch_npu", "2.13.0")
    monkeypatch.setenv("PYTHONPATH", str(python.site))
    monkeypatch.setitem(training.COPIES, "npu", 4)
    monkeypatch.setitem(training.SLOW_FACTOR, "npu", 100)
    # The real torch finds no NPU, which would stop the doctor before its training.
    monkeypatch.setattr(frameworks.FrameworkFacts, "can_train", True)
    checks = doctor("npu_on_cpu", ("--npus", "3,4"))
    assert checks["torch on all devices"]["detail"].startswith("2 NPUs under the launcher torchrun"), checks
