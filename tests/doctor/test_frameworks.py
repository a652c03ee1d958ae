"""Stacks that users really have, in an interpreter without fluxperf."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit.processes import alive, reported
from pytest_fluxperf.cli.host_checks import children, pairings


def test_working_ascend_stack_passes(doctor, python, cann):
    python.ascend_stack()
    checks = doctor()
    assert not checks.failed
    assert checks["torch devices"]["detail"] == "torch finds 8 NPUs"
    assert not [name for name in checks if "cannot tell" in checks.text(name)]


def test_cuda_build_beside_torch_npu_is_named_as_the_cause_of_the_failed_import(doctor, python, cann, left_behind):
    python.ascend_stack(torch="2.7.1", cuda="12.6")
    checks = doctor("--npus", 8)
    assert checks.failed == ["torch import", "torch build"]
    assert "Two accelerators cannot be used at the same time" in checks["torch import"]["detail"]
    assert "Failed to load the backend extension" not in checks["torch import"]["detail"]
    assert "torch==2.7.1+cpu" in checks["torch import"]["fix"]
    assert "built for CUDA 12.6" in checks["torch build"]["detail"]
    assert not left_behind()


@pytest.mark.parametrize(
    ("stack", "version", "failed", "said"),
    [
        ({"torch_npu": None}, "8.5.0", ["torch_npu"], "install the torch-npu for torch 2.7.1"),
        ({"torch_npu": None, "cuda": "12.6"}, "8.5.0", ["torch build", "torch_npu"], "needs the CPU build"),
        ({"torch": "2.8.0+cpu"}, "8.5.0", ["torch_npu and torch"], "is for torch 2.7.1, and torch is 2.8.0+cpu"),
        ({"torch_npu": "2.7.1.post8"}, "8.2.RC1", ["torch_npu and CANN"], "pip install torch-npu==2.7.1.post2"),
        ({"without": ("scipy", "attrs")}, "8.5.0", ["CANN's Python packages"], "fix: pip install scipy attrs"),
        ({"without": ("decorator",)}, "8.5.0", ["CANN's Python packages"], "fix: pip install decorator"),
        ({"numpy": "2.0.2"}, "8.2.RC1", ["CANN's Python packages"], "fix: pip install 'numpy<2'"),
    ],
)
def test_broken_ascend_stack_fails_with_its_fix(doctor, python, cann, stack, version, failed, said):
    python.ascend_stack(**stack)
    cann(version)
    checks = doctor()
    assert checks.failed == failed
    assert said in checks.text(failed[0])


def test_unknown_version_neither_fails_nor_passes_in_silence(doctor, python, cann):
    python.ascend_stack(torch="2.30.0", torch_npu="2.30.0")
    checks = doctor()
    assert not checks.failed
    assert checks["torch_npu and CANN"]["detail"].startswith("cannot tell: fluxperf does not know torch_npu 2.30.0")


@pytest.mark.parametrize(("found", "failed"), [(0, ["torch devices"]), (4, [])])
def test_framework_that_finds_fewer_devices_than_the_driver_is_reported(
    doctor, python, cann, monkeypatch, found, failed
):
    python.ascend_stack()
    monkeypatch.setenv("FOUND", str(found))
    checks = doctor()
    assert checks.failed == failed
    assert f"torch finds {found} NPUs, and the driver lists 8" in checks["torch devices"]["detail"]


def test_cpu_flag_does_not_judge_the_accelerators_stack(doctor, python, cann):
    python.ascend_stack(cuda="12.6", without=("scipy",))
    checks = doctor("--cpus", 1)
    assert not checks.failed
    assert "npu driver" not in checks
    assert "one device has no link to test" in checks["torch on all devices"]["detail"]


@pytest.mark.parametrize(
    ("cuda", "found", "failed", "said"),
    [
        ("12.8", 2, [], "enough within one major version"),
        (None, 0, ["torch build"], "torch is a CPU build"),
        (
            "13.0",
            0,
            ["torch and driver"],
            "upgrade the driver to 580 or later, or install a build of torch for CUDA 12",
        ),
        ("13.0", 2, [], "it finds GPUs all the same"),
    ],
)
def test_torch_on_a_gpu_host(doctor, python, gpus, monkeypatch, cuda, found, failed, said):
    python.torch("2.9.0", cuda)
    monkeypatch.setenv("FOUND", str(found))
    checks = doctor()
    assert checks.failed == failed
    assert said in checks.text("torch and driver" if cuda else "torch build")


def test_torch_npu_on_a_gpu_host_is_to_be_uninstalled(doctor, python, gpus):
    python.ascend_stack(cuda="12.1")
    checks = doctor()
    assert checks.failed == ["torch import", "torch build"]
    assert checks["torch import"]["fix"].startswith("pip uninstall torch-npu")


@pytest.mark.parametrize(("cuda", "failed"), [(None, ["paddle build"]), ("11.8", [])])
def test_paddle_on_a_gpu_host_must_be_a_gpu_build(doctor, python, gpus, cuda, failed):
    python.torch("2.7.1", "12.1")
    python.paddle(cuda)
    checks = doctor()
    assert checks.failed == failed
    assert "finds 2 GPUs" in checks.text("paddle devices") if cuda else "paddlepaddle-gpu" in checks.text(failed[0])


def test_paddle_on_an_ascend_host_needs_its_plugin(doctor, python, cann):
    python.cann_packages()
    python.paddle()
    assert doctor().failed == ["paddle build"]
    python.paddle(custom=[f"npu:{number}" for number in range(8)])
    python.install("paddle_custom_npu", "3.3.0")
    checks = doctor()
    assert not checks.failed
    assert checks["paddle and CANN"]["detail"].startswith("cannot tell")


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); os.kill(os.getpid(), 11)", "SIGSEGV"),
        ("raise ImportError('libhccl.so: cannot open shared object file')", "libhccl.so"),
        ("os._exit(0)", "ended with no answer"),
    ],
)
def test_import_that_dies_is_a_failed_check_and_the_other_framework_is_checked(doctor, python, monkeypatch, code, said):
    python.torch()
    python.paddle()
    monkeypatch.setenv("ON_IMPORT", code)
    checks = doctor()
    assert checks.failed == ["torch import"]
    assert said in checks["torch import"]["detail"]
    assert checks["paddle import"]["detail"] == "version 3.3.1"


def test_import_that_hangs_is_ended_and_is_a_failed_check(doctor, python, monkeypatch, tmp_path):
    python.torch()
    monkeypatch.setattr(children, "IMPORT_SECONDS", 3.0)
    note = "print(os.getpid(), file=open(os.environ['STARTS'], 'w'), flush=True)"
    monkeypatch.setenv("ON_IMPORT", f"import time; {note}; time.sleep(600)")
    checks = doctor()
    assert checks.failed == ["torch import"]
    assert "hung, and was ended after 3s" in checks["torch import"]["detail"]
    (pid,) = reported(tmp_path / "starts")
    assert not alive(pid)


def test_empty_folder_of_an_uninstalled_framework_is_no_framework(doctor, python):
    (python.site / "torch").mkdir()
    assert "neither torch nor paddle" in doctor().text("framework")


@pytest.mark.parametrize(
    ("torch_npu", "cann", "status"),
    [
        ("2.7.1", "8.3.RC1", "ok"),
        ("2.7.1", "8.0.RC2", "ok"),
        ("2.7.1", "8.0.RC1", "failed"),
        ("2.7.1", "8.5.0", "unknown"),
        ("2.7.1.post2+git1234", "8.2.RC1.alpha003", "ok"),
        ("2.7.1.post2", "8.0.RC3", "failed"),
        ("2.7.1.post2", "9.1.1", "ok"),
        ("2.10.0", "8.3.RC2", "failed"),
        ("2.13.0", "9.2.0", "ok"),
        ("2.13.0", "9.1.0", "unknown"),
        ("2.13.0", "8.2.RC1", "failed"),
        ("2.13.0", "10.0.0", "unknown"),
        ("2.7.1.dev20250724", "8.2.RC1", "unknown"),
        ("2.7.1", "", "unknown"),
    ],
)
def test_torch_npu_against_cann(torch_npu, cann, status):
    assert pairings.check_torch_npu_and_cann(torch_npu, cann).status == status


@pytest.mark.parametrize(("cann", "status"), [("8.2.RC1", "failed"), ("8.3.RC1", "ok"), ("", "unknown")])
def test_numpy_2_needs_cann_8_3(cann, status):
    assert pairings.check_cann_packages(cann, {"decorator", "scipy", "attr"}, "2.2.6").status == status


@pytest.mark.parametrize(
    ("build", "driver", "status"),
    [("11.8", "13.0", "ok"), ("12.1", "11.8", "failed"), ("10.2", "10.1", "failed"), ("12.1", "", "unknown")],
)
def test_cuda_build_against_driver(build, driver, status):
    assert pairings.check_cuda_and_driver("torch", build, driver, finds_gpus=False).status == status


VERSIONS = st.text(max_size=12) | st.from_regex(r"[0-9]{1,2}(\.([0-9]{1,2}|RC[0-9]|post[0-9])){0,3}", fullmatch=True)


@given(VERSIONS, VERSIONS)
def test_any_two_versions_get_an_answer_and_a_failure_gets_a_fix(first, second):
    for finding in (
        pairings.check_torch_npu_and_torch(first, second),
        pairings.check_torch_npu_and_cann(first, second),
        pairings.check_torch_npu_and_cann("2.7.1", second),
        pairings.check_cann_packages(first, (), second),
        pairings.check_cuda_and_driver("torch", first, second, finds_gpus=False),
    ):
        assert finding.passed or finding.fix


@given(st.tuples(*[st.integers(0, 999)] * 3), st.sampled_from(["", "+cpu", ".post2", "rc1", "a0+git12", ".dev2025"]))
def test_numbers_of_a_version_ignore_its_suffix(numbers, suffix):
    assert pairings.numbers_of(".".join(map(str, numbers)) + suffix) == numbers
