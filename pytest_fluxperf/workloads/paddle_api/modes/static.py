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
        def traced(values: list[Any]) -> Any:
            return PaddleSide.call(self, subject, dict(zip(tensors, values, strict=True)))()

        # Paddle would otherwise rewrite the source of all that the graph calls, this package included.
        untouched = paddle.jit.not_to_static(traced)

        def graph(values: list[Any]) -> Any:
            return untouched(values)

        compiled = paddle.jit.to_static(
            graph, full_graph=True, backend="CINN" if paddle.is_compiled_with_cinn() else None
        )
        return lambda: compiled(list(tensors.values()))

    def invocation(self, subject: Subject, args: Any, kwargs: dict[str, Any], changed: Any) -> Callable[[], Any]:
        """A graph's values are of another class than tensors, and nothing changes them in place."""
        owner, _, name = subject.call.api.rpartition(".")
        if name == "__setitem__":
            return lambda: paddle.static.setitem(*args, **kwargs)
        if owner == "paddle.Tensor":
            return lambda: getattr(args[0], name)(*args[1:], **kwargs)
        return lambda: subject.function(*args, **kwargs)


def against_eager(subject: Subject, bench: Bench) -> Outcome:
    eager, backward = replace(bench.paddle, who="Paddle-eager"), bench.orders.settings.test_backward
    static = _StaticSide(eager.device, eager.store, eager.amp, "Paddle-static")
    expected, got = eager.run(subject, backward), static.run(subject, backward)
    # Without further samples of a random API, each of which would be compiled anew.
    outcome = bench.judge(subject).verdict(got, expected)
    if outcome.verdict == "pass" and not backward:
        outcome = replace(outcome, detail="gradients not compared: test_backward is off")
    return outcome
