"""The case file and the light half, which need no framework."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from kit.project import REPOSITORY
from pytest_fluxperf.cases.loader import Loader
from pytest_fluxperf.workloads import FluxperfError, RunSettings
from pytest_fluxperf.workloads.chatlm import workload
from pytest_fluxperf.workloads.chatlm.params import Params

CASES = Loader("npu", environ={}).load(REPOSITORY / "cases" / "chatlm.yaml")
TUNING = {"model": "m", "train_file": "t.json"}
ASKING = {"model": "m", "prompts_file": "p.json"}
TRAINER = {"optimizer": "adafactor", "scale_parameter": False, "schedule": "linear"}
DPO = {
    **TRAINER,
    "max_length": 520,
    "learning_rate": 1e-5,
    "warmup_steps": 1000,
    "beta": 0.1,
    "epochs": 4,
    "log_every": 20,
    "save_every": 2000,
}
RECIPES = {
    "pretrain_bs16_bf16_8p": {
        "d_model": 768,
        "d_ff": 3072,
        "num_heads": 12,
        "d_kv": 64,
        "num_layers": 10,
        "num_decoder_layers": 10,
        "grad_accum": 8,
        "max_length": 256,
        "shuffle_buffer": 50000,
        "epochs": 8,
        "log_every": 50,
        "learning_rate": 1e-4,
        "schedule": "one-cycle",
        "peak_factor": 50,
        "warmup_ratio": 0.3,
        "save_every": 10000,
        "keep_checkpoints": 8,
        "resume_from": None,
    },
    "finetune_bs16_bf16_8p": {"freeze_encoder": True, "grad_accum": 8, "warmup_ratio": 0.3, "bleu": True},
    "sft_bs12_fp16_8p": {
        **TRAINER,
        "grad_accum": 4,
        "max_length": 392,
        "learning_rate": 1e-5,
        "warmup_steps": 100,
        "epochs": 4,
        "log_every": 100,
        "save_every": 5000,
    },
    "dpo_bs4_fp16_8p": {**DPO, "grad_accum": 8, "lora_rank": None},
    "dpo-lora_bs4_fp16_8p": {**DPO, "grad_accum": 8, "lora_rank": 16, "lora_dropout": 0.1, "lora_bias": "all"},
    "infer_bs16_bf16_1p": {"max_length": 320},
    "serve_bs4_bf16_1p": {"max_length": 320},
}


def baseline(name):
    return yaml.safe_load((REPOSITORY / "baselines" / "cpu" / f"{name}.yaml").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", RECIPES)
def test_production_case_carries_its_recipe(name):
    (case,) = [case for case in CASES if case.id == f"ChatLM-mini-{name}"]
    settings = {**dict(Params.model_validate(case.params)), "grad_accum": case.grad_accum}
    assert {key: settings[key] for key in RECIPES[name]} == RECIPES[name]
    assert (settings["seed"], case.accelerator) == (23333, ("npu", "cuda"))


def test_no_two_cases_share_a_summary_log():
    assert len({(case.network, case.batch_size, case.devices) for case in CASES}) == len(CASES)


def test_only_the_cases_that_need_the_network_are_marked_hub():
    marks = {case.id: case.marks for case in CASES if "cpu" in case.accelerator}
    assert marks == {name: ("hub",) if "t5-small" in name else ("smoke",) for name in marks}


def test_two_devices_recorded_the_same_run_as_one():
    one, two = (baseline(f"ChatLM-tiny-pretrain_bs8_fp32_{devices}p") for devices in (1, 2))
    assert two["final_loss"] == pytest.approx(one["final_loss"], rel=1e-4)
    assert two["metrics"] == pytest.approx(one["metrics"], rel=1e-4)


def test_the_api_recorded_the_same_answers_as_batch_generation():
    served = baseline("ChatLM-tiny-serve_bs4_bf16_1p")["outputs"]
    assert served == baseline("ChatLM-tiny-infer_bs8_bf16_1p")["outputs"]
    assert served["prompt-4"] == "兔子爱吃青草。"


def test_precision_no_is_fp32(tmp_path):
    path = tmp_path / "chat.yaml"
    path.write_text("{network: chat, workload: chatlm, precision: no, params: {stage: sft, model: m, train_file: t}}")
    assert [case.precision for case in Loader("cpu").load(path)] == ["fp32"]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"stage": "sft", "train_file": "t"}, "the stage 'sft' needs 'model'; add it"),
        ({"stage": "pretrain", "train_file": "t", "tokenizer": ""}, "the stage 'pretrain' needs 'tokenizer'"),
        ({"stage": "sft", **TUNING, "lora_rank": 4}, "the stage 'sft' does not use 'lora_rank'; remove it"),
        ({"stage": "dpo", **TUNING, "lora_alpha": 4}, "'lora_alpha' has no effect without 'lora_rank'"),
        ({"stage": "sft", **TUNING, "keep_checkpoints": 2}, "'keep_checkpoints' has no effect without 'save_every'"),
        ({"stage": "sft", **TUNING, "scale_parameter": False}, "no effect without 'optimizer: adafactor'"),
        ({"stage": "sft", **TUNING, "bleu": True}, "'bleu' has no effect without 'test_file'"),
        ({"stage": "infer", **ASKING, "test_file": "t"}, "'test_file' has no effect without 'bleu: true'"),
        ({"stage": "sft", **TUNING, "warmup_ratio": 0.1, "warmup_steps": 2}, "cannot both be set"),
        ({"stage": "sft", **TUNING, "config_file": "c", "d_ff": 2}, "'config_file' and 'd_ff' cannot both be set"),
        ({"stage": "serve", **ASKING, "api_key": "not-to-be-shown"}, "unknown key 'api_key'"),
    ],
)
def test_params_that_do_not_fit_the_stage_are_named_with_their_line(tmp_path, params, message):
    path = tmp_path / "chat.yaml"
    path.write_text(yaml.safe_dump({"network": "chat", "workload": "chatlm", "params": params}))
    with pytest.raises(FluxperfError, match=rf"chat\.yaml:\d+: .*{message}") as raised:
        Loader("cpu").load(path)
    assert "not-to-be-shown" not in str(raised.value)


@pytest.mark.parametrize(
    ("params", "keys", "message"),
    [
        ({"stage": "sft", **TUNING}, {"precision": "fp8", "accelerator": "cpu"}, "no fp8 on cpu; set 'precision'"),
        ({"stage": "sft", **TUNING}, {"precision": "fp8", "accelerator": "npu"}, "no fp8 on npu"),
        ({"stage": "dpo", **TUNING, "lora_rank": 4}, {"precision": "fp8"}, "no fp8 with LoRA"),
        ({"stage": "infer", **ASKING}, {"precision": "fp8"}, "no fp8 for inference"),
        ({"stage": "serve", **ASKING}, {"devices": 2}, "runs on one device"),
    ],
)
def test_run_that_cannot_run_is_refused_before_it_starts(params, keys, message):
    sound = {"batch_size": 1, "grad_accum": 1, "precision": "bf16", "devices": 1, "accelerator": "cuda", "steps": 1}
    with pytest.raises(FluxperfError, match=message):
        workload.command(RunSettings[Params](params=Params(**params), output_dir=Path(), port=0, **sound | keys))


def test_the_light_half_and_the_subcommand_import_no_framework():
    code = "import sys, pytest_fluxperf.workloads.chatlm.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", *workload.imports} & set(loaded)
