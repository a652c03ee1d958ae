import threading

import pytest

from pwgan.server import Server
from pwgan.suite import Suite


@pytest.fixture
def server(monkeypatch):
    pytest.importorskip("httpx")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1")
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.release.set()
        server.shutdown()


@pytest.fixture(scope="session")
def made_corpus(tmp_path_factory):
    """Six clips and their durations. Tests that change it take a copy."""
    for module in ("soundfile", "soxr", "kaldi_native_fbank"):
        pytest.importorskip(module)
    from pytest_fluxperf.workloads.pwgan.stages.synthesize import synthesize

    folder = tmp_path_factory.mktemp("corpus") / "BZNSYP"
    folder.mkdir()
    synthesize(folder, 6)
    return folder


@pytest.fixture(scope="session")
def _common_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pwgan")


@pytest.fixture
def suite(project, _common_folder, shared_cores, monkeypatch):
    return Suite(project, _common_folder, monkeypatch)
