"""The checks of the host itself, and the report."""

import errno
import fcntl
import os
import shutil
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest

from kit.doctor import doctor_checks, run_doctor
from pytest_fluxperf.cli.host_checks import accelerators
from pytest_fluxperf.devices.hardware import ascend
from pytest_fluxperf.errors import FluxperfError


def test_host_with_no_accelerator_and_no_framework_passes_and_says_what_was_not_checked(python, capsys, left_behind):
    assert run_doctor("--python", python.path) == 0
    text = capsys.readouterr().out
    assert "this host has no NPU and no GPU" in text
    assert "\n?     framework                 cannot tell: this interpreter has neither torch nor paddle\n" in text
    assert "No check failed. Cannot tell: framework. No training was run" in text
    assert not left_behind()
    assert not os.listdir(os.environ["FLUXPERF_LOCK_DIR"])


def test_pool_flag_with_no_framework_fails_since_nothing_can_train(doctor):
    checks = doctor("--cpus", 1)
    assert checks.failed == ["framework"]
    assert "--python" in checks["framework"]["fix"]


def test_report_has_the_versions_and_no_secret(python, cann, monkeypatch, capsys):
    python.ascend_stack()
    monkeypatch.setenv("HF_TOKEN", "hf_0123456789")
    monkeypatch.setenv("NCCL_AUTH_KEY", "abc")
    monkeypatch.setenv("TORCH_MIRROR", "https://me:hunter2222@example.invalid/x")
    monkeypatch.setenv("HCCL_CONNECT_TIMEOUT", "1200")
    monkeypatch.setenv("ON_IMPORT", "raise OSError('refused ' + os.environ['HF_TOKEN'])")
    assert run_doctor("--python", python.path) == 1
    text = " ".join(capsys.readouterr().out.split())
    shown = ("24.1.0, with CANN 8.5.0", "8 NPUs (910B3, 65536 MB)", "numpy 1.26.4, torch 2.7.1+cpu, torch_npu 2.7.1")
    for part in (*shown, "HCCL_CONNECT_TIMEOUT=1200", "refused ${HF_TOKEN}", "1 check failed: torch import."):
        assert part in text
    assert not any(secret in text for secret in ("hf_0123456789", "hunter2222", "NCCL_AUTH_KEY"))


@pytest.mark.parametrize("sign", ["flag", "variable", "device file"])
def test_missing_npu_smi_fails_where_an_npu_is_expected(doctor, monkeypatch, tmp_path, sign):
    if sign == "variable":
        monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path))
    if sign == "device file":
        Path(accelerators.DEVICE_FILES["npu"]).touch()
    checks = doctor(*(("--npus", 1) if sign == "flag" else ()))
    assert checks.failed[0] == "npu driver"
    assert checks.text("npu driver").startswith("npu-smi is not on PATH\nfix: install the Ascend driver")


def test_hung_npu_smi_fails_and_the_build_is_still_checked(doctor, python, cann, npus, monkeypatch):
    python.ascend_stack(torch="2.8.0+cpu")
    npus.script("sleep 600")
    monkeypatch.setattr(ascend, "ANSWER_SECONDS", 0.2)
    checks = doctor("--npus", 2)
    assert checks.failed == ["npu driver", "torch_npu and torch"]
    assert "the driver may be hung" in checks["npu driver"]["fix"]
    assert "it was not run" in checks["training"]["detail"]


def test_hung_nvml_fails(doctor, monkeypatch, gpus, request):
    Path(accelerators.DEVICE_FILES["cuda"]).touch()
    freed = threading.Event()
    request.addfinalizer(freed.set)
    monkeypatch.setattr(pynvml, "nvmlInit", freed.wait)
    monkeypatch.setattr(accelerators, "NVML_SECONDS", 0.1)
    checks = doctor()
    assert checks.failed == ["cuda driver"]
    assert "NVML gave no answer" in checks.text("cuda driver")


def test_sick_device_fails_and_a_doubtful_or_busy_one_is_a_warning(doctor, npus):
    npus.set(8, health={2: "Warning", 5: "Critical"}, busy=(6,))
    checks = doctor()
    assert checks.failed == ["npu 5"]
    assert checks["npu 5"]["detail"] == "the health of npu 5 is Critical"
    assert checks["npu 2"]["detail"] == "warning: the health of npu 2 is Warning"
    assert checks["npu 6"]["detail"].startswith("warning: npu 6 is busy")
    assert "npu 5" not in doctor("--npus", "0,1")


def test_mask_that_hides_every_device_fails(doctor, npus, monkeypatch):
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "9")
    checks = doctor()
    assert checks.failed == ["npu devices"]
    assert checks["npu devices"]["detail"] == "there is no NPU within ASCEND_RT_VISIBLE_DEVICES=9"


def test_lock_folder_that_cannot_be_made_fails_and_the_rest_is_checked(doctor, python, npus, monkeypatch, tmp_path):
    python.ascend_stack()
    npus.set(2, busy=(1,))
    # Permissions do not stop root, but a file in the way does.
    (tmp_path / "file").touch()
    monkeypatch.setenv("FLUXPERF_LOCK_DIR", str(tmp_path / "file/locks"))
    checks = doctor("--npus", 1)
    assert checks.failed == ["lock folder"]
    assert str(tmp_path / "file/locks") in checks["lock folder"]["detail"]
    assert checks["torch devices"]["detail"] == "torch finds 2 NPUs"
    assert "it was not run" in checks["training"]["detail"]


def test_file_system_whose_locks_keep_nobody_out_fails(doctor, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *arguments: None)
    assert "does not keep a second run out" in doctor().text("lock folder")


def test_lock_file_that_this_user_cannot_open_fails(doctor, monkeypatch):
    closed, access = Path(os.environ["FLUXPERF_LOCK_DIR"], "host.lock"), os.access
    closed.touch()
    monkeypatch.setattr(os, "access", lambda path, *rest, **more: path != closed and access(path, *rest, **more))
    checks = doctor()
    assert checks.failed == ["lock folder"]
    assert "cannot open host.lock" in checks.text("lock folder")


def test_full_disks_fail_and_small_shared_memory_is_a_warning(doctor, monkeypatch, tmp_path):
    monkeypatch.setenv("FLUXPERF_CACHE_DIR", str(tmp_path / "not/yet/made"))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=64_000_000))
    checks = doctor()
    assert checks.failed == ["disk for results", "disk for the cache", "disk for temporary files"]
    assert checks["disk for results"]["detail"] == f"{tmp_path}/work has 64 MB free, which is under 1.00 GB"
    assert "--shm-size" in checks["shared memory"]["fix"]


def test_disk_with_no_inode_left_fails(doctor, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**12))
    monkeypatch.setattr(os, "statvfs", lambda path: SimpleNamespace(f_files=100, f_favail=0))
    assert "no inode left" in doctor().text("disk for results")


def test_disk_too_full_for_the_temporary_folder_is_a_failed_check(doctor, monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(tempfile, "mkdtemp", full)
    checks = doctor()
    assert checks.failed == ["temporary files"]
    assert "No space left on device" in checks.text("temporary files")


@pytest.mark.parametrize(
    ("script", "said"),
    [(None, "is no program that can be run"), ("exit 0", "ended with no answer"), ("exit 3", "exit status 3")],
)
def test_python_that_is_no_python_fails(capsys, tmp_path, script, said):
    program = tmp_path / "python"
    if script:
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
    checks = doctor_checks(capsys, "--python", program)
    assert checks.failed == ["python"]
    assert said in checks["python"]["detail"]


def test_bad_pool_flags_are_refused(capsys):
    with pytest.raises(FluxperfError, match="--npus cannot be 'many'"):
        run_doctor("--npus", "many")
    with pytest.raises(SystemExit):
        run_doctor("--npus", 1, "--cpus", 1)
    assert "not allowed with argument --npus" in capsys.readouterr().err
