"""A merge as a regression case."""

import shutil
from functools import partial

import pytest
import yaml

from kit.project import REPOSITORY
from lora_merge import bfl
from lora_merge.bench import MARKS, amend, assert_same, peft, rewrite, tiny, torch, weights_in
from pytest_fluxperf.workloads.lora_merge.request import Request

pytestmark = MARKS
AGREES, DIFFERS = "agrees with base plus adapter", "differs from the base"
EXTRA = {"bundle_emb.cat": torch.ones(1, 32)}


def checks(bench, dtype="bfloat16", full_pipeline=False, adapter=None, **choices):
    from pytest_fluxperf.workloads.lora_merge.verification import verify

    request = Request(str(bench.base), adapter or bench.adapter, bench.output, full_pipeline, dtype, **choices)
    findings = list(verify(request))
    assert len(findings) == 2 + full_pipeline
    return findings


def failed_checks(*arguments, **choices):
    return [result.name for result in checks(*arguments, **choices) if not result.passed]


def merge_case(project, bench, params=None, **keys):
    params = {"base_model_path": str(bench.base), "lora_weights_path": str(bench.adapter), **(params or {})}
    project.case(**{"command": None, "steps": None, "workload": "lora_merge", "params": params, **keys})


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_right_merge_passes_and_one_at_half_strength_fails(bench, dtype):
    bench.merge(f"--dtype={dtype}")
    assert failed_checks(bench, dtype) == []
    amend(bench.adapter_config, lora_alpha=16)
    assert failed_checks(bench, dtype) == [AGREES]


def test_one_layer_that_is_off_by_a_hundredth_fails_in_float32(bench):
    bench.merge("--dtype=float32")
    amend(bench.adapter_config, alpha_pattern={"to_out.0": 8.08})
    assert failed_checks(bench, "float32") == [AGREES]


def test_merge_that_left_the_adapter_out_fails_both_checks(bench):
    shutil.copytree(bench.base / "transformer", bench.output)
    assert failed_checks(bench) == [AGREES, DIFFERS]


@pytest.mark.parametrize("spread", [0, 1e-5], ids=["untrained", "rounded-away"])
def test_adapter_without_effect_fails(bench, spread):
    bench.train(peft.LoraConfig(target_modules=tiny.LAYERS), spread)
    bench.merge()
    assert failed_checks(bench) == [DIFFERS]


def test_untrained_adapter_fails_beside_a_trained_one(bench):
    adapters = [shutil.copytree(bench.adapter, bench.folder / "trained"), bench.adapter]
    bench.train(peft.LoraConfig(target_modules=tiny.LAYERS), spread=0)
    bench.merge(adapter=adapters)
    agrees, differs = checks(bench, adapter=adapters)
    assert (agrees.passed, differs.passed) == (True, False)
    assert f"{bench.adapter_file} changes no weight" in differs.detail


def test_dora_with_whole_modules_passes(bench):
    bench.train(peft.LoraConfig(target_modules=tiny.LAYERS, use_dora=True, modules_to_save=["x_embedder"]))
    bench.merge()
    assert failed_checks(bench) == []


def test_several_adapters_fail_at_another_strength_or_alpha(bench):
    adapters = [bench.adapter, bench.save(bfl.kohya(bfl.lora(bfl.shapes_in(bench.base), alphas=False)))]
    bench.merge("--dtype=float32", "--strength", "0.5", "-1", "--alpha", "none", "2", adapter=adapters)
    assert failed_checks(bench, "float32", adapter=adapters, strength=[0.5, -1], alpha=[None, 2]) == []
    assert failed_checks(bench, "float32", adapter=adapters, strength=[0.51, -1], alpha=[None, 2]) == [AGREES]
    assert failed_checks(bench, "float32", adapter=adapters, strength=[0.5, -1]) == [AGREES]


@pytest.mark.parametrize(
    ("spell", "mistake"),
    [
        (bfl.kohya, lambda right, layer: right(layer)[::-1]),
        (
            partial(bfl.peft_endings, prefix="diffusion_model."),
            lambda right, layer: right(layer.replace("img_mlp", "txt_mlp")),
        ),
    ],
    ids=["rows", "layer"],
)
def test_update_in_the_wrong_place_fails_since_diffusers_converts_the_layers(bench, monkeypatch, spell, mistake):
    from pytest_fluxperf.workloads.lora_merge.adapters import places

    file = bench.save(spell(bfl.lora(bfl.shapes_in(bench.base), "(?!.*txt_mlp).*")))
    bench.merge("--dtype=float32", adapter=file)
    agrees = checks(bench, "float32", adapter=file)[0]
    assert agrees.passed
    # The rest are the two final layers, and the four parts of `linear1`, which it splits only at FLUX.1's width.
    assert "diffusers read 22 of the 28 changes of style.safetensors, and the rest are" in agrees.detail
    monkeypatch.setattr(places, "_in_diffusers", partial(mistake, places._in_diffusers))
    bench.merge("--dtype=float32", "--overwrite", adapter=file)
    assert failed_checks(bench, "float32", adapter=file) == [AGREES]


def test_peft_folder_whose_names_have_comfyuis_prefix_passes(bench):
    expected = bench.merged_by_peft()
    rewrite(
        bench.adapter_file, lambda old: {key.replace("base_model.model", "diffusion_model"): old[key] for key in old}
    )
    bench.merge("--dtype=float32")
    assert_same(weights_in(bench.output), expected)
    assert failed_checks(bench, "float32") == []


def test_diffusers_file_at_a_strength_and_one_with_alpha_tensors_pass(bench):
    layers = {key.replace("base_model.model", "transformer"): w for key, w in weights_in(bench.adapter).items()}
    alphas = {key.replace("lora_A.weight", "alpha"): torch.tensor(-3.0) for key in layers if "lora_A" in key}
    adapters = [bench.save(layers, "plain"), bench.save(layers | alphas, "alphas")]
    bench.merge("--dtype=float32", "--strength", "2", "0.25", adapter=adapters)
    assert failed_checks(bench, "float32", adapter=adapters, strength=[2, 0.25]) == []


def test_pipeline_whose_text_encoder_lost_a_weight_fails(bench):
    bench.merge("--save_full_pipeline")
    assert failed_checks(bench, full_pipeline=True) == []
    file = bench.output / "text_encoder" / "model.safetensors"
    rewrite(file, lambda tensors: {name: weight for name, weight in tensors.items() if "q_proj.weight" not in name})
    assert failed_checks(bench, full_pipeline=True) == ["the other models change only where the adapter says"]


@pytest.mark.usefixtures("shared_cores")
def test_time_and_memory_are_gated_by_the_platforms_baseline(project, bench):
    style = bench.save(bfl.xlabs(bfl.lora(bfl.shapes_in(bench.base), r".*img_attn.*", alphas=False)) | EXTRA)
    several = {"lora_weights_path": [str(bench.adapter), str(style)], "strength": [1, -0.5], "alpha": [None, 2]}
    merge_case(project, bench, several | {"skip": "bundle_emb.*"}, precision="bf16")
    project.record()
    baseline = project.baseline
    (info,) = project.path.rglob("merge_info.txt")
    assert {"Strength 2: -0.5", "Alpha 2: 2.0", "Left out 2: bundle_emb.cat"} < set(info.read_text().splitlines())
    assert set(baseline["metrics"]) == {"merge_seconds", "merge_memory_bytes"}
    baseline["metrics"] = {"merge_seconds": 1e-6, "merge_memory_bytes": 1e6}
    project.baselines[0].write_text(yaml.safe_dump(baseline))
    project.run("--fluxperf-confirm=0").stdout.fnmatch_lines(["net_* failed * merge_seconds * +*% * MB *memory*"])
    assert sorted(project.result["failures"]) == ["memory", "throughput"]


@pytest.mark.usefixtures("shared_cores")
def test_case_with_a_missing_adapter_fails_and_says_so(project, bench):
    merge_case(project, bench)
    shutil.rmtree(bench.adapter)
    done = project.run()
    assert project.result["failures"] == ["crash"]
    assert f"the adapter {bench.adapter} does not exist" in done.stdout.str()


def test_fp8_is_refused_before_the_run(project, bench):
    merge_case(project, bench, precision="fp8")
    assert "a merge cannot write fp8" in project.run().stdout.str()
    assert project.result["failures"] == ["prepare"]


def test_nightly_selection_of_kontext_takes_no_merge_case(project):
    shutil.copytree(REPOSITORY / "cases", project.path / "cases")
    listing = ("cases/lora_merge.yaml", "--collect-only", "-q")
    assert project.run(*listing).stdout.str().count("lora_merge.yaml::") == 5
    assert "lora_merge.yaml::" not in project.run(*listing, "-k", "kontext").stdout.str()
