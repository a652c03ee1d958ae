"""What a merge writes, and what it warns of."""

import json
import shutil
from importlib.metadata import version

import pytest

from lora_merge.bench import MARKS, UP, amend, assert_same, contents, diffusers, peft, rewrite, tiny, torch, weights_in

pytestmark = MARKS


def test_default_is_the_transformer_in_bfloat16(bench):
    done = bench.merge()
    names = sorted(path.name for path in bench.output.iterdir())
    assert names == ["config.json", "diffusion_pytorch_model.safetensors", "merge_info.txt"]
    assert {weight.dtype for weight in weights_in(bench.output).values()} == {torch.bfloat16}
    assert "Merging: 100%" in done.err
    assert "warning" not in done.err
    assert done.out.startswith("Merged 20 adapter tensors into 10 of the base's")


def test_info_says_what_was_merged(bench):
    bench.merge("--dtype=float16")
    assert bench.info.items() >= {
        ("Base model", str(bench.base)),
        ("LoRA adapter", str(bench.adapter)),
        ("Output", str(bench.output)),
        ("Data type", "float16"),
        ("Rank", "4"),
        ("Alpha", "8"),
        ("Dropout", "0.1"),
        ("Target modules", ", ".join(sorted(tiny.LAYERS))),
        ("Rank pattern", "proj_mlp=2"),
        ("Format version", "1"),
    }


def test_shards_keep_to_the_limit_and_load(bench):
    bench.merge("--dtype=float32", "--max_shard_size=100KB")
    sizes = [file.stat().st_size for file in bench.output.glob("*.safetensors")]
    assert len(sizes) > 10
    assert max(sizes) <= 100_000
    assert_same(diffusers.FluxTransformer2DModel.from_pretrained(bench.output).state_dict(), bench.merged_by_peft())


def test_tensor_over_the_limit_has_a_shard_to_itself_and_a_warning(bench):
    assert "a tensor cannot be split" in bench.merge("--dtype=float32", "--max_shard_size=50KB").err
    assert_same(weights_in(bench.output), bench.merged_by_peft())


@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16"])
def test_full_pipeline_is_converted_and_sharded_throughout(bench, name):
    (bench.base / "flux1-fill-dev.safetensors").write_text("the transformer again, unmerged")
    (bench.base / "vae" / "diffusion_pytorch_model.fp16.safetensors").write_text("a variant")
    bench.merge("--save_full_pipeline", f"--dtype={name}", "--max_shard_size=10KB")
    dtype, base = getattr(torch, name), diffusers.FluxFillPipeline.from_pretrained(bench.base)
    merged = diffusers.DiffusionPipeline.from_pretrained(bench.output, torch_dtype=dtype)
    assert isinstance(merged, diffusers.FluxFillPipeline)
    for part in ("vae", "text_encoder", "text_encoder_2"):
        assert {weight.dtype for weight in weights_in(bench.output / part).values()} == {dtype}
        ours, theirs = (getattr(pipeline, part).to(dtype).state_dict() for pipeline in (merged, base))
        assert_same(ours, theirs)
    assert (bench.output / "text_encoder_2" / "model.safetensors.index.json").exists()
    assert json.loads((bench.output / "text_encoder" / "config.json").read_text())["dtype"] == name
    assert contents(bench.output / "tokenizer") == contents(bench.base / "tokenizer")
    assert not [*bench.output.rglob("flux1*"), *bench.output.rglob("*fp16*")]


def test_merged_pipeline_paints_what_base_plus_adapter_paints(bench):
    def paint(pipeline):
        image, mask = torch.full((1, 3, 16, 16), 0.5), torch.ones(1, 1, 16, 16)
        size = {"height": 16, "width": 16, "max_sequence_length": 8, "num_inference_steps": 2, "output_type": "pt"}
        return pipeline("a cat", image=image, mask_image=mask, generator=torch.manual_seed(0), **size).images

    bench.merge("--save_full_pipeline", "--dtype=float32")
    pipeline = diffusers.FluxFillPipeline.from_pretrained(bench.base)
    plain = paint(pipeline)
    peft.PeftModel.from_pretrained(pipeline.transformer, bench.adapter)
    merged = paint(diffusers.FluxFillPipeline.from_pretrained(bench.output))
    assert (merged - paint(pipeline)).abs().max() < 1e-4 < (merged - plain).abs().max() / 10


def test_plain_flux_pipeline_is_a_base_too(bench):
    shutil.rmtree(bench.base)
    diffusers.FluxPipeline(**tiny.parts(guidance_embeds=False)).save_pretrained(bench.base, max_shard_size="200KB")
    bench.merge("--save_full_pipeline", "--dtype=float32")
    merged = diffusers.DiffusionPipeline.from_pretrained(bench.output)
    assert isinstance(merged, diffusers.FluxPipeline)
    assert_same(merged.transformer.state_dict(), bench.merged_by_peft())


@pytest.mark.parametrize("saving", [{}, {"max_shard_size": "200KB"}, {"variant": "fp32", "max_shard_size": "200KB"}])
def test_transformer_folder_is_a_base(bench, saving):
    bench.transformer().save_pretrained(bench.folder / "alone", **saving)
    bench.merge("--dtype=float32", base=bench.folder / "alone")
    assert_same(weights_in(bench.output), bench.merged_by_peft())


def test_of_a_whole_file_and_shards_in_one_folder_those_that_the_library_loads_are_merged(bench):
    for name, stem in {"text_encoder": "model", "vae": "diffusion_pytorch_model"}.items():
        shard = {key: weight + 1 for key, weight in weights_in(bench.base / name).items()}
        file = bench.save(shard, f"base/{name}/{stem}-00001-of-00001")
        index = {"metadata": {}, "weight_map": dict.fromkeys(shard, file.name)}
        file.with_name(f"{stem}.safetensors.index.json").write_text(json.dumps(index))
    bench.merge("--save_full_pipeline", "--dtype=float32")
    base, merged = map(diffusers.FluxFillPipeline.from_pretrained, (bench.base, bench.output))
    assert_same(merged.text_encoder.state_dict(), base.text_encoder.state_dict())
    assert_same(merged.vae.state_dict(), base.vae.state_dict())


def test_whole_numbers_scalars_and_empty_tensors_pass_through(bench):
    odd = {"ids": torch.arange(3), "scalar": torch.tensor(0.5), "empty": torch.ones(0, 3), "flag": torch.tensor([True])}
    rewrite(bench.base_file, lambda tensors: tensors | odd)
    bench.merge()
    merged = weights_in(bench.output)
    expected = {name: weight.bfloat16() if weight.is_floating_point() else weight for name, weight in odd.items()}
    assert_same({name: merged[name] for name in odd}, expected)


@pytest.mark.parametrize("stored", [torch.float32, torch.bfloat16], ids=str)
def test_update_that_rounding_loses_is_warned_of(bench, stored):
    rewrite(bench.base_file, lambda tensors: {name: weight.to(stored) for name, weight in tensors.items()})
    bench.train(peft.LoraConfig(r=4, target_modules=tiny.LAYERS), spread=1e-4)
    assert "rounding to bfloat16 loses most of the update" in bench.merge().err
    assert "loses most of the update" in bench.info["Warning"]
    assert "warning" not in bench.merge("--dtype=float32", "--overwrite").err


def test_one_large_change_does_not_hide_the_loss_of_the_rest(bench):
    bench.train(peft.LoraConfig(r=4, target_modules=tiny.LAYERS), spread=1e-5)
    rewrite(bench.adapter_file, lambda tensors: tensors | {UP: tensors[UP] + 1})
    assert "in 9 of 10 tensors" in bench.merge().err


def test_untrained_adapter_is_warned_of(bench):
    bench.train(peft.LoraConfig(target_modules=tiny.LAYERS), spread=0)
    assert "the adapter changes no weight" in bench.merge().err


def test_targeted_layer_without_tensors_is_warned_of(bench):
    amend(bench.adapter_config, target_modules=[*tiny.LAYERS, "x_embedder"])
    assert "holds nothing for 1 of the layers that it targets, such as x_embedder" in bench.merge().err
    amend(bench.adapter_config, target_modules=tiny.LAYERS, modules_to_save=["norm_out"])
    assert "such as norm_out.linear" in bench.merge("--overwrite").err


def test_merge_works_in_an_interpreter_where_fluxperf_is_not_installed(bench, monkeypatch):
    monkeypatch.setattr(
        "pytest_fluxperf.workloads.lora_merge.output.other_files.version", lambda name: version("absent-name")
    )
    bench.merge()
    assert bench.info["Merged by"] == "fluxperf (version not recorded)"
