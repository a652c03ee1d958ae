import textwrap

import pytest

from pytest_fluxperf.cases.loader import Loader, parse_overrides


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads text or bytes as case.yaml. Keywords are the environment."""
    monkeypatch.chdir(tmp_path)

    def load(content, accelerator="cpu", overrides=(), **environ):
        path = tmp_path / "case.yaml"
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return Loader(accelerator, parse_overrides(overrides, tmp_path), environ).load(path)

    return load
