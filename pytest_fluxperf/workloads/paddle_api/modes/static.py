"""Eager Paddle against the same call as a whole static graph."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import paddle

from pytest_fluxperf.workloads.paddle_api.engine.bench import Bench
from pytest_fluxperf.workloads.paddle_api.engine.paddle_side import PaddleSide
from pytest_fluxperf.workloads.paddle_api.engine.subject import Subject
from pytest_fluxperf.workloads.paddle_api.lines.values import TensorSpec
from pytest_fluxperf.workloads.paddle_api.outcome import Outcome


@dataclass
class _StaticSide(PaddleSide):
    def call(self, subject: Subject, tensors: dict[TensorSpec, Any]) -> Callable[[], Any]:
        eager = paddle.jit.not_to_static(
            lambda values: PaddleSide.call(self, subject, dict(zip(tensors, values, strict=True)))()
        )

        def graph(values: list[Any]) -> Any:
            return eager(values)

        compiled = paddle.jit.to_static(graph, full_graph=True, backend=backend())
        return lambda: compiled(list(tensors.values()))


def backend() -> str | None:
    return "CINN" if paddle.is_compiled_with_cinn() else None


def against_eager(subject: Subject, bench: Bench) -> Outcome:
    eager, backward = replace(bench.paddle, who="Paddle-eager"), bench.orders.settings.test_backward
    static = _StaticSide(eager.device, eager.store, eager.amp, "Paddle-static")
    expected, got = eager.run(subject, backward), static.run(subject, backward)
    # Each further sample of a random API would be compiled anew.
    outcome = bench.judge(subject).verdict(got, expected)
    if outcome.verdict == "pass" and not backward:
        outcome = replace(outcome, detail="gradients not compared: test_backward is off")
    return outcome
