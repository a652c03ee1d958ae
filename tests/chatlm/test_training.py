"""Pretraining and SFT, and what the loop does for every stage."""

import json
import math
import shutil
import weakref

import pytest

from chatlm.stages import MARKS, fresh_process, torch
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.chatlm.data.batches import Encoder
from pytest_fluxperf.workloads.chatlm.params import SHAPE, Params
from pytest_fluxperf.workloads.chatlm.t5 import model
from pytest_fluxperf.workloads.chatlm.training import learner, ranks

pytestmark = MARKS


@pytest.mark.parametrize(("stage", "params"), [("pretrain", {"dropout": 0}), ("sft", {}), ("dpo", {})])
def test_batch_4_with_accumulation_2_matches_batch_8(stages, stage, params):
    split = stages.run(stage, batch_size=4, grad_accum=2, steps=6, **params)
    whole = stages.run(stage, batch_size=8, steps=6, **params)
    for name in ("loss", "grad_norm", "tokens", "samples"):
        assert split.series(name) == pytest.approx(whole.series(name), rel=2e-4)


def test_loss_and_tokens_leave_out_the_padding(stages):
    rows = stages.rows("sft_train.json")[::37]
    file = stages.write("rows.json", rows)
    report = stages.run("sft", train_file=file, validation_file=file, batch_size=len(rows), learning_rate=1e-12)

    # transformers' own loss, on one row at a time, where there is no padding.
    tokenizer = model.load_tokenizer(str(stages.tiny))
    network = model.load_model(str(stages.tiny), tokenizer)
    ids = [[torch.tensor([[*tokenizer(text).input_ids, 1]]) for text in row.values()] for row in rows]
    total = sum(network(input_ids=prompt, labels=labels).loss.item() * labels.numel() for prompt, labels in ids)
    expected = total / sum(labels.numel() for _, labels in ids)
    assert len({labels.numel() for _, labels in ids}) > 2
    assert report.series() == pytest.approx([expected], rel=1e-5)
    assert report.named("metric")["validation_loss"] == pytest.approx(expected, rel=1e-5)
    (tokens,), (seconds,) = report.series("tokens"), report.series("seconds")
    assert tokens == sum(prompt.numel() + labels.numel() for prompt, labels in ids)
    assert report.named("metric")["tokens_per_second"] == pytest.approx(tokens / seconds)


def test_frozen_encoder_and_embedding_stay_as_they_were(stages):
    tuned = stages.run("sft", steps=2, freeze_encoder=True, weight_decay=0.1).folder / "model"
    tokenizer = model.load_tokenizer(str(tuned))
    before, after = (model.load_model(str(folder), tokenizer).state_dict() for folder in (stages.tiny, tuned))
    moved = {name for name in before if not torch.equal(before[name], after[name])}
    assert moved == {name for name in before if name.startswith("decoder.") and "embed_tokens" not in name}


def test_adafactor_without_scale_parameter_trains_as_transformers_trainer_does(stages, tmp_path):
    from transformers import Trainer, TrainingArguments

    (row,) = rows = stages.rows("sft_train.json")[:1]
    keys = {"optimizer": "adafactor", "scale_parameter": False, "batch_size": 1, "epochs": 4}
    report = stages.run("sft", train_file=stages.write("row.json", rows), **keys)
    tokenizer = model.load_tokenizer(str(stages.tiny))
    prompt, labels = ([*tokenizer(text).input_ids, 1] for text in row.values())
    options = {"learning_rate": 1e-3, "num_train_epochs": 4, "logging_steps": 1, "save_strategy": "no"}
    with fresh_process():
        arguments = TrainingArguments(str(tmp_path), optim="adafactor", use_cpu=True, report_to=[], **options)
        network = model.load_model(str(stages.tiny), tokenizer)
        peer = Trainer(network, arguments, train_dataset=[{"input_ids": prompt, "labels": labels}])
        peer.train()
    assert report.series() == pytest.approx([line["loss"] for line in peer.state.log_history[:4]], rel=1e-3)


def test_text_that_is_too_long_is_cut_and_still_ends(tiny):
    tokenizer = model.load_tokenizer(str(tiny))
    padded = Encoder(tokenizer, 4, torch.device("cpu")).padded(["？，。！？，。！", "？"])
    assert [tokenizer.decode(ids[mask]) for ids, mask in zip(padded.ids, padded.mask, strict=True)] == [
        "？，。[EOS]",
        "？[EOS]",
    ]


def test_without_steps_all_epochs_run_and_every_nth_step_is_logged(stages, capsys):
    file = stages.write("rows.json", stages.rows("sft_train.json")[:18])
    report = stages.run("sft", train_file=file, epochs=2, log_every=3)
    assert report.series("step") == list(range(1, 9))
    assert min(report.series("peak_memory_bytes")) > 0
    logged = [line.split()[1] for line in capsys.readouterr().out.splitlines() if line.startswith("step")]
    assert logged == ["1/8", "3/8", "6/8", "8/8"]


@pytest.mark.parametrize(("precision", "dtype"), [("fp32", "float32"), ("bf16", "bfloat16"), ("fp16", "float16")])
def test_the_case_precision_is_what_the_model_computes_in(stages, precision, dtype):
    seen = set()

    def note(layer, inputs, output):
        if isinstance(layer, torch.nn.Linear):
            seen.add((layer.weight.dtype, output.dtype))

    with torch.nn.modules.module.register_module_forward_hook(note):
        stages.run("dpo", precision=precision, steps=1, validation_file=stages.corpus / "dpo_eval.json")
    assert seen == {(torch.float32, getattr(torch, dtype))}


@pytest.mark.slow
def test_the_full_size_model_trains_on_the_cpu(stages, monkeypatch):
    saved = []
    # Two thirds of a gigabyte need not be written to be counted.
    monkeypatch.setattr(model, "save", lambda network, tokenizer, folder: saved.append(network))
    report = stages.run(
        "pretrain",
        **{name: Params.model_fields[name].default for name in SHAPE},
        train_file=stages.write("rows.json", stages.rows("sft_train.json")[16:18]),
        batch_size=2,
        epochs=3,
        optimizer="adafactor",
        dropout=0,
    )
    attention, feed_forward = 4 * 768 * 768, 2 * 768 * 3072
    assert saved[0].num_parameters() == pytest.approx(10 * (3 * attention + 2 * feed_forward), rel=0.01)
    first, second, third = report.series()
    assert math.inf > first > second > third


@pytest.mark.parametrize("accelerator", ["npu", "cuda"])
def test_absent_device_is_refused_and_the_cpu_is_not_taken(stages, accelerator):
    if hasattr(torch, accelerator) and getattr(torch, accelerator).is_available():
        pytest.skip("this host has one")
    for stage in ("sft", "infer"):
        with pytest.raises(FluxperfError, match=r"torch_npu|finds no"):
            stages.run(stage, accelerator=accelerator)


@pytest.mark.parametrize(
    ("capability", "message"), [((8, 6), "compute capability 8.9"), ((8, 9), "pip install torchao")]
)
def test_fp8_is_refused_where_the_stack_lacks_it(stages, monkeypatch, capability, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(ranks, "is_torchao_available", lambda: False)
    with pytest.raises(FluxperfError, match=message):
        ranks.join(stages.settings("sft", accelerator="cuda", precision="fp8"))


@pytest.mark.parametrize(("stage", "keys"), [("pretrain", {"save_every": 1}), ("dpo", {"lora_rank": 2})])
def test_the_prepared_model_is_freed_before_the_process_group(stages, monkeypatch, stage, keys):
    """The other way round, a rank on gloo may hang as it exits."""
    prepared, alive = weakref.WeakSet(), []
    prepare = ranks.Accelerator.prepare_model

    def noted(self, module, **options):
        prepared.add(module)
        alive.append(len(prepared))
        return prepare(self, module, **options)

    monkeypatch.setattr(ranks.Accelerator, "prepare_model", noted)
    monkeypatch.setattr(ranks.Accelerator, "end_training", lambda self: alive.append(len(prepared)))
    stages.run(stage, steps=1, **keys)
    assert alive == [1, 0]


def test_deepspeed_is_refused_and_not_dropped(stages, monkeypatch):
    monkeypatch.setenv("ACCELERATE_USE_DEEPSPEED", "true")
    with pytest.raises(FluxperfError, match="cannot use DEEPSPEED"):
        stages.run("sft")


def test_bad_held_out_file_is_named_before_the_model_is_loaded(stages, monkeypatch):
    monkeypatch.delattr(learner.Learner, "__init__")
    with pytest.raises(FluxperfError, match=r"eval\.json:1: row 1: the column 'rejected' is missing"):
        stages.run("dpo", validation_file=stages.write("eval.json", [{"prompt": "a", "chosen": "b"}]))


def _configured(**changes):
    def change(folder):
        path = folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return change


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "there is no folder"),
        (lambda folder: (folder / "model.safetensors").unlink(), "only with --fluxperf-keep"),
        (lambda folder: (folder / "model.safetensors").write_text("cut"), "cannot load the model"),
        (lambda folder: [path.unlink() for path in folder.glob("tokenizer*")], "has no tokenizer"),
        (_configured(num_layers=2), r"lacks \d+ weights, such as encoder\.block\.1"),
        (_configured(vocab_size=10), r"the tokenizer has \d+ tokens"),
        (_configured(model_type="bart"), "is a bart; name a T5"),
    ],
    ids=["absent", "no-weights", "cut-short", "no-tokenizer", "too-few-weights", "other-tokenizer", "no-t5"],
)
def test_unusable_model_is_named(stages, tmp_path, damage, message):
    damage(shutil.copytree(stages.tiny, tmp_path / "model"))
    with pytest.raises(FluxperfError, match=message):
        stages.run("sft", model=tmp_path / "model", steps=1)
