import json
import shutil

import pytest

from chatlm.stages import MARKS, torch
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.chatlm.answering import api, chat
from pytest_fluxperf.workloads.chatlm.data.batches import Encoder
from pytest_fluxperf.workloads.chatlm.t5 import model

pytestmark = MARKS


def known_answers(stages):
    answers = {row["prompt"]: row["chosen"] for row in stages.rows("dpo_train.json")}
    return [(row["prompt"], answers[row["prompt"]]) for row in stages.rows("prompts.json")]


@pytest.mark.parametrize(("stage", "precision"), [("infer", "bf16"), ("infer", "fp16"), ("serve", "fp32")])
def test_each_prompt_gets_its_answer_and_padding_is_not_counted(stages, stage, precision):
    report = stages.run(stage, batch_size=8, precision=precision)
    answers = [answer for _, answer in known_answers(stages)]
    assert report.named("output") == {f"prompt-{n}": answer for n, answer in enumerate(answers, start=1)}
    assert report.series("samples") == [8, 8, 6]
    tokenizer = model.load_tokenizer(str(stages.tiny))
    assert sum(report.series("tokens")) == sum(len(ids) + 1 for ids in tokenizer(answers).input_ids)
    figures = report.named("metric")
    assert 0 < figures["latency_p50_seconds"] <= figures["latency_p90_seconds"] <= figures["latency_p99_seconds"]
    assert figures["latency_p99_seconds"] <= max(report.series("seconds"))
    assert all(report.named("check", "passed").values())


def test_the_tiny_models_choices_are_far_from_ties(stages):
    tokenizer = model.load_tokenizer(str(stages.tiny))
    network = model.load_model(str(stages.tiny), tokenizer, torch.bfloat16)
    batch = Encoder(tokenizer, 64, torch.device("cpu")).batch(known_answers(stages))
    logits = network(input_ids=batch.prompts.ids, attention_mask=batch.prompts.mask, labels=batch.responses.ids).logits
    best, second = logits[batch.responses.mask].topk(2).values.unbind(dim=1)
    # bf16 rounds logits of this size to 1/16.
    assert (best - second).min() > 3


@pytest.mark.parametrize(("steps", "samples", "outputs"), [(1, [16], 16), (3, [16, 6, 16], 22)])
def test_steps_cap_the_prompts_or_go_through_them_again(stages, steps, samples, outputs):
    report = stages.run("infer", batch_size=16, steps=steps)
    assert report.series("samples") == samples
    assert len([record for record in report.records if "output" in record]) == outputs


def test_generation_is_greedy_whatever_the_model_was_saved_with(stages, tmp_path):
    folder = shutil.copytree(stages.tiny, tmp_path / "model")
    wild = {"do_sample": True, "temperature": 50.0, "no_repeat_ngram_size": 1, "decoder_start_token_id": 0}
    (folder / "generation_config.json").write_text(json.dumps(wild))
    report = stages.run("infer", model=folder, batch_size=22)
    assert list(report.named("output").values()) == [answer for _, answer in known_answers(stages)]


def test_api_that_takes_any_key_fails_the_serving_case(stages, monkeypatch):
    monkeypatch.setattr(api, "_authorise", lambda request, key: None)
    checks = stages.run("serve", batch_size=1, steps=1).named("check", "passed")
    assert [name for name in checks if not checks[name]] == ["a wrong key gets 401", "a missing key gets 401"]


def test_stream_that_loses_its_pieces_fails_the_serving_case(stages, monkeypatch):
    monkeypatch.setattr(chat.Pieces, "_send_up_to", lambda self, text: None)
    checks = stages.run("serve", batch_size=1, steps=1).named("check", "passed")
    assert [name for name in checks if not checks[name]] == ["a streamed answer is the same"]


def test_prompt_that_the_api_refuses_is_named(stages):
    with pytest.raises(FluxperfError, match=r"answered 413 to the prompt '四川.*the most is 4"):
        stages.run("serve", max_length=4)
