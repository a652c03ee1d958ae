import json
import shutil

import pytest

from kit.project import REPOSITORY


@pytest.fixture
def suite(project):
    """A project with this repository's Kontext cases and baselines."""
    for name in ("cases/kontext.yaml", "cases/_ascend.yaml", "cases/_zero2.yaml"):
        project.write(name, (REPOSITORY / name).read_text(encoding="utf-8"))
    (project.path / "baselines/cpu").mkdir(parents=True)
    for baseline in REPOSITORY.glob("baselines/cpu/Flux-Kontext-*"):
        shutil.copy(baseline, project.path / "baselines/cpu")
    return project


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    """The folders of the tiny pipeline and its pairs."""
    from pytest_fluxperf.workloads.kontext import relighting, tiny

    folder = tmp_path_factory.mktemp("kontext")
    tiny.make(folder / "model")
    relighting.make(folder / "pairs")
    return {"model_name": str(folder / "model"), "dataset_name": str(folder / "pairs")}


@pytest.fixture
def settings(inputs, tmp_path, monkeypatch):
    """Make the settings of a short run with no hub. Each keyword is a key of the settings, or a param."""
    from pytest_fluxperf.workloads import RunSettings
    from pytest_fluxperf.workloads.kontext import Params

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")

    def make(**given):
        keys = {"batch_size": 2, "grad_accum": 1, "precision": "fp32", "devices": 1, "accelerator": "cpu", "steps": 4}
        keys |= {name: given.pop(name) for name in keys if name in given}
        params = {**inputs, "resolution": 16, "max_sequence_length": 8, "learning_rate": 0.01, "cache_latents": True}
        return RunSettings[Params](params=Params(**params | given), output_dir=tmp_path, port=0, **keys)

    return make


@pytest.fixture
def losses(settings, tmp_path, monkeypatch):
    """Trains in this process, and gives the losses that were reported."""
    from accelerate.state import AcceleratorState, GradientState

    from pytest_fluxperf.workloads.kontext.train import train

    steps = tmp_path / "steps.jsonl"
    monkeypatch.setenv("FLUXPERF_STEPS", str(steps))

    def run(**given):
        steps.unlink(missing_ok=True)
        try:
            train(settings(**given))
        finally:
            AcceleratorState._reset_state(reset_partial_state=True)
            GradientState._reset_state()
        return [json.loads(line)["loss"] for line in steps.read_text().splitlines()[1:]]

    return run
