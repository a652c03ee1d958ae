import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# pytester forgets the modules that a session of its own imports, and would import them again for each one.
import pytest_fluxperf.plugin.policies
import pytest_fluxperf.plugin.roles  # noqa: F401
from kit.npus import Npus
from kit.project import REPOSITORY, Project

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# A shell's background job ignores Ctrl-C, and so would the children that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path_factory):
    """No test sees the host's leases, or the pytest that runs the tests."""
    monkeypatch.setenv("FLUXPERF_LOCK_DIR", str(tmp_path_factory.mktemp("locks")))
    outer = [name for name in os.environ if name.startswith(("PYTEST_XDIST_", "SLURM_"))]
    for name in (
        *outer,
        "ASCEND_RT_VISIBLE_DEVICES",
        "CUDA_VISIBLE_DEVICES",
        "FLUXPERF_CACHE_DIR",
        "GITHUB_STEP_SUMMARY",
    ):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def project(pytester, monkeypatch):
    monkeypatch.setenv("STARTS", str(pytester.path / "starts"))
    monkeypatch.setenv("COLUMNS", "160")
    project = Project(pytester, monkeypatch)
    yield project
    for process in project.started:
        process.kill()
        process.wait()


@pytest.fixture
def shared_cores(monkeypatch, tmp_path_factory, worker_id, _isolated):
    """For tests that train in earnest: they lease from one queue, so that two are not pinned to one core."""
    root = tmp_path_factory.getbasetemp()
    monkeypatch.setenv("FLUXPERF_LOCK_DIR", str((root if worker_id == "master" else root.parent) / "cores"))


@pytest.fixture
def npus(tmp_path_factory, monkeypatch):
    """Eight idle 910B3s."""
    return Npus(tmp_path_factory.mktemp("npus"), monkeypatch)


@pytest.fixture(scope="session")
def real_data():
    """Public logs, series and API lines, which are not part of the project."""
    folder = Path(os.environ.get("FLUXPERF_TEST_DATA") or REPOSITORY.parent / "shared" / "data")
    if not folder.is_dir():
        pytest.skip("the real inputs are absent; FLUXPERF_TEST_DATA names their folder")
    return folder
