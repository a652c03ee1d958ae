import pytest

from kit.revisions import Comparer, Repo, case_text, training
from pytest_fluxperf.devices.pool import PoolRequest, choose_pool
from pytest_fluxperf.launch.local import LocalExecutor


@pytest.fixture
def repo(tmp_path):
    """A flat project whose loss is 1 at HEAD."""
    repo = Repo(tmp_path / "my project")
    files = {"cases/net.yaml": case_text(), "train.py": training(), "model.py": "LOSS = 1\n"}
    repo.commit({**files, ".gitignore": "__pycache__/\n*.so\n/build/\n/data/\noutput/\n"})
    return repo


@pytest.fixture
def compare(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    return Comparer(LocalExecutor(choose_pool(PoolRequest("cpu", count=1)), patience=0), tmp_path / "results")
