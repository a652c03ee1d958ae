"""A merge as a regression case."""

import shutil

import pytest
import yaml

from kit.project import REPOSITORY
from lora_merge.bench import MARKS, amend, peft, rewrite, tiny
from pytest_fluxperf.workloads.lora_merge.request import Request

pytestmark = MARKS
AGREES, DIFFERS = "agrees with base plus adapter", "differs from the base"


def failed_checks(bench, dtype="bfloat16", full_pipeline=False):
    from pytest_fluxperf.workloads.lora_merge.verification import verify

    findings = list(verify(Request(str(bench.base), bench.adapter, bench.output, full_pipeline, dtype)))
    assert len(findings) == 2 + full_pipeline
    return [result.name for result in findings if not result.passed]


def merge_case(project, bench, **keys):
    params = {"base_model_path": str(bench.base), "lora_weights_path": str(bench.adapter)}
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


def test_dora_with_whole_modules_passes(bench):
    bench.train(peft.LoraConfig(target_modules=tiny.LAYERS, use_dora=True, modules_to_save=["x_embedder"]))
    bench.merge()
    assert failed_checks(bench) == []


def test_pipeline_whose_text_encoder_lost_a_weight_fails(bench):
    bench.merge("--save_full_pipeline")
    assert failed_checks(bench, full_pipeline=True) == []
    file = bench.output / "text_encoder" / "model.safetensors"
    rewrite(file, lambda tensors: {name: weight for name, weight in tensors.items() if "q_proj.weight" not in name})
    assert failed_checks(bench, full_pipeline=True) == ["the other models change only where the adapter says"]


@pytest.mark.usefixtures("shared_cores")
def test_time_and_memory_are_gated_by_the_platforms_baseline(project, bench):
    merge_case(project, bench, precision="bf16")
    project.record()
    baseline = project.baseline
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
