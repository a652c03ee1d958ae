"""The mode that compares eager Paddle with the same call compiled as one static graph."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import paddle

from pytest_fluxperf.workloads.paddle_api.engine.frameworks import Frameworks
from pytest_fluxperf.workloads.paddle_api.engine.paddle_side import PaddleSide
from pytest_fluxperf.workloads.paddle_api.engine.prepared_line import PreparedLine
from pytest_fluxperf.workloads.paddle_api.lines.values import TensorSpec
from pytest_fluxperf.workloads.paddle_api.outcome import Outcome


@dataclass
class _StaticSide(PaddleSide):
    def call(self, prepared: PreparedLine, tensors: dict[TensorSpec, Any]) -> Callable[[], Any]:
        def traced(values: list[Any]) -> Any:
            return PaddleSide.call(self, prepared, dict(zip(tensors, values, strict=True)))()

        # Without this, Paddle would rewrite the source of everything that the graph calls, including this package.
        untouched = paddle.jit.not_to_static(traced)

        def graph(values: list[Any]) -> Any:
            return untouched(values)

        compiled = paddle.jit.to_static(
            graph, full_graph=True, backend="CINN" if paddle.is_compiled_with_cinn() else None
        )
        return lambda: compiled(list(tensors.values()))

    def invocation(self, prepared: PreparedLine, args: Any, kwargs: dict[str, Any], changed: Any) -> Callable[[], Any]:
        """Return a function that makes the call in a graph, whose values are not tensors and never change in place."""
        owner, _, name = prepared.call.api.rpartition(".")
        if name == "__setitem__":
            return lambda: paddle.static.setitem(*args, **kwargs)
        if owner == "paddle.Tensor":
            return lambda: getattr(args[0], name)(*args[1:], **kwargs)
        return lambda: prepared.function(*args, **kwargs)


def against_eager(prepared: PreparedLine, frameworks: Frameworks) -> Outcome:
    """Compare the static graph with eager Paddle. Gradients are compared only with `test_backward`."""
    eager, backward = replace(frameworks.paddle, who="Paddle-eager"), frameworks.options.settings.test_backward
    static = _StaticSide(eager.device, eager.store, eager.amp, "Paddle-static")
    expected, got = eager.run(prepared, backward), static.run(prepared, backward)
    # A random API gets no further samples here, because each of them would be compiled again.
    outcome = frameworks.judge(prepared).compare(got, expected)
    if outcome.verdict == "pass" and not backward:
        outcome = replace(outcome, detail="gradients not compared: test_backward is off")
    return outcome
