"""Bad input is an error that names its place, and nothing is written."""

import shutil

import pytest

from lora_merge.bench import DOWN, LAYER, MARKS, UP, amend, peft, rewrite, torch

pytestmark = MARKS
STRAY = "base_model.model.transformer_blocks.7.attn.to_q.lora_A.weight"
NORM = "base_model.model.transformer_blocks.0.attn.norm_q"


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({STRAY: torch.ones(4, 64)}, f"{STRAY} matches no layer"),
        ({"optimizer.step": torch.ones(1)}, "optimizer.step matches no layer"),
        ({DOWN.replace("lora_A", "lora_C"): torch.ones(4, 64)}, "lora_C.weight matches no layer"),
        ({UP: None}, f"{DOWN} lacks its lora_B"),
        ({DOWN: None}, f"{UP} lacks its lora_A"),
        ({DOWN: torch.ones(4, 32)}, f"has the shape [4, 32], but {LAYER}.weight of the base calls for [4, 64]"),
        ({UP: torch.ones(1, 4)}, "has the shape [1, 4], but"),
        ({UP: torch.ones(64, 5)}, "has the shape [64, 5], but"),
        ({DOWN: torch.ones(0)}, "ZeRO-3"),
        ({DOWN: torch.ones(2, 64), UP: torch.ones(64, 2)}, "has rank 2, but"),
        (
            {"base_model.model.proj_out.bias": torch.ones(1)},
            "has the shape [1], but proj_out.bias of the base has [16]",
        ),
        ({f"{NORM}.lora_A.weight": torch.ones(4, 32)}, "is for a layer that is not linear"),
        ({DOWN.replace("lora_A", "lora_A.other"): torch.ones(4, 64)}, "has the same place as"),
        ({DOWN.removeprefix("base_model.model."): torch.ones(4, 64)}, "are the same tensor"),
        ({DOWN.replace("lora_A.weight", "alpha"): torch.ones(())}, "has an alpha of its own"),
        ({DOWN.replace("lora_A.weight", "lora_magnitude_vector"): torch.ones(64)}, "does not set 'use_dora'"),
    ],
)
def test_every_adapter_tensor_must_fit(bench, changes, text):
    rewrite(bench.adapter_file, lambda tensors: {name: w for name, w in (tensors | changes).items() if w is not None})
    error = bench.refusal()
    assert text in error
    assert str(bench.adapter_file) in error


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"r": 0}, "'r': Input should be greater than 0"),
        ({"lora_alpha": "many"}, "'lora_alpha'"),
        ({"rank_pattern": {"to_(": 2}}, "'to_(' is no regular expression"),
        ({"use_dora": True}, "has no lora_magnitude_vector"),
        ({"target_modules": ["to_q"]}, "does not target"),
        ({"peft_type": "lora"}, "has no peft_type 'lora'"),
        ({"peft_type": None}, "has no 'peft_type'"),
    ],
)
def test_settings_must_be_sound_and_fit_the_tensors(bench, settings, text):
    amend(bench.adapter_config, **settings)
    error = bench.refusal()
    assert text in error
    assert str(bench.adapter_config) in error


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (lambda tensors: tensors | {STRAY: torch.ones(1)}, f"{STRAY} matches no layer"),
        (lambda tensors: dict(sorted(tensors.items())[1:]), "lacks base_model.model.single_transformer_blocks"),
        (lambda tensors: {name: torch.ones(3, 3) for name in tensors}, "size mismatch"),
        (lambda tensors: {name: weight * torch.nan for name, weight in tensors.items()}, "is not finite"),
    ],
    ids=["stray", "lacking", "shape", "nan"],
)
def test_adapter_that_goes_through_peft_is_held_to_the_same_rules(bench, change, text):
    bench.train(peft.LoHaConfig(r=4, target_modules=["to_q"]))
    rewrite(bench.adapter_file, change)
    assert text in bench.refusal()


def with_last(value, name):
    def change(tensors):
        tensors[name].view(-1)[-1] = value
        return tensors

    return change


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_non_finite_result_is_an_error_that_names_its_source(bench, value, dtype):
    rewrite(bench.adapter_file, with_last(value, UP))
    assert f"{LAYER}.weight is not finite: the adapter puts" in bench.refusal(f"--dtype={dtype}")
    rewrite(bench.adapter_file, with_last(0, UP))
    rewrite(bench.base_file, with_last(value, "proj_out.weight"))
    assert f"{bench.base_file}: the merged proj_out.weight is not finite: the base" in bench.refusal(f"--dtype={dtype}")


def test_overflow_of_float16_is_an_error(bench):
    rewrite(bench.base_file, with_last(7e4, "proj_out.bias"))
    assert "7e+04 is too large for float16; use --dtype bfloat16" in bench.refusal("--dtype=float16")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("base", "does not exist"),
        ("adapter", "does not exist"),
        ("adapter/adapter_config.json", "which holds the adapter's alpha"),
        ("adapter/adapter_model.safetensors", "holds neither"),
        ("base/transformer/config.json", "in diffusers' layout"),
        ("base/transformer/diffusion_pytorch_model.safetensors", "holds no weights"),
        ("base/text_encoder/model.safetensors", "holds no weights"),
        ("base/tokenizer", "which model_index.json lists"),
    ],
)
def test_missing_path_is_an_error(bench, name, text):
    (bench.folder / name).rename(bench.folder / "elsewhere")
    assert text in bench.refusal("--save_full_pipeline")


def test_link_to_nowhere_is_not_left_out_of_a_pipeline(bench):
    (link := bench.base / "tokenizer" / "vocab.json").symlink_to("gone")
    assert f"cannot read {link}" in bench.refusal("--save_full_pipeline")


def test_name_that_the_system_refuses_is_an_error(bench):
    assert "File name too long" in bench.refusal(adapter="x" * 300)


def test_missing_shard_is_an_error(bench):
    bench.transformer().save_pretrained(bench.folder / "alone", max_shard_size="600KB")
    shard = max((bench.folder / "alone").glob("*.safetensors"))
    rewrite(shard, lambda tensors: dict(list(tensors.items())[1:]))
    assert "which its index lists" in bench.refusal(base=shard.parent)
    shard.unlink()
    assert f"there is no file {shard}" in bench.refusal(base=shard.parent)


@pytest.mark.parametrize("name", ["base_file", "adapter_file"])
@pytest.mark.parametrize(
    ("damage", "text"),
    [
        (lambda data: data[:-1], "is damaged or cut short"),
        (lambda data: b"", "is damaged or cut short"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
    ],
    ids=["cut", "empty", "pointer"],
)
def test_damaged_weights_are_an_error(bench, name, damage, text):
    file = getattr(bench, name)
    file.write_bytes(damage(file.read_bytes()))
    assert f"{file} {text}" in bench.refusal()


def test_pickle_that_holds_more_than_tensors_is_not_loaded(bench):
    torch.save({"weight": shutil.which}, bench.folder / "lora.bin")
    assert "is not a plain file of tensors" in bench.refusal(adapter=bench.folder / "lora.bin")


def test_settings_that_are_not_json_give_their_line(bench):
    bench.adapter_config.write_text('{\n"r": 4,,\n}')
    assert f"{bench.adapter_config} is not JSON" in (error := bench.refusal())
    assert "line 2" in error


def test_folder_of_checkpoints_lists_them(bench):
    for step in (500, 1000):
        shutil.copytree(bench.adapter, bench.folder / "run" / f"checkpoint-{step}")
    assert "checkpoint-500" in bench.refusal(adapter=bench.folder / "run")


def test_base_of_the_wrong_kind_is_an_error(bench):
    assert "describes AutoencoderKL" in bench.refusal(base=bench.base / "vae")
    assert "is a file" in bench.refusal(base=bench.base_file)
    assert "is a transformer alone" in bench.refusal("--save_full_pipeline", base=bench.base / "transformer")
    assert "is a model's weight, not an adapter's" in bench.refusal(adapter=bench.base / "transformer")
    amend(bench.base / "transformer" / "config.json", quantization_config={"quant_method": "bitsandbytes"})
    assert "is quantized" in bench.refusal()


@pytest.mark.parametrize("device", ["cuda:99", "npu:99", "gpu", "meta"])
def test_device_that_is_not_there_is_an_error(bench, device):
    assert device.partition(":")[0] in bench.refusal(f"--device={device}")
