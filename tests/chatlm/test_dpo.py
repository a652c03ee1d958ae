import math
from statistics import mean

import pytest

from chatlm.stages import MARKS, torch
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.chatlm.data.batches import Encoder
from pytest_fluxperf.workloads.chatlm.t5 import adapter, model

pytestmark = MARKS
LORA = {"lora_rank": 8, "learning_rate": 5e-3}
FULL_AND_LORA = pytest.mark.parametrize(
    "keys",
    [{}, LORA, {"lora_rank": 8, "learning_rate": 1e-3, "lora_bias": "all", "lora_dropout": 0.1}],
    ids=["full", "lora", "lora-bias-dropout"],
)


def loaded(folder):
    tokenizer = model.load_tokenizer(str(folder))
    return model.load_model(str(folder), tokenizer), tokenizer


@FULL_AND_LORA
def test_loss_starts_at_ln_2_even_for_a_model_with_dropout(stages, keys):
    start = stages.run("pretrain", steps=1, dropout=0.3).folder / "model"
    report = stages.run("dpo", model=start, steps=1, **keys)
    assert report.series() == pytest.approx([math.log(2)], abs=1e-5)


@FULL_AND_LORA
def test_margin_grows_and_the_figures_agree_with_a_direct_computation(stages, keys):
    # Responses of unlike length, and some pairs the wrong way round, so that the accuracy is not simply 1.
    rows = stages.rows("dpo_eval.json")[::3]
    rows += [{**row, "chosen": row["rejected"], "rejected": row["chosen"]} for row in rows[:3]]
    rows += [{**rows[0], "rejected": "是。"}]
    held_out = stages.write("eval.json", rows)
    report = stages.run("dpo", steps=24, batch_size=8, beta=0.3, validation_file=held_out, **keys)
    growth = report.series("reward_margin")
    assert 0 < mean(growth[:8]) < mean(growth[8:16]) < mean(growth[16:])

    (policy, tokenizer), (reference, _) = loaded(report.folder / "model"), loaded(stages.tiny)

    def log_prob(network, row, column):
        prompt, labels = (torch.tensor([[*tokenizer(row[name]).input_ids, 1]]) for name in ("prompt", column))
        return -network(input_ids=prompt, labels=labels).loss.item() * labels.numel()

    def reward(row, column):
        return 0.3 * (log_prob(policy, row, column) - log_prob(reference, row, column))

    margins = [reward(row, "chosen") - reward(row, "rejected") for row in rows]
    expected = {
        "validation_loss": mean(math.log1p(math.exp(-margin)) for margin in margins),
        "validation_reward_margin": mean(margins),
        "validation_reward_accuracy": mean(margin > 0 for margin in margins),
        "validation_chosen_log_prob": mean(log_prob(policy, row, "chosen") for row in rows),
        "validation_rejected_log_prob": mean(log_prob(policy, row, "rejected") for row in rows),
    }
    assert {name: report.named("metric")[name] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_merged_model_generates_what_the_unmerged_adapter_does(stages):
    from peft import PeftModel

    # It learns to prefer the wrong answers, so that it has something else to say than the model it started from.
    rows = [{**row, "chosen": row["rejected"], "rejected": row["chosen"]} for row in stages.rows("dpo_train.json")]
    keys = {"lora_rank": 8, "lora_layers": "q, v, wo", "learning_rate": 1e-2, "batch_size": 8, "steps": 20}
    report = stages.run("dpo", train_file=stages.write("wrong.json", rows), **keys)
    base, tokenizer = loaded(stages.tiny)
    prompts = Encoder(tokenizer, 64, torch.device("cpu")).padded([row["prompt"] for row in rows[:32]])

    def generated(network):
        return network.generate(input_ids=prompts.ids, attention_mask=prompts.mask, max_new_tokens=24).tolist()

    before = generated(base)
    unmerged = generated(PeftModel.from_pretrained(base, report.folder / "adapter"))
    assert generated(loaded(report.folder / "model")[0]) == unmerged != before
    assert report.named("check", "passed") == {"merged model agrees with the adapter": True}


def test_lora_dropout_changes_the_training_and_lora_bias_trains_the_position_biases(stages):
    plain, dropped = (stages.run("dpo", steps=2, lora_dropout=rate, **LORA).series() for rate in (0, 0.5))
    assert plain[0] == dropped[0]
    assert plain[1] != dropped[1]

    from peft import PeftModel

    report = stages.run("dpo", steps=2, lora_bias="all", **LORA)
    before, merged = (loaded(folder)[0].state_dict() for folder in (stages.tiny, report.folder / "model"))
    moved = {name.split(".")[-2] for name in before if not torch.equal(before[name], merged[name])}
    assert moved == {"q", "v", "relative_attention_bias"}
    again = PeftModel.from_pretrained(loaded(stages.tiny)[0], report.folder / "adapter").merge_and_unload()
    torch.testing.assert_close(again.state_dict(), merged)


def test_merge_that_loses_the_adapter_fails_its_check(stages, monkeypatch):
    monkeypatch.setattr(adapter.PeftModel, "merge_and_unload", lambda self: self.unload(), raising=False)
    report = stages.run("dpo", lora_rank=8, learning_rate=5e-3, steps=4)
    assert report.named("check", "passed") == {"merged model agrees with the adapter": False}


def test_unknown_lora_layer_is_named(stages):
    with pytest.raises(FluxperfError, match="cannot have 'v_proj'; choose from: k, o, q, v, wi_0"):
        stages.run("dpo", lora_rank=2, lora_layers=["q", "v_proj"])
