"""A strength, an alpha for files that lack one, and several adapters in one pass."""

import shutil

import pytest

from lora_merge import bfl
from lora_merge.bench import MARKS, assert_same, peft, tiny, weights_in
from pytest_fluxperf.workloads.lora_merge.request import Request

pytestmark = MARKS


@pytest.mark.filterwarnings("ignore:Found unexpected adapter keys")
def test_each_adapter_adds_its_own_change_times_its_strength_whatever_its_kind(bench):
    from pytest_fluxperf.workloads.lora_merge.merge import merge

    whole = {"target_modules": tiny.LAYERS, "modules_to_save": ["x_embedder"]}
    kinds = {
        0.5: peft.LoraConfig(use_dora=True, bias="all", **whole),
        -1.5: peft.LoHaConfig(r=4, **whole),
        1: peft.LoraConfig(lora_bias=True, **whole),
    }
    base = weights_in(bench.base / "transformer")
    expected, folders = dict(base), []
    for strength, config in kinds.items():
        bench.train(config)
        expected = {name: expected[name] + strength * (w - base[name]) for name, w in bench.merged_by_peft().items()}
        folders.append(shutil.copytree(bench.adapter, bench.folder / str(strength)))
    merge(Request(str(bench.base), folders, bench.output, dtype="float32", strength=list(kinds)), print)
    assert_same(weights_in(bench.output), expected)
    assert [bench.info[f"Strength{number}"] for number in ("", " 2", " 3")] == ["0.5", "-1.5", "1"]
    assert (bench.info["LoRA adapter 2"], bench.info["Method 2"]) == (str(folders[1]), "LOHA")


def test_strength_of_zero_gives_the_base_and_a_warning(bench):
    assert "its strength is 0" in bench.merge("--dtype=float32", "--strength=0").err
    assert_same(weights_in(bench.output), weights_in(bench.base / "transformer"))


def test_alpha_is_used_for_the_layers_that_record_none(bench):
    base = weights_in(bench.base / "transformer")
    tensors = {key: w for key, w in bfl.lora(bfl.shapes_of(base)).items() if not key.endswith("to_q.alpha")}
    file = bench.save(tensors)
    assert "if it was trained with another, give --alpha" in bench.merge(adapter=file).err
    assert "warning" not in bench.merge("--dtype=float32", "--overwrite", "--alpha=9", adapter=file).err
    assert_same(weights_in(bench.output), bfl.plus(base, tensors, alpha=9))


def test_alpha_stands_in_for_lost_settings_and_never_overrides_them(bench):
    bench.train(peft.LoraConfig(r=4, lora_alpha=6, target_modules=tiny.LAYERS))
    expected = bench.merged_by_peft()
    assert "has an alpha for every layer, so --alpha 3 would not be used" in bench.refusal("--alpha=3")
    bench.adapter_config.unlink()
    bench.merge("--dtype=float32", "--alpha=6")
    assert_same(weights_in(bench.output), expected)


@pytest.mark.parametrize(
    ("flags", "text"),
    [(["--strength", "1", "2"], "give one strength for each adapter"), (["--strength=nan"], "must be a finite number")],
)
def test_strengths_must_fit_the_adapters(bench, flags, text):
    assert text in bench.refusal(*flags)


def test_output_may_hold_none_of_the_adapters(bench):
    second = shutil.copytree(bench.adapter, bench.output / "second")
    assert "holds the adapter" in bench.refusal("--overwrite", adapter=[bench.adapter, second])


def test_flag_that_is_repeated_replaces_the_adapter_and_says_so(bench):
    done = bench.merge("--dtype=float32", f"--lora_weights_path={bench.adapter}", adapter="default")
    assert "so default is not merged; to merge several adapters, list them all after one flag" in done.err
    assert_same(weights_in(bench.output), bench.merged_by_peft())
