"""The checked-in cases and baselines, with nothing trained."""

import json
import shlex
from itertools import pairwise
from statistics import mean

import pytest
import yaml

from kit.project import REPOSITORY
from pytest_fluxperf.cases.loader import Loader

PRODUCTION = "Flux-Kontext_bs2_bf16_8p"
SMOKE = [f"Flux-Kontext-tiny_bs2_{precision}_{devices}p" for precision in ("fp32", "bf16") for devices in (1, 2)]
LIKE_PRODUCTION = ["Flux-Kontext-recipe_bs2_fp32_1p", "Flux-Kontext-recipe_bs2_bf16_2p"]
EVERYWHERE = {"TOKENIZERS_PARALLELISM": "false", "OMP_NUM_THREADS": "1"}
ON_NPUS = {
    "ASCEND_SLOG_PRINT_TO_STDOUT": "0",
    "ASCEND_GLOBAL_LOG_LEVEL": "3",
    "ASCEND_GLOBAL_EVENT_ENABLE": "0",
    "TASK_QUEUE_ENABLE": "2",
    "COMBINED_ENABLE": "1",
    "HCCL_WHITELIST_DISABLE": "1",
    "HCCL_CONNECT_TIMEOUT": "1200",
    "ACLNN_CACHE_LIMIT": "100000",
    "PYTORCH_NPU_ALLOC_CONF": "expandable_segments:True",
    "CPU_AFFINITY_CONF": "1",
}
SETTINGS = {"batch_size": 2, "devices": 8, "precision": "bf16", "steps": 5000, "grad_accum": 1, "accelerator": "npu"}
RECIPE = {
    "model_name": "black-forest-labs/FLUX.1-Kontext-dev",
    "dataset_name": "kontext-community/relighting",
    "image_column": "output",
    "cond_image_column": "file_name",
    "caption_column": "instruction",
    "resolution": 1024,
    "rank": 16,
    "guidance_scale": 1,
    "max_grad_norm": 1,
    "learning_rate": 1e-5,
    "lr_scheduler": "constant",
    "lr_warmup_steps": 0,
    "seed": 0,
    "cache_latents": True,
    "gradient_checkpointing": True,
    "dataloader_num_workers": 0,
    "checkpointing_steps": 5001,
    "npu_flash_attention": True,
}


@pytest.fixture(autouse=True)
def _no_local_copies(monkeypatch):
    monkeypatch.delenv("FLUX_KONTEXT_MODEL", raising=False)
    monkeypatch.delenv("FLUX_KONTEXT_DATASET", raising=False)


def cases_on(accelerator):
    return Loader(accelerator).load(REPOSITORY / "cases/kontext.yaml")


def dry_run(suite, *arguments, **variables):
    """The variables, the accelerate config and the settings of the one case that would run."""
    done = suite.run("cases/", "--fluxperf-dry-run", *arguments, **variables)
    assert done.ret == 0
    (_, text) = done.stdout.str().split("# run\n")
    words = shlex.split(text.partition("\n\n")[0])
    exported = dict(word.split("=", 1) for before, word in pairwise(words) if before == "export")
    config = yaml.safe_load(words[words.index("printf") + 2])
    assert "accelerate.commands.launch" in words
    return exported, config, json.loads(words[words.index("pytest_fluxperf.workloads.kontext.train") + 1])


def test_nightly_command_runs_the_production_recipe(suite, npus):
    variables, config, settings = dry_run(suite, "-k", "kontext", "--npus", "8")

    assert settings["output_dir"].endswith(PRODUCTION)
    assert settings.items() >= SETTINGS.items()
    assert settings["params"].items() >= RECIPE.items()
    # The launch adds each device's range of cores, which depends on this host.
    variables["CPU_AFFINITY_CONF"] = variables["CPU_AFFINITY_CONF"].partition(",npu0:")[0]
    assert variables.items() >= {**EVERYWHERE, **ON_NPUS, "ASCEND_RT_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7"}.items()
    assert config.items() >= {"distributed_type": "DEEPSPEED", "num_processes": 8, "mixed_precision": "bf16"}.items()
    assert config["deepspeed_config"]["zero_stage"] == 2


def test_production_speed_is_measured_over_steps_100_to_399():
    (case,) = (case for case in cases_on("npu") if case.id == PRODUCTION)

    assert case.measure.window == (100, 399)


def test_variables_name_local_copies_of_the_model_and_data(suite, npus):
    *_, settings = dry_run(
        suite, "--npus", "8", FLUX_KONTEXT_MODEL="/models/kontext", FLUX_KONTEXT_DATASET="/data/pairs"
    )

    assert (settings["params"]["model_name"], settings["params"]["dataset_name"]) == ("/models/kontext", "/data/pairs")


@pytest.mark.parametrize("accelerator", ["cuda", "cpu"])
def test_ascend_variables_are_set_on_npus_alone(accelerator):
    for case in (case for case in cases_on(accelerator) if accelerator in case.accelerator):
        assert case.env.items() >= EVERYWHERE.items()
        assert not case.env.keys() & ON_NPUS.keys()


def test_no_two_cases_share_a_summary_log():
    cases = cases_on("cpu")

    assert sorted(case.id for case in cases) == sorted([PRODUCTION, *SMOKE, *LIKE_PRODUCTION])
    assert len({(case.network, case.batch_size, case.devices) for case in cases}) == len(cases)


@pytest.mark.parametrize("name", LIKE_PRODUCTION)
def test_recipe_case_differs_from_production_only_in_its_inputs_and_sizes(name):
    params = {case.id: case.params for case in cases_on("cpu")}
    own, production = params[name], params[PRODUCTION]

    different = {key for key in {*own, *production} if own.get(key) != production.get(key)}

    sizes = {"model_name", "dataset_name", "resolution", "max_sequence_length"}
    assert different == {*sizes, "checkpointing_steps", "npu_flash_attention"}


@pytest.mark.parametrize("case", SMOKE)
def test_baseline_loss_falls_by_a_fifth(case):
    baseline = yaml.safe_load((REPOSITORY / f"baselines/cpu/{case}.yaml").read_text())

    assert baseline["final_loss"] < 0.8 * mean(point[1] for point in baseline["curves"]["loss"]["points"][:20])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"precision": "fp8"}, "*does not train in fp8; set 'precision' to bf16, fp16 or fp32*"),
        ({"steps": None}, "*add 'steps' to the case*"),
        ({"params": {"ranks": 4}}, "*net.yaml:*unknown key 'ranks'; did you mean 'rank'?*"),
        ({"params": {"learning_rate": "fast"}}, "*net.yaml:*'params.learning_rate' cannot be 'fast'; write a number*"),
    ],
)
def test_case_that_cannot_be_trained_is_refused_with_its_fix(project, keys, message):
    project.case(command=None, workload="kontext", **keys)

    done = project.run("--fluxperf-dry-run")

    assert done.ret != 0
    done.stdout.fnmatch_lines([message])


def test_case_for_the_script_of_diffusers_gives_its_command(suite, npus):
    page = (REPOSITORY / "docs/kontext.md").read_text(encoding="utf-8")
    suite.write("cases/theirs.yaml", page.partition("<!-- diffusers -->\n```yaml\n")[2].partition("```")[0])
    (suite.path / "examples/dreambooth").mkdir(parents=True)

    done = suite.run("cases/theirs.yaml", "--fluxperf-dry-run", "--npus", "8", DIFFUSERS=suite.path)

    words = " ".join(done.stdout.str().replace("\\\n", " ").split())
    assert "--mixed_precision bf16 --max_train_steps 400" in words
    assert "--enable_npu_flash_attention" in words
