"""Each kind of adapter gives the weights that PEFT gives."""

import subprocess
import sys

import pytest

from lora_merge.bench import LAYER, MARKS, amend, assert_same, peft, rewrite, tiny, torch, weights_in

pytestmark = MARKS


def lora(**settings):
    return peft.LoraConfig(**{"r": 4, "lora_alpha": 6, "target_modules": tiny.LAYERS, **settings})


PATTERNS = {
    "rank_pattern": {"to_k": 2, r"^single_transformer_blocks\.\d+\.attn\.to_v": 8, "o_q": 1},
    "alpha_pattern": {"attn.to_q": 1, "to_q": 30, "net.(0.proj|2)": 2.5},
}
STREAMED = {
    "plain": lora(),
    "rslora": lora(use_rslora=True),
    "patterns": lora(**PATTERNS),
    "rslora-patterns": lora(use_rslora=True, **PATTERNS),
    "dora": lora(use_dora=True),
    "dora-rslora-patterns": lora(use_dora=True, use_rslora=True, **PATTERNS),
    "modules-to-save": lora(modules_to_save=["proj_out", "norm_out", "norm_q"]),
    "all-biases": lora(bias="all"),
    "own-biases": lora(bias="lora_only"),
    "all-biases-and-modules-to-save": lora(bias="all", modules_to_save=["x_embedder", "norm_out"]),
    "lora-bias": lora(lora_bias=True),
    "lora-bias-and-own-biases": lora(lora_bias=True, bias="lora_only"),
    "all-linear": lora(target_modules="all-linear"),
    "expression": lora(target_modules=r".*attn\.to_[qv]", exclude_modules=[LAYER]),
    "orthogonal": lora(init_lora_weights="orthogonal"),
}
THROUGH_PEFT = {
    "pissa": lora(init_lora_weights="pissa"),
    "olora": lora(init_lora_weights="olora"),
    "parameters": lora(target_modules=[], target_parameters=["to_q.weight"]),
    "loha": peft.LoHaConfig(r=4, alpha=6, target_modules=tiny.LAYERS, modules_to_save=["x_embedder"]),
    "lokr": peft.LoKrConfig(r=4, alpha=6, target_modules=tiny.LAYERS),
    "ia3": peft.IA3Config(target_modules=["to_k", "ff.net.2"], feedforward_modules=["ff.net.2"]),
    "oft": peft.OFTConfig(r=0, oft_block_size=8, target_modules=["to_q"]),
    "vera": peft.VeraConfig(r=4, target_modules=["to_q"]),
}


@pytest.mark.filterwarnings("ignore:The following rank_pattern keys", "ignore:Found unexpected adapter keys")
@pytest.mark.parametrize("kind", [*STREAMED, *THROUGH_PEFT])
def test_weights_agree_with_merge_and_unload(bench, kind):
    bench.train({**STREAMED, **THROUGH_PEFT}[kind])
    done = bench.merge("--dtype=float32")
    ours, base = weights_in(bench.output), weights_in(bench.base / "transformer")
    assert_same(ours, bench.merged_by_peft())
    assert max((ours[name] - base[name]).abs().max() for name in base) > 1e-3
    assert ("merged through PEFT" in done.err) == (kind in THROUGH_PEFT)
    assert done.err.count("fluxperf: warning") == (kind in THROUGH_PEFT)


@pytest.mark.parametrize("stored", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_sum_is_in_fp32_and_rounded_once(bench, stored, dtype):
    for file in (bench.base_file, bench.adapter_file):
        rewrite(file, lambda tensors: {name: w.to(getattr(torch, stored)) for name, w in tensors.items()})
    bench.merge("--dtype=float32", output=bench.folder / "exact")
    bench.merge(f"--dtype={dtype}")
    exact = weights_in(bench.folder / "exact")
    assert_same(exact, bench.merged_by_peft())
    once = {name: weight.to(getattr(torch, dtype)) for name, weight in exact.items()}
    torch.testing.assert_close(weights_in(bench.output), once, rtol=0, atol=0)


def test_setting_that_is_not_known_is_left_to_peft(bench):
    amend(bench.adapter_config, use_next_years_trick=True)
    with pytest.warns(UserWarning, match="use_next_years_trick"):
        assert "use_next_years_trick is set, so it is merged through PEFT" in bench.merge().err


def test_pickled_adapter_and_base_are_read(bench):
    expected = {name: weight.clone() for name, weight in bench.merged_by_peft().items()}
    for file in (bench.base_file, bench.adapter_file):
        torch.save(weights_in(file.parent), file.with_suffix(".bin"))
        file.unlink()
    bench.merge("--dtype=float32")
    assert_same(weights_in(bench.output), expected)


@pytest.mark.parametrize("name", ["adapter_model.safetensors", "adapter_config.json"])
def test_either_file_of_a_peft_folder_names_it(bench, name):
    bench.merge("--dtype=float32", adapter=bench.adapter / name)
    assert_same(weights_in(bench.output), bench.merged_by_peft())


def test_names_from_a_compiled_model_are_understood(bench):
    expected = bench.merged_by_peft()
    rewrite(bench.adapter_file, lambda tensors: {f"_orig_mod.{name}": weight for name, weight in tensors.items()})
    bench.merge("--dtype=float32")
    assert_same(weights_in(bench.output), expected)


def test_streamed_merge_imports_neither_peft_nor_diffusers_and_threads_change_no_byte(bench, monkeypatch):
    script = (
        "import sys, torch; from pytest_fluxperf.cli import main; torch.set_num_threads(4); "
        "from pytest_fluxperf.workloads.lora_merge.output import streaming; streaming._BLOCK_VALUES = 3000; "
        "print(main(), {'peft', 'diffusers', 'transformers'} & set(sys.modules))"
    )
    arguments = bench.arguments(output=bench.folder / "threads")
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert done.stdout.endswith("0 set()\n"), done.stderr
    monkeypatch.setattr("pytest_fluxperf.workloads.lora_merge.output.writing._MAX_THREADS", 1)
    bench.merge()
    name = bench.base_file.name
    assert (bench.output / name).read_bytes() == (bench.folder / "threads" / name).read_bytes()
