"""The writer of scripts that reproduce a failure. Each checks only what failed, and exits with 0 once that is fixed."""

import math
import platform
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import paddle
import torch

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.wording import printable
from pytest_fluxperf.workloads.paddle_api.engine.archive import as_array
from pytest_fluxperf.workloads.paddle_api.engine.comparing import Pair, dtype_name, identical, pairs_of, tolerance_for
from pytest_fluxperf.workloads.paddle_api.engine.frameworks import Frameworks
from pytest_fluxperf.workloads.paddle_api.engine.prepared_line import PreparedLine
from pytest_fluxperf.workloads.paddle_api.engine.side import Side, SideRun
from pytest_fluxperf.workloads.paddle_api.engine.special_values import defined_run
from pytest_fluxperf.workloads.paddle_api.engine.tolerance import bounds_for
from pytest_fluxperf.workloads.paddle_api.filing.cutting import cut_down
from pytest_fluxperf.workloads.paddle_api.filing.script_check import ScriptRequest
from pytest_fluxperf.workloads.paddle_api.filing.source import (
    Arrays,
    call_lines,
    function_lines,
    input_lines,
    source_of,
    variable_for,
)
from pytest_fluxperf.workloads.paddle_api.lines.values import numpy_lacks
from pytest_fluxperf.workloads.paddle_api.modes.exchange import download
from pytest_fluxperf.workloads.paddle_api.outcome import Outcome
from pytest_fluxperf.workloads.paddle_api.references.canonical import CANONICAL
from pytest_fluxperf.workloads.paddle_api.references.sampling import independent_draws
from pytest_fluxperf.workloads.paddle_api.workers import phase

# A script that nobody asked for must not fill the disk.
_MAX_UNASKED_BYTES = 10**8
_SAMPLED_ELEMENTS, _FEWEST_CALLS, _MOST_CALLS = 2**19, 16, 2000


def reproducer(prepared: PreparedLine, request: ScriptRequest, frameworks: Frameworks) -> Outcome:
    """Return an outcome with the script's text as its output, and the line that the script runs as its detail."""
    if (
        re.search(r" in \d+ of \d+ elements", request.problem)
        and frameworks.options.settings.mode != "custom_device_vs_gpu"
    ):
        prepared, detail = cut_down(prepared, request.detail, frameworks, request.seconds)
        request = replace(request, detail=detail)
    return Outcome("pass", prepared.line, output=_Script(prepared, request, frameworks).text())


class _Script:
    def __init__(self, prepared: PreparedLine, request: ScriptRequest, frameworks: Frameworks) -> None:
        self._prepared, self._request, self._frameworks = prepared, request, frameworks
        self._settings, self._problem = frameworks.options.settings, request.problem
        self._arrays = Arrays(math.inf if self._settings.generate_failed_tests else _MAX_UNASKED_BYTES)
        self._backward = self._settings.mode != "paddle_cinn" or self._settings.test_backward
        if prepared.draw and not re.search("^the gradient | in backward", self._problem):
            # Most special values are checked forward only, and a backward pass on them may fail in a way of its own.
            self._backward = False
        on_cpu = self._problem.startswith("Paddle-on-CPU")
        self._side = replace(frameworks.paddle, device="cpu") if on_cpu else frameworks.paddle
        self._canonical = None if " in forward" in self._problem else CANONICAL.get(prepared.name)
        self._compared_with = ""

    def text(self) -> str:
        body = [f'paddle.set_device("{self._side.device}")', *self._body()]
        if not self._request.native_stack:
            body.insert(0, "paddle.disable_signal_handler()  # it would hang; gdb can show the native stack")
        variables = self._request.flags | ({"NVIDIA_TF32_OVERRIDE": "0"} if "gpu" in self._side.device else {})
        versions = (
            f"Paddle {paddle.__version__} (commit {paddle.version.commit[:10]}) on {self._side.device}, "
            f"Python {platform.python_version()}, NumPy {np.__version__}, {platform.system()} {platform.machine()}"
        )
        # Python takes "coding=" in a comment of the first two rows for the file's encoding, so these go further down.
        about = (self._prepared.line, self._request.detail)
        comments = [f"# {' '.join(printable(text).split())[:600]}" for text in about]
        lines = [
            f"# {versions}{self._compared_with}",
            "import os" + ", signal" * (self._request.verdict == "timeout"),
            *[f"os.environ.update({variables})"] * bool(variables),
            "import numpy as np",
            "import paddle",
            *self._arrays.definition(Path(self._request.path)),
            *(function_lines(self._canonical) if self._canonical else []),
            "",
            "def main():",
            *_indented([*comments, *body]),
            "",
            'if __name__ == "__main__":',
            "    main()",
        ]
        return "\n".join(lines) + "\n"

    def _body(self) -> list[str]:
        """Return the statements that show the failure."""
        verdict, problem = self._request.verdict, self._problem
        if verdict == "paddle_bitwise" and "P1P2" in problem:
            return self._repeated_run()
        if verdict in ("paddle_accuracy", "paddle_bitwise") and not problem.startswith("on a later call"):
            return self._comparison()
        if verdict == "paddle_error" and " raised in " not in problem:
            return self._search_for_nan()
        lines = self._forward(values_matter=False)
        if verdict == "timeout":
            lines.insert(0, f"signal.alarm({math.ceil(self._settings.timeout)})  # the time limit, in seconds")
        if " in forward" in problem:
            return [*lines, "print(result)"]
        lines += self._gradients(values_matter=False)
        if problem.startswith("on a later call"):
            return [f"for _ in range({_MOST_CALLS}):", *_indented(lines)]
        return [*lines, "print(result, gradients)" if self._outputs else "print(result)"]

    def _comparison(self) -> list[str]:
        """Return the statements that compare the one result or gradient that was wrong with what is expected."""
        problem, expected = self._problem, self._expected
        if problem.startswith("the number of results"):
            count = "len(paddle.utils.flatten(result))"
            return [*self._forward(False), f"assert {count} == {len(expected.results)}, result"]
        pair, expected = self._failed_pair()
        values_matter = not re.search(" has the (shape|dtype) ", problem)
        lines = [*self._forward(values_matter), *(self._gradients(values_matter) if pair.backward else [])]
        if pair.backward and not self._outputs:
            tensors = "filter(paddle.is_tensor, paddle.utils.flatten(result))"
            return [*lines, f'assert not all(value.stop_gradient for value in {tensors}), "no result has a gradient"']
        value, name = self._expression(pair), pair.name
        if pair.backward:
            name = f"gradient_{variable_for(pair.name.removeprefix('the gradient of '))}"
            lines, value = [*lines, f"{name} = {value}"], name
        if not torch.is_tensor(pair.expected):
            plain = f"np.asarray({value}).tolist()" if isinstance(self._leaf(pair), np.ndarray | np.generic) else value
            return [*lines, f"assert repr({plain}) == repr({source_of(pair.expected, {})}), {value}"]
        if problem.startswith(f"{pair.name} is "):
            return [*lines, f'assert paddle.is_tensor({value}), "{name} is no tensor"']
        if " has the shape " in problem:
            return [*lines, f"assert list({value}.shape) == {list(pair.expected.shape)}, {value}.shape"]
        if " has the dtype " in problem:
            return [*lines, f"assert {value}.dtype == paddle.{dtype_name(pair.expected)}, {value}.dtype"]
        array = _as_numpy(value, pair.expected)
        given = self._prepared.given
        if name == "gradient_weight" and (given.get("sparse") or given.get("is_sparse")):
            # This gradient holds only the rows that were looked up.
            lines.append(f"rows, dense = {value}.get_selected_rows(), np.zeros(weight.shape)")
            lines, array = [*lines, "np.add.at(dense, rows.rows(), np.array(rows.get_tensor()))"], "dense"
        if self._prepared.random:
            return self._sampling(pair, lines, array)
        lines.append(f"expected = {self._arrays.source(as_array(pair.expected))}")
        if "sign of zero" in problem:
            signs = f"np.signbit({array})[expected == 0], np.signbit(expected)[expected == 0]"
            return [*lines, f'np.testing.assert_array_equal({signs}, "the signs of the zeros")']
        bounds = bounds_for(self._prepared.call, self._frameworks.options)
        atol, rtol = tolerance_for(self._prepared, pair, expected, bounds, self._side.amp)
        if self._request.verdict == "paddle_bitwise" or not (atol or rtol):
            return [*lines, f'np.testing.assert_array_equal({array}, expected, "{name}")']
        # NumPy would work out the tolerance in float16, where it may round to 0.
        wanted = 'expected.astype("float32")' if pair.expected.dtype == torch.float16 else "expected"
        return [*lines, f'np.testing.assert_allclose({array}, {wanted}, {rtol=:.3g}, {atol=:.3g}, err_msg="{name}")']

    def _failed_pair(self) -> tuple[Pair, SideRun]:
        """Return the result or gradient that the detail names, or else the first that differs, and the expected run."""
        prepared, expected = self._prepared, self._expected

        def named(pairs: list[Pair]) -> Pair | None:
            return next((pair for pair in pairs if self._problem.startswith(f"{pair.name} ")), None)

        # Paddle is run only where that is needed, because a line that damages memory may crash this time.
        if not prepared.draw and (pair := named(pairs_of(expected, expected))):
            return pair, expected
        got = self._side.run(prepared, self._backward)
        expected = defined_run(prepared, got, expected, self._frameworks.torch) if prepared.draw else expected
        pairs = pairs_of(got, expected)
        if pair := named(pairs) or next((pair for pair in pairs if not identical(pair)), None):
            return pair, expected
        raise FluxperfError("the line did not fail when it ran again")

    def _sampling(self, pair: Pair, lines: list[str], array: str) -> list[str]:
        """Return the statements that call a random API often, and count its values below the expected quartiles."""
        prepared, side = self._prepared, self._reference or self._frameworks.torch
        calls = min(max(_SAMPLED_ELEMENTS // pair.expected.numel(), _FEWEST_CALLS), _MOST_CALLS)
        runs = (side.run(prepared, pair.backward, seed) for seed in range(calls))
        drawn = [next(one.expected for one in pairs_of(run, run) if one.name == pair.name) for run in runs]
        samples = np.stack([as_array(values).real.astype("float64") for values in drawn])
        limits = np.quantile(samples, [0.25, 0.5, 0.75], axis=0, method="lower")
        # The margin keeps a value that many draws share on one side of its limit, whatever its rounding.
        limits = (limits + 0.02 * np.abs(limits) + 1e-6).astype("float32")
        shares = [round(float((samples <= limit).mean()), 4) for limit in limits]
        draws = calls * max(independent_draws(prepared.name, prepared.given, tuple(pair.expected.shape)), 1)
        return [
            "seen = []",
            f"for _ in range({calls}):",
            *_indented([*lines, f"seen.append({array}.real)"]),
            f"shares = [(np.array(seen) <= limit).mean() for limit in {self._arrays.source(limits)}]",
            f"np.testing.assert_allclose(shares, {shares}, atol={7 / math.sqrt(2 * draws):.2g})",
        ]

    def _repeated_run(self) -> list[str]:
        """Return the statements that check that Paddle gives the same bits each time."""
        backward = not re.search(r"P1P2\b", self._problem)
        lines = [*["paddle.seed(1)"] * self._prepared.random, *self._forward(True)]
        lines += self._gradients(True) if backward else []
        values = f"paddle.utils.flatten({'gradients' if backward else 'result'})"
        lines.append(f"seen.add(tuple(value.numpy().tobytes() for value in {values} if paddle.is_tensor(value)))")
        check = 'assert len(seen) == 1, f"20 runs gave {len(seen)} different results"'
        return ["seen = set()", "for _ in range(20):", *_indented(lines), check]

    def _search_for_nan(self) -> list[str]:
        run = self._side.run(self._prepared)
        for pair in pairs_of(run, run):
            if pair.floating and not pair.got.to(torch.complex128).isfinite().all():
                array = _as_numpy(self._expression(pair), pair.got)
                lines = [*self._forward(True), *(self._gradients(True) if pair.backward else [])]
                return [*lines, f"assert np.isfinite({array}).all(), {array}"]
        raise FluxperfError("the line did not fail when it ran again")

    def _forward(self, values_matter: bool) -> list[str]:
        """Return the statements that make the inputs, and leave the call's result in `result`."""
        prepared, lines = self._prepared, call_lines(self._prepared, self._backward)
        if self._settings.mode == "paddle_cinn" and not self._problem.startswith("Paddle-eager"):
            names = ", ".join(variable_for(prepared.label(spec)) for spec in prepared.tensors)
            backend = "CINN" if paddle.is_compiled_with_cinn() else None
            compiled = f"result = paddle.jit.to_static(call, full_graph=True, backend={backend!r})({names})"
            lines = [f"def call({names}):", *_indented([*lines, "return result"]), compiled]
        if self._side.amp:
            lines = [f'with paddle.amp.auto_cast(dtype="{self._side.amp}"):', *_indented(lines)]
        lines += [f"result = {self._canonical.__name__}(paddle, result)"] if self._canonical else []
        return [*input_lines(prepared, self._arrays, self._backward, values_matter or bool(prepared.draw)), *lines]

    def _gradients(self, values_matter: bool) -> list[str]:
        """Return the statement that leaves the gradients of the differentiable inputs in `gradients`."""
        if not self._outputs:
            return []
        outputs, fed = list[str](), []
        for position, (expression, result) in self._outputs.items():
            # Paddle refuses to differentiate a result that is also an input, or that appears twice.
            is_repeated = any(result is other for _, other in list(self._outputs.values())[: len(outputs)])
            outputs.append(expression + ".clone()" * (result.is_leaf or is_repeated))
            if values_matter:
                dtype = getattr(torch, result.dtype.name.lower())
                fed.append(self._arrays.tensor_source(self._prepared.cotangent(position, result.shape, dtype)))
        inputs = ", ".join(variable_for(label) for label in self._differentiable)
        arguments = f"[{', '.join(outputs)}], [{inputs}]{', fed' * values_matter}, allow_unused=True"
        return [*[f"fed = [{', '.join(fed)}]"] * values_matter, f"gradients = paddle.grad({arguments})"]

    def _expression(self, pair: Pair) -> str:
        """Return the expression for a result or a gradient."""
        if not pair.backward:
            return self._results[_position(pair)][0]
        label = pair.name.removeprefix("the gradient of ")
        return f"gradients[{self._differentiable.index(label)}]"

    def _leaf(self, pair: Pair) -> Any:
        return None if pair.backward else self._results[_position(pair)][1]

    @property
    def _differentiable(self) -> list[str]:
        prepared = self._prepared
        return [prepared.label(spec) for spec in prepared.tensors if prepared.differentiable(spec)]

    @cached_property
    def _results(self) -> list[tuple[str, Any]]:
        """Run Paddle forward, and return each result with the expression that picks it out of `result`."""
        phase.enter("Paddle", "forward")
        self._side.activate()
        if "FLAGS_check_nan_inf" not in self._request.flags:
            paddle.set_flags({"FLAGS_check_nan_inf": False})
        with self._side.mixed_precision():
            result = self._side.call(self._prepared, self._side.leaves(self._prepared, self._backward))()
        result = self._canonical(paddle, result) if self._canonical else result
        flat = self._side.flattened(result)
        found = [("result", result)] if len(flat) == 1 and flat[0] is result else _nested("result", result)
        return [(text + ".to_dense()" * (paddle.is_tensor(leaf) and leaf.is_sparse()), leaf) for text, leaf in found]

    @cached_property
    def _outputs(self) -> dict[int, tuple[str, Any]]:
        """Return the results that the backward pass starts from, by position. Integers count if no float does."""
        recording = {
            position: (text, leaf)
            for position, (text, leaf) in enumerate(self._results)
            if paddle.is_tensor(leaf)
            and not leaf.stop_gradient
            and self._differentiable
            and self._side.export(leaf) is not None
        }
        floating = {key: pair for key, pair in recording.items() if pair[1].is_floating_point() or pair[1].is_complex()}
        return floating or (recording if self._request.verdict == "paddle_crash" else {})

    @cached_property
    def _reference(self) -> Side | None:
        """Return the side that the mode trusts, or None if the expected results are from another machine."""
        sides = {
            "paddle_cinn": replace(self._side, who="eager Paddle"),
            "paddle_custom_device": replace(self._side, device="cpu", who="Paddle on the CPU"),
            "custom_device_vs_gpu": None,
        }
        return sides.get(self._settings.mode, self._frameworks.torch)

    @cached_property
    def _expected(self) -> SideRun:
        side = self._reference
        run = side.run(self._prepared, self._backward) if side else download(self._prepared, self._frameworks)
        self._compared_with = f"; expected values from {run.who}" + f" {torch.__version__}" * (run.who == "Torch")
        return run


def _position(pair: Pair) -> int:
    return 0 if pair.name == "the result" else int(pair.name.removeprefix("result "))


def _nested(expression: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the items of nested lists and tuples, each with its subscripts."""
    if isinstance(value, list | tuple):
        for position, item in enumerate(value):
            yield from _nested(f"{expression}[{position}]", item)
    else:
        yield expression, value


def _as_numpy(expression: str, like: Any) -> str:
    """Return the expression for a Paddle tensor as an array. NumPy has neither bfloat16 nor float8."""
    lacking = torch.is_tensor(like) and numpy_lacks(dtype_name(like))
    return expression + '.astype("float32")' * lacking + ".numpy()"


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
