"""Plants four faults in every API that has a reference, and counts those that the checker catches."""

import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from harness import Row, real_data, report

os.environ["OMP_NUM_THREADS"] = "1"

from pytest_fluxperf.workloads.paddle_api.lines.parser import parse
from pytest_fluxperf.workloads.paddle_api.lines.values import api_of, mapped
from pytest_fluxperf.workloads.paddle_api.outcome import FAILURES, Outcome
from pytest_fluxperf.workloads.paddle_api.settings import Orders, Settings
from pytest_fluxperf.workloads.paddle_api.workers import flags
from pytest_fluxperf.workloads.paddle_api.workers.worker import Worker

ORDERS = Orders(settings=Settings(), folder=Path())
flags.set_defaults(ORDERS.settings)

import paddle  # noqa: E402
import torch  # noqa: E402

from pytest_fluxperf.workloads.paddle_api.engine.bench import set_up  # noqa: E402
from pytest_fluxperf.workloads.paddle_api.engine.engine import Engine, preload  # noqa: E402
from pytest_fluxperf.workloads.paddle_api.engine.paddle_side import PaddleSide  # noqa: E402
from pytest_fluxperf.workloads.paddle_api.engine.subject import Subject  # noqa: E402
from pytest_fluxperf.workloads.paddle_api.modes import MODES  # noqa: E402

MEMORY = 4 * 10**9
HONEST = PaddleSide.call


def in_double(change: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The CPU has few kernels for the narrow dtypes."""
    return lambda x: change(x if x.is_complex() else x.astype("float64")).astype(x.dtype)


FAULTS: dict[str, Callable[[Any], Any]] = {
    "result x 1.05": in_double(lambda x: x * 1.05),
    "zeros": in_double(lambda x: x * 0),
    "gradient x 2": in_double(lambda x: x + (x - x.detach())),
    "wrong dtype": lambda x: x.astype(
        {"FLOAT64": "float32", "COMPLEX128": "complex64", "COMPLEX64": "complex128"}.get(x.dtype.name, "float64")
    ),
}


def plant(fault: str) -> None:
    """In what the API returns, before the checker has done anything with it."""

    def spoil(value: Any) -> Any:
        if not isinstance(value, paddle.Tensor) or not (value.is_sparse() or value._is_initialized()):
            return value
        return FAULTS[fault](value.to_dense() if value.is_sparse() else value)

    def call(side: PaddleSide, subject: Subject, tensors: Any) -> Any:
        honest = HONEST(side, subject, tensors)
        return lambda: mapped(honest(), spoil)

    PaddleSide.call = call if fault else HONEST


def differ(one: Any, other: Any) -> bool:
    if not (torch.is_tensor(one) and torch.is_tensor(other)):
        return False
    return one.dtype != other.dtype or not ((one == other) | ((one != one) & (other != other))).all()


def handle(fault: str, line: str) -> Outcome:
    """`skip` is for a fault that changes no value, as zeros do where the result is all zeros."""
    Engine(ORDERS, MEMORY)
    bench, subject = set_up(ORDERS), Subject(line, ORDERS.settings)
    plant("")
    if not fault:
        return MODES["accuracy"](subject, bench)
    honest = bench.paddle.run(subject)
    plant(fault)
    spoilt = bench.paddle.run(subject)
    values = [[*trial.results, *(trial.gradients or {}).values()] for trial in (honest, spoilt)]
    if spoilt.refusal or not any(map(differ, *values)):
        return Outcome("skip")
    return MODES["accuracy"](subject, bench)


def main() -> None:
    preload()
    lines = defaultdict(list)
    for line in (real_data() / "paddle-api" / "calls.txt").read_text().splitlines():
        if all(0 < spec.size <= 20_000 for spec in parse(line).tensors):
            lines[api_of(line)].append(line)
    worker, planted, caught, apis = Worker(handle, MEMORY, True), Counter(), Counter(), 0

    def verdict(fault: str, line: str) -> str:
        nonlocal worker
        answer = worker.ask(fault, line, 60)
        if isinstance(answer, Outcome):
            return answer.verdict
        with closing(worker):
            worker = Worker(handle, MEMORY, True)
        return "skip"

    for candidates in lines.values():
        # The API's largest line, of those that pass.
        ordered = sorted(candidates, key=lambda line: -sum(spec.size for spec in parse(line).tensors))
        line = next((line for line in ordered if verdict("", line) == "pass"), None)
        apis += line is not None
        for fault in FAULTS if line else ():
            found = verdict(fault, line)
            planted[fault] += found != "skip"
            caught[fault] += found in FAILURES
            if found != "skip" and found not in FAILURES:
                print(f"missed {fault}: {line[:150]}", file=sys.stderr)
    worker.close()
    share = caught.total() / planted.total()
    rows = [Row(fault, f"{caught[fault]} caught", f"{planted[fault]} planted") for fault in FAULTS]
    report([*rows, Row(f"all, in {apis} APIs", f"{share:.1%}", f"{planted.total()} planted", ">= 98%", share >= 0.98)])


if __name__ == "__main__":
    main()
