"""Batch generation, and the measurement that the serving stage shares with it."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from pytest_fluxperf.probe import Probe
from pytest_fluxperf.workloads import RunSettings
from pytest_fluxperf.workloads.chatlm.chat import Answer, Chat
from pytest_fluxperf.workloads.chatlm.meter import Meter
from pytest_fluxperf.workloads.chatlm.params import LATENCIES, Params
from pytest_fluxperf.workloads.chatlm.rows import Rows

Asking = Callable[[Sequence[str]], Sequence[tuple[Answer, float]]]
"""From prompts to their answers, each with the seconds that it was waited for."""


def run(job: RunSettings[Params]) -> None:
    prompts, chat = load(job)

    def ask(batch: Sequence[str]) -> list[tuple[Answer, float]]:
        start = time.perf_counter()
        answers = chat.answer(batch)
        seconds = time.perf_counter() - start
        return [(answer, seconds) for answer in answers]

    measure(job, prompts, chat, ask)


def load(job: RunSettings[Params]) -> tuple[list[str], Chat]:
    params = job.params
    prompts = [prompt for (prompt,) in Rows(str(params.prompts_file), ("prompt",))]
    return prompts, Chat(str(params.model), params.tokenizer, job.accelerator, job.precision, params.max_length)


def measure(job: RunSettings[Params], prompts: Sequence[str], chat: Chat, ask: Asking) -> Probe:
    """A step is one batch. With more steps than batches, the prompts are gone through again."""
    starts = range(0, len(prompts), job.batch_size)
    # The first call loads kernels and grows the allocator, and would be the slowest percentile by itself.
    ask(prompts[: job.batch_size])
    meter, latencies = Meter(1, chat.device), list[float]()
    for index in range(job.steps or len(starts)):
        start = starts[index % len(starts)]
        answers, seconds = zip(*ask(prompts[start : start + job.batch_size]), strict=True)
        meter.step(index + 1, len(answers), sum(answer.tokens for answer in answers))
        latencies += seconds
        for number, answer in enumerate(answers if index < len(starts) else (), start=start + 1):
            meter.probe.output(f"prompt-{number}", answer.response)
    meter.finish()
    for name, percent in LATENCIES.items():
        meter.figure(name, float(np.percentile(latencies, percent)))
    return meter.probe
