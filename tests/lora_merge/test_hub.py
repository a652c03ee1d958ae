"""A base by its hub name, from a cache that the test builds."""

import shutil

import pytest

from lora_merge.bench import MARKS, assert_same, diffusers, weights_in

pytestmark = MARKS
NAME = "acme/tiny-fill"


def cached(source, hub):
    """Lays a folder out as the hub's client does: blobs, and links to them."""
    repository, commit = hub / "models--acme--tiny-fill", "0" * 40
    for name in ("refs", "blobs"):
        (repository / name).mkdir(parents=True)
    (repository / "refs" / "main").write_text(commit)
    for number, file in enumerate(path for path in source.rglob("*") if path.is_file()):
        link = repository / "snapshots" / commit / file.relative_to(source)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(shutil.copy(file, repository / "blobs" / str(number)))
    return repository / "snapshots" / commit


def test_pipeline_is_merged_by_its_name(bench, tmp_path):
    snapshot = cached(bench.base, tmp_path / "hub")
    bench.merge("--dtype=float32", "--save_full_pipeline", base=NAME)
    merged = diffusers.FluxFillPipeline.from_pretrained(bench.output)
    assert_same(merged.transformer.state_dict(), bench.merged_by_peft())
    assert bench.info["Base model"] == NAME
    assert not any(path.is_symlink() for path in bench.output.rglob("*"))
    assert "is in the base" in bench.refusal("--overwrite", base=NAME, output=snapshot / "transformer")


def test_transformer_is_merged_by_its_name(bench, tmp_path):
    cached(bench.base / "transformer", tmp_path / "hub")
    bench.merge("--dtype=float32", base=NAME)
    assert_same(weights_in(bench.output), bench.merged_by_peft())


def test_name_that_cannot_be_had_is_an_error(bench):
    assert f"the base {NAME} is no folder here, and cannot be had from the hub" in bench.refusal(base=NAME)


@pytest.mark.parametrize("flags", [(), ("--save_full_pipeline",)], ids=["transformer", "pipeline"])
def test_only_what_is_needed_is_downloaded(bench, monkeypatch, flags):
    from huggingface_hub.utils import filter_repo_objects

    def download(name, **patterns):
        files = [str(path.relative_to(bench.base)) for path in bench.base.rglob("*") if path.is_file()]
        for file in filter_repo_objects(files, **patterns):
            (snapshot / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(bench.base / file, snapshot / file)
        return snapshot

    snapshot = bench.folder / "snapshot"
    needed = {path.name for path in bench.base.iterdir()} if flags else {"model_index.json", "transformer"}
    (bench.base / "flux1-fill-dev.safetensors").touch()
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    bench.merge(*flags, base=NAME)
    assert {path.name for path in snapshot.iterdir()} == needed
