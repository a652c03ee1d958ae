"""Adapters as diffusers saves them give the weights that its `fuse_lora` gives."""

import pytest

from lora_merge.bench import LAYER, MARKS, assert_same, diffusers, peft, safetensors, tiny, torch, weights_in

pytestmark = MARKS
FILE = "pytorch_lora_weights.safetensors"


def trained(model, **settings):
    model.add_adapter(peft.LoraConfig(**{"r": 4, "lora_alpha": 12, "target_modules": tiny.LAYERS, **settings}))
    return peft.get_peft_model_state_dict(tiny.as_if_trained(model)), model.peft_config["default"].to_dict()


def fused(bench, file):
    pipeline = diffusers.FluxFillPipeline.from_pretrained(bench.base)
    pipeline.load_lora_weights(file.parent, weight_name=file.name)
    pipeline.fuse_lora(components=["transformer", "text_encoder"])
    pipeline.unload_lora_weights()
    return pipeline


@pytest.fixture
def file(bench):
    return bench.folder / "lora" / FILE


def save(file, **parts):
    diffusers.FluxFillPipeline.save_lora_weights(file.parent, **parts)


@pytest.mark.parametrize(
    "settings",
    [{}, {"use_rslora": True, "rank_pattern": {"to_k": 2}, "alpha_pattern": {"to_v": 1}}, {"use_dora": True}],
    ids=["plain", "rslora-patterns", "dora"],
)
def test_alpha_comes_from_the_files_metadata(bench, file, settings):
    layers, config = trained(bench.transformer(), **settings)
    save(file, transformer_lora_layers=layers, transformer_lora_adapter_metadata=config)
    assert "warning" not in bench.merge("--dtype=float32", adapter=file).err
    assert_same(weights_in(bench.output), fused(bench, file).transformer.state_dict())
    assert (bench.info["Rank"], bench.info["Alpha"], bench.info["Dropout"]) == ("4", "12", "0.0")


def test_adapter_that_the_kontext_trainer_saves_is_merged_into_a_kontext_pipeline(bench, file):
    from pytest_fluxperf.workloads.kontext import adapter, params
    from pytest_fluxperf.workloads.kontext import tiny as kontext

    kontext.make(bench.folder / "kontext")
    model = diffusers.FluxTransformer2DModel.from_pretrained(bench.folder / "kontext" / "transformer")
    adapter.attach(model.requires_grad_(False), params.Params(rank=4, lora_alpha=16))
    adapter.save(tiny.as_if_trained(model), file.parent)
    bench.merge("--dtype=float32", "--save_full_pipeline", base=bench.folder / "kontext", adapter=file.parent)
    model.fuse_lora()
    model.unload_lora()
    merged = diffusers.DiffusionPipeline.from_pretrained(bench.output)
    assert isinstance(merged, diffusers.FluxKontextPipeline)
    assert_same(merged.transformer.state_dict(), model.state_dict())


def test_file_without_metadata_has_a_scale_of_one_and_a_warning(bench, file):
    save(file, transformer_lora_layers=trained(bench.transformer(), rank_pattern={"to_k": 2})[0])
    assert "alpha is taken to equal the rank" in bench.merge("--dtype=float32", adapter=file).err
    assert_same(weights_in(bench.output), fused(bench, file).transformer.state_dict())
    assert (bench.info["Rank"], bench.info["Alpha"], bench.info["Dropout"]) == ("2, 4", "2, 4", "not recorded")
    assert "attn.to_q" in bench.info["Target modules"]


@pytest.mark.parametrize("names", [("lora_A", "lora_B"), ("lora.down", "lora.up"), ("lora_down", "lora_up")])
def test_alpha_tensor_scales_its_layer(bench, names):
    down, up = torch.ones(2, 64), torch.ones(64, 2)
    tensors = {f"{names[0]}.weight": down, f"{names[1]}.weight": up, "alpha": torch.tensor(0.5)}
    (bench.folder / "lora").mkdir()
    safetensors.save_file(
        {f"transformer.{LAYER}.{name}": w for name, w in tensors.items()}, bench.folder / "lora" / "style.safetensors"
    )
    assert "warning" not in bench.merge("--dtype=float32", adapter=bench.folder / "lora").err
    base = weights_in(bench.base / "transformer")
    assert_same(weights_in(bench.output), base | {f"{LAYER}.weight": base[f"{LAYER}.weight"] + 0.5})


def test_file_that_the_transformer_saved_by_itself_is_merged(bench, file):
    model = bench.transformer()
    trained(model)
    model.save_lora_adapter(file.parent)
    bench.merge("--dtype=float32", adapter=file)
    model.fuse_lora()
    model.unload_lora()
    assert_same(weights_in(bench.output), model.state_dict())


@pytest.mark.parametrize("prefix", ["", "text_model."])
def test_text_encoders_part_is_merged_into_a_pipeline_and_never_dropped(bench, file, prefix):
    pipeline = diffusers.FluxFillPipeline.from_pretrained(bench.base)
    layers, config = trained(pipeline.transformer)
    text_layers, text_config = trained(pipeline.text_encoder, r=2, lora_alpha=2, target_modules=["q_proj"])
    save(
        file,
        transformer_lora_layers=layers,
        transformer_lora_adapter_metadata=config,
        text_encoder_lora_layers=text_layers,
        text_encoder_lora_adapter_metadata=text_config,
    )
    expected = fused(bench, file)
    rewrite_keeping_metadata(file, lambda name: name.replace("text_model.", "").replace(".enc", f".{prefix}enc"))
    assert "is for text_encoder, which the output would not hold; add --save_full" in bench.refusal(adapter=file)
    bench.merge("--dtype=float32", "--save_full_pipeline", adapter=file)
    merged = diffusers.FluxFillPipeline.from_pretrained(bench.output)
    assert_same(merged.text_encoder.state_dict(), expected.text_encoder.state_dict())
    assert_same(merged.transformer.state_dict(), expected.transformer.state_dict())
    assert (bench.info["Rank"], bench.info["Rank (text_encoder)"]) == ("4", "2")


def rewrite_keeping_metadata(file, rename):
    with safetensors.safe_open(file, "pt") as opened:
        metadata = opened.metadata()
    tensors = safetensors.load(file.read_bytes())
    safetensors.save_file({rename(name): weight for name, weight in tensors.items()}, file, metadata)
