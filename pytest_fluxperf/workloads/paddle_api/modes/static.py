"""The mode that compares eager Paddle with the same call compiled as one static graph."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import paddle
import torch

from pytest_fluxperf.workloads.paddle_api.engine.frameworks import Frameworks
from pytest_fluxperf.workloads.paddle_api.engine.paddle_side import PaddleSide
from pytest_fluxperf.workloads.paddle_api.engine.prepared_line import PreparedLine
from pytest_fluxperf.workloads.paddle_api.engine.special_values import judge_special
from pytest_fluxperf.workloads.paddle_api.lines.values import TensorSpec, mapped
from pytest_fluxperf.workloads.paddle_api.outcome import Outcome
from pytest_fluxperf.workloads.paddle_api.references.sparse import SPARSE

_EAGER_ONLY = re.compile(
    r"We only support '\w+\(\)' in dynamic graph mode|API is ONLY available in Dygraph mode"
    r"|pir\.Value' object has no attribute"
)


@dataclass
class _StaticSide(PaddleSide):
    def call(self, prepared: PreparedLine, tensors: dict[TensorSpec, Any]) -> Callable[[], Any]:
        # `to_static` takes and returns dense tensors only. So a sparse input goes in as its indices and its values, and
        # the graph puts them together.
        inputs = []
        for operand in self.operands(prepared, tensors).values():
            inputs.append([operand.indices(), operand.values()] if operand.is_sparse() else [operand])

        def traced(values: list[Any]) -> Any:
            operands = {spec: _assembled(spec, *parts) for spec, parts in zip(tensors, values, strict=True)}
            return mapped(self.call_on(prepared, operands)(), _dense)

        # Without this, Paddle would rewrite the source of everything that the graph calls, including this package.
        untouched = paddle.jit.not_to_static(traced)

        def graph(values: list[Any]) -> Any:
            return untouched(values)

        compiled = paddle.jit.to_static(
            graph, full_graph=True, backend="CINN" if paddle.is_compiled_with_cinn() else None
        )
        return lambda: compiled(inputs)

    def invocation(self, prepared: PreparedLine, args: Any, kwargs: dict[str, Any], changed: Any) -> Callable[[], Any]:
        """Return a function that makes the call in a graph, whose values are not tensors and never change in place."""
        owner, _, name = prepared.call.api.rpartition(".")
        if name == "__setitem__":
            return lambda: paddle.static.setitem(*args, **kwargs)
        if owner == "paddle.Tensor":
            return lambda: getattr(args[0], name)(*args[1:], **kwargs)
        return lambda: prepared.function(*args, **kwargs)


def _assembled(spec: TensorSpec, *parts: Any) -> Any:
    """Return a graph's dense input as it is, or the COO tensor of its indices and values."""
    if len(parts) == 1:
        return parts[0]
    return paddle.sparse.sparse_coo_tensor(*parts, list(spec.shape))


def _dense(value: Any) -> Any:
    return value.to_dense() if isinstance(value, paddle.pir.Value) and value.is_sparse_coo_tensor_type() else value


def _is_eager_only(prepared: PreparedLine, refusal: str) -> bool:
    """Return whether the error or the docstring shows that the API has no static form."""
    return bool(_EAGER_ONLY.search(refusal) or _EAGER_ONLY.search(prepared.function.__doc__ or ""))


def against_eager(prepared: PreparedLine, frameworks: Frameworks) -> Outcome:
    """Compare the static graph with eager Paddle. Gradients are compared only with `test_backward`."""
    eager, backward = replace(frameworks.paddle, who="Paddle-eager"), frameworks.options.settings.test_backward
    why_not = "test_backward is off"
    if backward and prepared.name in SPARSE:
        backward, why_not = False, "a graph has no gradient for the step that makes its inputs sparse"
    static = _StaticSide(eager.device, eager.store, eager.amp, "Paddle-static")
    if prepared.draw:
        return judge_special(prepared, frameworks, static, eager, backward)
    expected, got = eager.run(prepared, backward), static.run(prepared, backward)
    if not expected.refused_in("forward"):
        gives_python = not any(map(torch.is_tensor, expected.results))
        if got.refused_in("forward") and (gives_python or _is_eager_only(prepared, str(got.refusal))):
            return Outcome("no_kernel", f"{got.refusal}; this API is for eager mode only")
        if got.refused_in("forward") and prepared.name in SPARSE and "op: sparse_coo_tensor" in str(got.refusal):
            return Outcome("no_kernel", f"{got.refusal}; a graph cannot make the sparse inputs of this call")
        if gives_python:
            # A graph returns a tensor where eager mode returns a number, as for `item`.
            got.results = [v.item() if torch.is_tensor(v) and v.numel() == 1 else v for v in got.results]
    # A random API gets no further samples here, because each of them would be compiled again.
    outcome = frameworks.judge(prepared).compare(got, expected)
    if outcome.verdict == "pass" and not backward:
        outcome = replace(outcome, detail=f"gradients not compared: {why_not}")
    return outcome
