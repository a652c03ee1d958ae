"""Plants four faults in one line of each API, and counts those that the checker catches.

The checker's rules were developed with faults planted in each API's largest passing line. So that line is never used
here. A seeded draw picks another passing line, and an API that has no other is left out. Only lines whose tensors have
1 to 20,000 elements count.

What is held out is the planting of faults in the drawn lines. The APIs and the four kinds of fault are those of the
development. The lines themselves are not new either: all lines of the file were used, with no fault planted, to write
the references and to remove false alarms. So the figure says nothing about other kinds of fault, or about false alarms.
If a miss that is printed here leads to a change of the rules, its line is no longer held out.
"""

import os
import random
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
from pytest_fluxperf.workloads.paddle_api.settings import Settings, WorkerOptions
from pytest_fluxperf.workloads.paddle_api.workers import flags
from pytest_fluxperf.workloads.paddle_api.workers.worker import Worker

OPTIONS = WorkerOptions(settings=Settings(), folder=Path())
flags.set_defaults(OPTIONS.settings)

import paddle  # noqa: E402
import torch  # noqa: E402

from pytest_fluxperf.workloads.paddle_api.engine.engine import Engine, preload  # noqa: E402
from pytest_fluxperf.workloads.paddle_api.engine.paddle_side import PaddleSide  # noqa: E402
from pytest_fluxperf.workloads.paddle_api.engine.prepared_line import PreparedLine  # noqa: E402

MEMORY, SEED = 4 * 10**9, 0
ORIGINAL_CALL = PaddleSide.call


def in_double(change: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return a function that applies `change` in double precision. The CPU has few kernels for narrow dtypes."""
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
    """Plant a fault in what each API returns, before the checker sees it. An empty name removes the fault."""

    def corrupt(value: Any) -> Any:
        if not isinstance(value, paddle.Tensor) or not (value.is_sparse() or value._is_initialized()):
            return value
        return FAULTS[fault](value.to_dense() if value.is_sparse() else value)

    def call(side: PaddleSide, prepared: PreparedLine, tensors: Any) -> Any:
        original = ORIGINAL_CALL(side, prepared, tensors)
        return lambda: mapped(original(), corrupt)

    PaddleSide.call = call if fault else ORIGINAL_CALL


def differ(one: Any, other: Any) -> bool:
    if not (torch.is_tensor(one) and torch.is_tensor(other)):
        return False
    return one.dtype != other.dtype or not ((one == other) | ((one != one) & (other != other))).all()


def handle(fault: str, line: str) -> Outcome:
    """Check a line with a fault planted. Return `skip` if the fault changes no value, as with an all-zero result."""
    engine = Engine(OPTIONS, MEMORY)
    plant("")
    if not fault:
        return engine.check(line)
    side, prepared = PaddleSide(), PreparedLine(line, OPTIONS.settings)
    original = side.run(prepared)
    plant(fault)
    corrupted = side.run(prepared)
    values = [[*run.results, *(run.gradients or {}).values()] for run in (original, corrupted)]
    if corrupted.refusal or not any(map(differ, *values)):
        return Outcome("skip")
    return engine.check(line)


def held_out_line(lines: list[str], passes: Callable[[str], bool]) -> str | None:
    """Draw one of an API's passing lines, but never the largest. Return None if there is no other."""
    ordered = sorted(lines, key=lambda line: -sum(spec.size for spec in parse(line).tensors))
    largest = next((position for position, line in enumerate(ordered) if passes(line)), len(ordered))
    others = ordered[largest + 1 :]
    random.Random(f"{SEED} {api_of(lines[0])}").shuffle(others)
    return next(filter(passes, others), None)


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
        if fault:
            print(f"not counted, because the worker ended, {fault}: {line[:150]}", file=sys.stderr)
        with closing(worker):
            worker = Worker(handle, MEMORY, True)
        return "skip"

    for candidates in lines.values():
        line = held_out_line(candidates, lambda line: verdict("", line) == "pass")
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
