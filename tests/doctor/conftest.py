import shutil
import tempfile
from functools import partial
from types import SimpleNamespace

import pynvml
import pytest

from doctor.stand_ins import Interpreter
from kit.doctor import doctor_checks
from pytest_fluxperf.cli.host_checks import accelerators


@pytest.fixture(autouse=True)
def _bare_host(monkeypatch, tmp_path):
    """A host with no accelerator, even where the tests have one. The working and temporary folders are empty."""

    def no_driver():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    for name in ("bin", "work", "tmp"):
        (tmp_path / name).mkdir()
    for program in ("cat", "sleep", "uname"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setenv("STARTS", str(tmp_path / "starts"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.chdir(tmp_path / "work")
    for name in ("ASCEND_HOME_PATH", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pynvml, "nvmlInit", no_driver)
    monkeypatch.setattr(accelerators, "DEVICE_FILES", {name: str(tmp_path / name) for name in ("npu", "cuda")})


@pytest.fixture
def left_behind(tmp_path):
    return lambda: [*(tmp_path / "tmp").iterdir(), *(tmp_path / "work").iterdir()]


@pytest.fixture
def python(tmp_path):
    return Interpreter(tmp_path / "venv")


@pytest.fixture
def doctor(capsys, python):
    """Runs the doctor on the interpreter with the stand-ins."""
    return partial(doctor_checks, capsys, "--python", python.path)


@pytest.fixture
def cann(tmp_path, monkeypatch, npus):
    """An Ascend host with CANN 8.5.0. Call it to install another version."""

    def install(version):
        home = tmp_path / f"cann-{version}"
        home.mkdir(exist_ok=True)
        (home / "ascend_toolkit_install.info").write_text(f"version={version}\n")
        monkeypatch.setenv("ASCEND_HOME_PATH", str(home))

    install("8.5.0")
    return install


@pytest.fixture
def gpus(monkeypatch):
    """Two idle GPUs, with a driver for CUDA 12.2."""
    answers = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlSystemGetDriverVersion": lambda: "535.104.05",
        "nvmlSystemGetCudaDriverVersion": lambda: 12020,
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetName": lambda gpu: "NVIDIA A100",
        "nvmlDeviceGetUUID": lambda gpu: f"GPU-{'ab'[gpu] * 8}",
        "nvmlDeviceGetMemoryInfo": lambda gpu: SimpleNamespace(total=80 << 30, used=500 << 20),
        "nvmlDeviceGetComputeRunningProcesses": lambda gpu: [],
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)
