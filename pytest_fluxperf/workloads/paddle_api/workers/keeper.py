"""Gives every line a verdict, whatever becomes of the worker that runs it."""

import gc
import signal
import time
import warnings
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any

import psutil

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.wording import duration, size
from pytest_fluxperf.workloads.paddle_api.outcome import FAILURES, Outcome
from pytest_fluxperf.workloads.paddle_api.settings import Orders
from pytest_fluxperf.workloads.paddle_api.workers import flags
from pytest_fluxperf.workloads.paddle_api.workers.sanitizer import check_sanitized
from pytest_fluxperf.workloads.paddle_api.workers.worker import Death, Task, Worker

_LONGEST_START = 900.0
# After these a device's context, or the heap, cannot be trusted.
_DAMAGING = ("paddle_cuda", "oom")


class Keeper:
    def __init__(self, orders: Orders) -> None:
        self._orders, settings = orders, orders.settings
        limit = settings.memory_limit
        self._memory = int(limit * 1e9 if limit else psutil.virtual_memory().total / 2 / orders.neighbours)
        self._on_cpu = orders.accelerator == "cpu" and settings.mode != "paddle_custom_device"
        self._worker: Worker | None = None
        self._caveat, self._used = "", False
        flags.set_defaults(settings)
        warnings.simplefilter("ignore")
        if self._on_cpu:
            # A fork of this process is then warm at once. A device's runtime does not survive a fork, so
            # there each worker imports for itself.
            gc.disable()
            _engine().preload()
            gc.freeze()
            gc.enable()
        self._started()

    def check(self, line: str) -> Outcome:
        start, settings = time.perf_counter(), self._orders.settings
        outcome = check_sanitized(line, self._orders) if settings.use_compute_sanitizer else self._checked(line)
        outcome = replace(outcome, seconds=time.perf_counter() - start)
        if self._caveat:
            outcome = replace(outcome, detail=f"{outcome.detail}; {self._caveat}")
        if settings.generate_failed_tests and outcome.verdict in FAILURES - {"config_parse"}:
            written = self._ask("reproduce", line)[0]
            note = written.detail if isinstance(written, Outcome) else "no script: the reference died"
            outcome = replace(outcome, detail=f"{outcome.detail}; {note}")
        return outcome

    def close(self) -> None:
        if self._worker:
            self._worker.close()
            self._worker, self._used = None, False

    def _checked(self, line: str) -> Outcome:
        used, self._used = self._used, True
        answer, output = self._ask("check", line)
        if used and isinstance(answer, Death) and answer.cause == "exit":
            # An earlier line may have damaged the heap. The verdict is that of a worker which has run nothing else.
            first, self._used = self._explained(answer).detail, True
            answer, output = self._ask("check", line)
            if isinstance(answer, Outcome):
                answer = replace(answer, detail=f"{answer.detail}; in a worker that had run other lines, {first}")
        if isinstance(answer, Outcome):
            return replace(answer, output=output)
        outcome = self._explained(answer)
        if (answer.who, answer.cause) == ("Paddle", "exit") and self._orders.settings.mode.startswith("accuracy"):
            other = self._ask("reference", line)[0]
            detail = (other if isinstance(other, Outcome) else self._explained(other)).detail
            outcome = replace(outcome, detail=f"{outcome.detail}; {detail}")
        return replace(outcome, output=output)

    def _ask(self, task: Task, line: str) -> tuple[Outcome | Death, str]:
        worker = self._started()
        answer = worker.ask(task, line, self._orders.settings.timeout)
        output = worker.printed()
        if isinstance(answer, Death) or answer.verdict in _DAMAGING or "CUDA error" in answer.detail:
            self.close()
        return answer, output

    def _started(self) -> Worker:
        if self._worker is None:
            engine = cache(lambda: _engine().Engine(self._orders, self._memory))
            worker = Worker(lambda task, line: _handle(engine, task, line), self._memory, self._on_cpu)
            answer = worker.ask("start", "", _LONGEST_START)
            output = worker.printed()
            if isinstance(answer, Death) or answer.verdict != "pass":
                worker.close()
                why = answer.detail if isinstance(answer, Outcome) else f"{self._explained(answer).detail}\n{output}"
                raise FluxperfError(f"a worker could not start: {why[-3000:]}")
            self._worker = worker
            # Under the sanitizer, the keeper inside it has said so already.
            self._caveat = "" if self._orders.settings.use_compute_sanitizer else answer.detail
        return self._worker

    def _explained(self, death: Death) -> Outcome:
        who, where = death.who, death.phase
        if death.cause == "timeout":
            return Outcome("timeout", f"{who} was still in {where} after {duration(self._orders.settings.timeout)}")
        if death.cause == "memory":
            return Outcome("oom", f"{who} took more than {size(self._memory)} of host memory in {where}")
        names = {-number.value: number.name for number in signal.Signals}
        how = f"died of {names[death.status]}" if death.status in names else f"exited with status {death.status}"
        return Outcome("torch_error" if who == "Torch" else "paddle_crash", f"{who} {how} in {where}")


def _engine() -> Any:
    return import_module("pytest_fluxperf.workloads.paddle_api.engine.engine")


def _handle(engine: Any, task: Task, line: str) -> Outcome:
    try:
        ready = engine()
    except FluxperfError as error:
        return Outcome("skip", str(error))
    outcome: Outcome = Outcome("pass", ready.caveat) if task == "start" else getattr(ready, task)(line)
    return outcome
