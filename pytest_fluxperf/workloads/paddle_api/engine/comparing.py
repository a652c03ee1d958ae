"""The comparison of two runs of a line, result by result and gradient by gradient."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from pytest_fluxperf.workloads.paddle_api.engine.prepared_line import PreparedLine
from pytest_fluxperf.workloads.paddle_api.engine.side import SideRun
from pytest_fluxperf.workloads.paddle_api.engine.tolerance import Bounds, relative_tolerance, typical_size

# This many elements are compared at a time, so that the work stays in the cache and takes little memory.
_CHUNK = 2**16


@dataclass(frozen=True)
class Pair:
    """One result or gradient from the run under test, together with the value that is expected."""

    name: str
    got: Any
    expected: Any
    backward: bool = False

    @property
    def floating(self) -> bool:
        expected = self.expected
        return bool(torch.is_tensor(expected) and (expected.is_floating_point() or expected.is_complex()))

    def chunks(self, atol: float = 0) -> Iterator[tuple[int, Any, Any]]:
        """Yield the start index and both values of each chunk, flattened and converted to the widest dtype.

        A chunk is left out if a quick test shows that all its differences are below `atol`.
        """
        wide = torch.complex128 if self.expected.is_complex() else torch.float64 if self.floating else torch.int64
        got, expected = self.got.reshape(-1), self.expected.reshape(-1)
        step = _CHUNK if expected.is_cpu else _CHUNK << 8
        for start in range(0, expected.numel(), step):
            parts = got[start : start + step], expected[start : start + step]
            if not (atol and _surely_within(*parts, atol)):
                yield start, parts[0].to(wide), parts[1].to(wide)


def pairs_of(got: SideRun, expected: SideRun) -> list[Pair]:
    """Pair each result and gradient of one run with the same one of the other run."""
    if len(got.results) != len(expected.results):
        return [Pair("the number of results", len(got.results), len(expected.results))]
    several = len(got.results) > 1
    both = enumerate(zip(got.results, expected.results, strict=True))
    pairs = [Pair(f"result {position}" if several else "the result", *values) for position, values in both]
    for name, wanted in (expected.gradients or {}).items() if not got.refusal else ():
        found = (got.gradients or {}).get(name)
        if wanted is not None:
            # A missing gradient means the same as a gradient of zeros.
            found = torch.zeros_like(wanted) if found is None and not (wanted != 0).any() else found
            pairs.append(Pair(f"the gradient of {name}", found, wanted, True))
        elif found is not None:
            pairs.append(Pair(f"the gradient of {name}", found, torch.zeros_like(found), True))
    return pairs


def shape_mismatch(pair: Pair, any_float: bool = False) -> str | None:
    """Describe how the two values differ in type, shape or dtype, or return None if they do not.

    Values that are not tensors are compared in full. With `any_float`, two floating dtypes count as the same.
    """
    got, expected = pair.got, pair.expected
    if not (torch.is_tensor(got) and torch.is_tensor(expected)):
        return None if _same_plain(got, expected) else f"{pair.name} is {_describe(got)}, not {_describe(expected)}"
    if got.shape != expected.shape:
        return f"{pair.name} has the shape {list(got.shape)}, not {list(expected.shape)}"
    if got.dtype != expected.dtype and not (any_float and got.is_floating_point() and expected.is_floating_point()):
        return f"{pair.name} has the dtype {dtype_name(got)}, not {dtype_name(expected)}"
    return None


def epsilon_of(prepared: PreparedLine, pair: Pair, run: SideRun, amp: str | None) -> float:
    """Return the machine epsilon of the least precise dtype that the value may have passed through."""
    dtypes = {pair.expected.dtype, *(getattr(torch, spec.dtype) for spec in prepared.operands)}
    dtypes |= {result.dtype for result in run.results if torch.is_tensor(result)} if pair.backward else set()
    dtypes |= {getattr(torch, amp)} if amp and pair.expected.dtype != torch.float64 else set()
    return float(max(torch.finfo(dtype).eps for dtype in dtypes if dtype.is_floating_point or dtype.is_complex))


def tolerance_for(
    prepared: PreparedLine, pair: Pair, run: SideRun, bounds: Bounds, amp: str | None
) -> tuple[float, float]:
    """Return the `(atol, rtol)` for a pair. Both are 0 for integers and booleans, which must be exact."""
    if not pair.floating:
        return 0, 0
    reduces, size = prepared.reduces, max(pair.expected.numel(), 1)
    sizes = [spec.size for spec in prepared.tensors] if reduces else []
    sizes += [result.numel() for result in run.results if torch.is_tensor(result)] if pair.backward else []
    lengths = [length for spec in prepared.tensors for length in spec.shape] if reduces else []
    # The shapes do not show the steps inside a convolution or a decomposition, so assume at least 256 terms.
    terms = max([256 if reduces else 1, *lengths, *(count / size for count in sizes)])
    rtol = relative_tolerance(epsilon_of(prepared, pair, run, amp), terms)
    scale = typical_size(pair.expected, reduces or pair.backward)
    # Below the smallest normal number a dtype has fewer digits, or a kernel flushes to zero.
    atol = rtol / 2 * (scale if reduces or pair.backward else min(scale, 1)) + _smallest_atol(pair.expected.dtype)
    return atol if bounds.atol is None else bounds.atol, rtol if bounds.rtol is None else bounds.rtol


def identical(pair: Pair) -> bool:
    """Return whether a quick test for equality shows that the values need no further comparison."""
    if not torch.is_tensor(pair.expected):
        return True
    return bool(
        pair.got.dtype == pair.expected.dtype and pair.got.dtype.itemsize > 1 and torch.equal(pair.got, pair.expected)
    )


def value_mismatch(
    pair: Pair, atol: float, rtol: float, slack: Any = None, inputs: dict[str, Any] | None = None
) -> str | None:
    """Describe how the values differ beyond the tolerance, or return None if they do not.

    NaN equals NaN, and an infinity equals only itself. `slack` is an extra tolerance for each element. The text also
    gives the values of `inputs` at the worst element.
    """
    count, worst = 0, (-1.0, "")
    for start, got, expected in pair.chunks(atol):
        limit = (rtol * expected.abs()).add_(atol)
        limit = limit if slack is None else limit + slack.reshape(-1)[start : start + len(got)]
        error = (got - expected).abs()
        # An expected infinity makes the maximum NaN, so such a chunk goes on to the full comparison below.
        if (error - limit).max() <= 0 if pair.floating else torch.equal(got, expected):
            continue
        close = (error <= limit) & expected.isfinite() if pair.floating else got == expected
        wrong = ~(close | (got == expected) | (got.isnan() & expected.isnan()))
        count += int(wrong.sum())
        excess = torch.where(wrong, (error - limit).double().nan_to_num(math.inf).clamp(min=0), -1)
        at = int(excess.argmax())
        where = [int(index) for index in torch.unravel_index(torch.tensor(start + at), pair.expected.shape or (1,))]
        shown = told_apart(got[at].item(), expected[at].item())
        given = [f"{name} is {values.flatten()[start + at].item():.9g}" for name, values in (inputs or {}).items()]
        text = f"at {where} it is {shown[0]}, not {shown[1]}" + (f", where {' and '.join(given)}" if given else "")
        worst = max(worst, (float(excess[at]), text))
    if not count:
        return None
    within = f" (atol {atol:.2g}, rtol {rtol:.2g})" if pair.floating else ""
    return f"{pair.name} differs in {count} of {pair.expected.numel()} elements{within}: {worst[1]}"


def told_apart(one: complex, other: complex) -> tuple[str, str]:
    """Return two numbers as text: integers in full, and floats with 10 digits, or as many more as show a difference."""
    if isinstance(one, int):
        return str(one), str(other)
    # 17 digits tell any two float64 numbers apart.
    digits = next((count for count in range(10, 17) if f"{one:.{count - 1}g}" != f"{other:.{count - 1}g}"), 17)
    return f"{one:.{digits}g}", f"{other:.{digits}g}"


def largest_errors(pairs: list[Pair]) -> dict[str, Any]:
    """Return the dtype and the largest absolute and relative errors, as columns of `tol.csv` and `stable.csv`."""
    tensors = [pair for pair in pairs if torch.is_tensor(pair.expected)]
    absolute = share = 0.0
    for pair in tensors:
        for _, got, expected in pair.chunks():
            same = (got == expected) | (got.isnan() & expected.isnan())
            error = torch.where(same, 0, (got - expected).abs().double().nan_to_num(math.inf, math.inf))
            absolute = max(absolute, float(error.max()))
            share = max(share, float(torch.where(same, 0, error / expected.abs()).nan_to_num(math.inf, math.inf).max()))
    return {
        "dtype": dtype_name(tensors[0].expected) if tensors else "",
        "max_abs_diff": absolute,
        "max_rel_diff": share,
    }


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _surely_within(got: Any, expected: Any, atol: float) -> bool:
    """Return whether a subtraction in the values' own dtype shows that they are within `atol`. NaN never is."""
    # Torch cannot subtract in float8. The margin of 1% is more than the rounding error of any other dtype.
    return got.dtype == expected.dtype and got.itemsize > 1 and float((got - expected).abs().max()) < 0.99 * atol


def _smallest_atol(dtype: Any) -> float:
    """Return the absolute error that is always allowed, because the dtype cannot hold smaller values precisely."""
    info = torch.finfo(dtype)
    return float(info.tiny * (info.eps if info.tiny > 1e-30 else 1))


def _same_plain(got: Any, expected: Any) -> bool:
    """Return whether two values that are not tensors have the same type and value. NaN equals NaN."""
    if isinstance(got, list | tuple) and isinstance(expected, list | tuple):
        kinds = {*map(type, got), *map(type, expected)}
        if len(kinds) == 1 and kinds <= {bool, int, float} and got == expected:
            return True
        return len(got) == len(expected) and all(map(_same_plain, got, expected))
    if torch.is_tensor(got) or torch.is_tensor(expected) or type(got) is not type(expected):
        return False
    return bool(got == expected or (got != got and expected != expected))


def _describe(value: Any) -> str:
    if torch.is_tensor(value):
        return f"a {dtype_name(value)} tensor of the shape {list(value.shape)}"
    return "missing" if value is None else repr(value)[:100]
