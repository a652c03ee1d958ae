import shutil

import pytest


@pytest.fixture(scope="session")
def tiny_merge_inputs(tmp_path_factory):
    """A tiny FluxFillPipeline in `base`, and a PEFT adapter for it in `adapter`."""
    from pytest_fluxperf.workloads.lora_merge import tiny

    folder = tmp_path_factory.mktemp("tiny")
    tiny.make(folder)
    return folder


@pytest.fixture
def bench(tiny_merge_inputs, tmp_path, capsys, monkeypatch):
    from lora_merge.bench import Bench

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    # So that the tiny tensors take several blocks, the last of them short, as real ones do.
    monkeypatch.setattr("pytest_fluxperf.workloads.lora_merge.output.streaming._BLOCK_VALUES", 3000)
    shutil.copytree(tiny_merge_inputs, tmp_path / "work")
    return Bench(tmp_path / "work", capsys)
