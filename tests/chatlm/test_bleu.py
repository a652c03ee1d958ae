import math

import pytest

from chatlm.stages import MARKS, torch
from pytest_fluxperf.workloads.chatlm import bleu
from pytest_fluxperf.workloads.chatlm.answering.chat import Chat

pytestmark = MARKS
QUESTION, ANSWER = "兔子爱吃什么？", "兔子爱吃青草。"
# Against 兔子爱吃竹子。, the answer has 5 of 7 characters, 3 of 6 pairs, 2 of 5 triples and 1 of 4 runs of four.
NEAR = (5 / 7 * 3 / 6 * 2 / 5 * 1 / 4) ** 0.25


@pytest.mark.parametrize(
    ("answer", "reference", "score"),
    [
        (ANSWER, ANSWER, 1),
        (ANSWER, "兔子爱吃竹子。", NEAR),
        ("abcd", "abcdefgh", math.exp(-1)),
        # A long answer gets no bonus, and a repeated run counts once.
        ("abcdabcd", "abcd", (4 / 8 * 3 / 7 * 2 / 6 * 1 / 5) ** 0.25),
        ("abc", "abc", 0),
        ("", ANSWER, 0),
    ],
)
def test_score_of_one_answer(answer, reference, score):
    assert bleu.bleu4(answer, reference) == pytest.approx(score)


@pytest.mark.parametrize(
    ("stage", "keys", "score"),
    [
        ("sft", {"learning_rate": 1e-12, "dropout": 0.5}, (1 + NEAR) / 3),
        ("dpo", {"learning_rate": 1e-12, "lora_rank": 2, "precision": "bf16", "bleu_rows": 2}, (1 + NEAR) / 2),
        ("infer", {}, (1 + NEAR) / 3),
    ],
)
def test_every_row_of_the_test_file_counts_once(stages, stage, keys, score):
    references = (ANSWER, "兔子爱吃竹子。", "是。")
    rows = [{"prompt": QUESTION, "response": text, "chosen": text, "rejected": "大"} for text in references]
    report = stages.run(stage, steps=1, batch_size=2, bleu=True, test_file=stages.write("test.json", rows), **keys)
    assert report.named("metric")["test_bleu4"] == pytest.approx(score)


@torch.no_grad()
def test_reference_is_compared_as_the_tokenizer_writes_it(tiny):
    from tokenizers import normalizers

    chat = Chat(str(tiny), None, "cpu", "fp32", 32)
    chat.encoder.tokenizer.backend_tokenizer.normalizer = normalizers.Replace(".", "。")
    assert list(bleu.scores(chat.network, chat.encoder, [(QUESTION, "兔子爱吃青草.")], 1)) == [1]
