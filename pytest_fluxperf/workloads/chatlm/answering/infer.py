"""Batch generation, and the measurement that the serving stage shares with it."""

import time
from collections.abc import Callable, Sequence
from itertools import islice
from statistics import fmean

import numpy as np

from pytest_fluxperf.workloads import RunSettings
from pytest_fluxperf.workloads.chatlm import bleu
from pytest_fluxperf.workloads.chatlm.answering.chat import Answer, Chat
from pytest_fluxperf.workloads.chatlm.data.rows import Rows
from pytest_fluxperf.workloads.chatlm.meter import Meter
from pytest_fluxperf.workloads.chatlm.params import LATENCIES, Params

AskFunction = Callable[[Sequence[str]], Sequence[tuple[Answer, float]]]
"""A function that takes prompts, and returns each answer with its latency in seconds."""


def run(settings: RunSettings[Params]) -> None:
    params = settings.params
    test_rows = Rows(str(params.test_file), ("prompt", "response")) if params.bleu else None
    prompts, chat = load(settings)

    def ask(batch: Sequence[str]) -> list[tuple[Answer, float]]:
        start = time.perf_counter()
        answers = chat.answer(batch)
        seconds = time.perf_counter() - start
        return [(answer, seconds) for answer in answers]

    meter = measure(settings, prompts, chat, ask)
    if test_rows:
        scores = bleu.scores(chat.network, chat.encoder, islice(test_rows, params.bleu_rows), settings.batch_size)
        meter.figure("test_bleu4", fmean(scores))


def load(settings: RunSettings[Params]) -> tuple[list[str], Chat]:
    params = settings.params
    prompts = [prompt for (prompt,) in Rows(str(params.prompts_file), ("prompt",))]
    return prompts, Chat(
        str(params.model),
        params.tokenizer,
        settings.accelerator,
        settings.precision,
        params.max_length,
        shape=params.shape,
        config_file=params.config_file,
    )


def measure(settings: RunSettings[Params], prompts: Sequence[str], chat: Chat, ask: AskFunction) -> Meter:
    """Time the answers, one batch in each step. If there are more steps than batches, the prompts are used again."""
    starts = range(0, len(prompts), settings.batch_size)
    # The first call loads kernels and grows the allocator, so it is not timed: it would distort the percentiles.
    ask(prompts[: settings.batch_size])
    meter, latencies = Meter(1, chat.device), list[float]()
    for index in range(settings.steps or len(starts)):
        start = starts[index % len(starts)]
        answers, seconds = zip(*ask(prompts[start : start + settings.batch_size]), strict=True)
        meter.step(index + 1, len(answers), sum(answer.tokens for answer in answers))
        latencies += seconds
        for number, answer in enumerate(answers if index < len(starts) else (), start=start + 1):
            meter.probe.output(f"prompt-{number}", answer.response)
    meter.finish()
    for name, percent in LATENCIES.items():
        meter.figure(name, float(np.percentile(latencies, percent)))
    return meter
