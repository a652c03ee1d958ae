"""BLEU-4 (Papineni et al., 2002) of a model's greedy answers. It counts characters, since Chinese has no spaces."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from transformers import T5ForConditionalGeneration

from pytest_fluxperf.workloads.chatlm.answering.chat import generate
from pytest_fluxperf.workloads.chatlm.data.batches import Encoder
from pytest_fluxperf.workloads.chatlm.data.rows import Row

_LOG_EVERY = 50


def bleu4(answer: str, reference: str) -> float:
    """Return the score of one answer, from 0 to 1. It is 0 unless the two have four characters in a row in common."""
    shared = [(_grams(answer, size) & _grams(reference, size)).total() for size in (1, 2, 3, 4)]
    if not all(shared):
        return 0.0
    precisions = math.prod(count / (len(answer) - index) for index, count in enumerate(shared))
    return math.pow(precisions, 1 / 4) * math.exp(min(0, 1 - len(reference) / len(answer)))


def scores(
    network: T5ForConditionalGeneration, encoder: Encoder, rows: Iterable[Row], batch_size: int
) -> Iterator[float]:
    """Yield the score of each row. Its second column is the reference: the response, or the chosen one."""
    source, batches = iter(rows), 0
    while chunk := list(islice(source, batch_size)):
        answers = generate(network, encoder, [row[0] for row in chunk], encoder.max_length)
        # The reference goes through the tokenizer, as in training. A model cannot write what that normalises away.
        references = [ids[: encoder.max_length - 1] for ids in encoder.tokens([row[1] for row in chunk])]
        for pair in zip(answers, references, strict=True):
            yield bleu4(*encoder.tokenizer.batch_decode(list(pair), skip_special_tokens=True))
        batches += 1
        # A large file takes hours, and a silent run would be ended as stalled.
        if batches % _LOG_EVERY == 0:
            print(f"BLEU-4: {batches * batch_size} rows answered on this device", flush=True)


def _grams(text: str, size: int) -> Counter[str]:
    return Counter(text[start : start + size] for start in range(len(text) - size + 1))
