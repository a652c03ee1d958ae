"""The checker that gives every line a verdict, even when the worker that runs the line crashes or hangs."""

import json
import math
import os
import signal
import sys
import time
import warnings
from contextlib import closing
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any

import psutil

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.garbage import loading_for_good
from pytest_fluxperf.wording import duration, size
from pytest_fluxperf.workloads.paddle_api.outcome import Outcome
from pytest_fluxperf.workloads.paddle_api.settings import WorkerOptions
from pytest_fluxperf.workloads.paddle_api.workers import flags
from pytest_fluxperf.workloads.paddle_api.workers.sanitizer import check_sanitized
from pytest_fluxperf.workloads.paddle_api.workers.worker import Task, Worker, WorkerFailure

_START_SECONDS = 900.0
# After these verdicts the device's context or the heap may be damaged, so the worker is replaced.
_RESTART_AFTER = ("paddle_cuda", "oom")
# A line that timed out gets this share of its limit in a new worker. One that hung only on a damaged heap needs very
# little, and one that is really slow should not take its limit twice.
_SHARE_AFTER_TIMEOUT = 0.05


class LineChecker:
    """The parent of one worker. It sends lines to the worker, and starts a new worker when one fails."""

    def __init__(self, options: WorkerOptions) -> None:
        self._options, settings = options, options.settings
        limit = settings.memory_limit
        self._memory = int(limit * 1e9 if limit else psutil.virtual_memory().total / 2 / options.worker_count)
        self._on_cpu = options.accelerator == "cpu" and settings.mode != "paddle_custom_device"
        self._worker: Worker | None = None
        self._used = False
        """Whether Paddle has run a line in this worker."""
        self._limitation = ""
        flags.set_defaults(settings)
        warnings.simplefilter("ignore")
        if self._on_cpu:
            # Import the frameworks here, so that each forked worker is ready at once. A device's runtime does not
            # survive a fork, so on a device each worker imports them itself.
            with loading_for_good():
                _import_engine().preload()
        self._ensure_worker()

    def check(self, line: str) -> Outcome:
        """Check one line and return its outcome."""
        start, settings = time.perf_counter(), self._options.settings
        if settings.use_compute_sanitizer:
            outcome = check_sanitized(line, self._options)
        else:
            outcome = self._in_worker(line, "check", line, settings.timeout)
        outcome = replace(outcome, seconds=time.perf_counter() - start)
        if self._limitation:
            outcome = replace(outcome, detail=f"{outcome.detail}; {self._limitation}")
        return outcome

    def attempt(self, line: str, draw: int, timeout: float) -> Outcome:
        """Check a smaller form of a failing line on one set of input data, with no dump and no sanitizer."""
        return self._in_worker(line, "attempt", json.dumps([line, draw]), timeout)

    def ask_new_worker(self, task: Task, text: str, timeout: float) -> Outcome | WorkerFailure:
        """Run one task in a worker that runs nothing else."""
        self.close()
        answer = self._ask(task, text, timeout)[0]
        self.close()
        return answer

    def run_script(
        self, path: str, variables: dict[str, str], timeout: float, idle: float = math.inf
    ) -> tuple[WorkerFailure, str]:
        """Run a script in a new Python, under a worker's limits. Return how it ended, and what it printed."""
        self.close()
        command = [sys.executable, path]
        with closing(
            Worker(lambda *_: os.execve(command[0], command, variables), self._memory, self._on_cpu)
        ) as worker:
            end = worker.ask("script", "", timeout, idle)
            assert isinstance(end, WorkerFailure)
            return end, worker.printed()

    def close(self) -> None:
        if self._worker:
            self._worker.close()
            self._worker, self._used = None, False

    def _in_worker(self, line: str, task: Task, text: str, timeout: float) -> Outcome:
        """Check a line in the worker, and turn a failure of the worker into a verdict."""
        used = self._used
        answer, output = self._ask(task, text, timeout)
        if used and isinstance(answer, WorkerFailure) and answer.cause != "memory":
            # An earlier line may have damaged the heap, so take the verdict from a new worker.
            first, hung = self._outcome_of(answer).detail, answer.cause == "timeout"
            again, printed = self._ask(task, text, timeout * _SHARE_AFTER_TIMEOUT if hung else timeout)
            if isinstance(again, Outcome):
                detail = f"{again.detail}; in a worker that had run other lines, {first}"
                return replace(again, detail=detail, output=printed)
            # After two timeouts, the longer try tells better in which phase the time goes.
            if not (hung and again.cause == "timeout"):
                answer, output = again, printed
        if isinstance(answer, Outcome):
            return replace(answer, output=output)
        outcome = self._outcome_of(answer)
        if (answer.who, answer.cause) == ("Paddle", "exit") and self._options.settings.mode.startswith("accuracy"):
            other = self._ask("reference", json.dumps([line, answer.draw]), timeout)[0]
            detail = (other if isinstance(other, Outcome) else self._outcome_of(other)).detail
            outcome = replace(outcome, detail=f"{outcome.detail}; {detail}")
        return replace(outcome, output=output, draw=answer.draw)

    def _ask(self, task: Task, text: str, timeout: float) -> tuple[Outcome | WorkerFailure, str]:
        """Run a task in the worker, and return its answer and what it printed. Close a damaged worker."""
        worker = self._ensure_worker()
        answer, self._used = worker.ask(task, text, timeout), task != "reference"
        output = worker.printed()
        if isinstance(answer, WorkerFailure) or answer.verdict in _RESTART_AFTER or "CUDA error" in answer.detail:
            self.close()
        return answer, output

    def _ensure_worker(self) -> Worker:
        """Return the worker, and start one first if there is none."""
        if self._worker is None:
            engine = cache(lambda: _import_engine().Engine(self._options, self._memory))
            worker = Worker(lambda task, line: _handle(engine, task, line), self._memory, self._on_cpu)
            answer = worker.ask("start", "", _START_SECONDS)
            output = worker.printed()
            if isinstance(answer, WorkerFailure) or answer.verdict != "pass":
                worker.close()
                why = answer.detail if isinstance(answer, Outcome) else f"{self._outcome_of(answer).detail}\n{output}"
                raise FluxperfError(f"a worker could not start: {why[-3000:]}")
            self._worker = worker
            # The checker that runs inside the sanitizer has already added this text to the outcome.
            self._limitation = "" if self._options.settings.use_compute_sanitizer else answer.detail
        return self._worker

    def _outcome_of(self, failure: WorkerFailure) -> Outcome:
        """Return the outcome of a line whose worker crashed, timed out or used too much memory."""
        who, where = failure.who, failure.phase
        if failure.cause == "timeout":
            return Outcome("timeout", f"{who} was still in {where} after {duration(self._options.settings.timeout)}")
        if failure.cause == "memory":
            return Outcome("oom", f"{who} took more than {size(self._memory)} of host memory in {where}")
        names = {-number.value: number.name for number in signal.Signals}
        how = f"died of {names[failure.status]}" if failure.status in names else f"exited with status {failure.status}"
        return Outcome("torch_error" if who == "Torch" else "paddle_crash", f"{who} {how} in {where}")


def _import_engine() -> Any:
    return import_module("pytest_fluxperf.workloads.paddle_api.engine.engine")


def _handle(engine: Any, task: Task, line: str) -> Outcome:
    """Run one task. This function is called inside the worker."""
    try:
        ready = engine()
    except FluxperfError as error:
        return Outcome("skip", str(error))
    outcome: Outcome = Outcome("pass", ready.limitation) if task == "start" else getattr(ready, task)(line)
    return outcome
