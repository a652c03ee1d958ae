"""The check of `special_values`. It judges only the elements that have one right value."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import torch

from pytest_fluxperf.workloads.paddle_api.engine import comparing
from pytest_fluxperf.workloads.paddle_api.engine.comparing import Pair
from pytest_fluxperf.workloads.paddle_api.engine.conditioning import RoundingCheck
from pytest_fluxperf.workloads.paddle_api.engine.finite_differences import Ruling, is_refuted
from pytest_fluxperf.workloads.paddle_api.engine.frameworks import Frameworks
from pytest_fluxperf.workloads.paddle_api.engine.prepared_line import PreparedLine
from pytest_fluxperf.workloads.paddle_api.engine.side import Side, SideRun
from pytest_fluxperf.workloads.paddle_api.engine.tolerance import Bounds, bounds_for
from pytest_fluxperf.workloads.paddle_api.engine.torch_side import TorchSide
from pytest_fluxperf.workloads.paddle_api.inputs import special
from pytest_fluxperf.workloads.paddle_api.lines.values import TensorSpec
from pytest_fluxperf.workloads.paddle_api.outcome import Outcome
from pytest_fluxperf.workloads.paddle_api.workers import phase

# IEEE 754 and C fix the sign of a zero that these return.
_SIGNED_ZERO = """abs neg negative copysign sqrt ceil floor trunc round multiply divide reciprocal atan2 sin tan asin
    atan sinh tanh asinh atanh expm1 log1p erf Tensor.__abs__ Tensor.__neg__"""
# These return positions, and nothing says which of two equal elements they name.
_ONLY_POSITIONS = ("argmax", "argmin", "argsort")
_VALUES_AND_POSITIONS = ("topk", "kthvalue", "median", "cummax", "cummin", "max_pool")
# Among equal elements these may send the gradient to any, though moving one element alone shows no kink.
_BY_RANK = ("median", "quantile", "kthvalue", "topk", "sort")


def check_every_draw(prepared: PreparedLine, check: Callable[[PreparedLine], Outcome]) -> Outcome:
    """Check a line, and if it passes, once more for each kind of special values. Report every failure."""
    ordinary = check(prepared)
    if ordinary.verdict != "pass":
        return ordinary
    tried, left, failures = [], [], []
    for other in prepared.special_draws():
        phase.draw(other.draw)
        outcome = check(other)
        if outcome.verdict != "pass":
            failures.append(replace(outcome, draw=other.draw))
            if outcome.verdict not in ("paddle_accuracy", "paddle_error"):
                # The device may be damaged, and only this verdict makes the parent replace the worker.
                return failures[-1]
        elif outcome.detail:
            left.append(outcome.detail)
        else:
            tried.append(other.special_kind)
    if failures:
        return replace(failures[0], detail="; also, ".join(failure.detail for failure in failures))
    said = [f"also tried {', '.join(tried)}"] if tried else [] if left else ["no input takes special values"]
    return replace(ordinary, detail="; ".join([ordinary.detail, *said, *left]))


def judge_special(
    prepared: PreparedLine, frameworks: Frameworks, tested: Side, trusted: Side, backward: bool = True
) -> Outcome:
    """Compare two sides on one kind of special values. A pass has a detail only if nothing could be compared."""
    # A function has no slope at an infinity, and none that can be measured among huge or tiny numbers.
    backward = backward and prepared.special_kind in (special.ZEROS, special.TIES)
    backward = backward and not any(word in prepared.name for word in _BY_RANK)
    got, expected = tested.run(prepared, backward), trusted.run(prepared, backward)
    if got.refusal and got.refusal.kind:
        return Outcome(got.refusal.kind, f"{got.refusal}; with {prepared.special_kind}")
    if refusal := next((run.refusal for run in (got, expected) if run.refused_in("forward")), None):
        # An API may check its values, and an error is not a wrong result.
        return Outcome("pass", f"{prepared.special_kind} not compared: {refusal}")
    if problem := _mismatch(prepared, got, expected, frameworks) or _wrong_zero(prepared, got, expected):
        return Outcome("paddle_accuracy", f"{problem}; with {prepared.special_kind}", got.gradients is not None)
    if got.refusal and not expected.refusal:
        # The API took these values and gave the right results, so it must give their gradients too.
        return Outcome("paddle_error", f"{got.refusal}; {expected.who} ran it; with {prepared.special_kind}")
    return Outcome("pass")


def defined_run(prepared: PreparedLine, got: SideRun, expected: SideRun, side: TorchSide) -> SideRun:
    """Return the expected run, with the values of the run under test wherever no single value is right."""
    exact = replace(side, wide=True).run(prepared, False)
    flushed = side.run(_flushed(prepared), False) if prepared.special_kind == special.DENORMALS else None
    results = list(expected.results)
    for position, pair in enumerate(_results(got, expected)):
        other = flushed.results[position] if flushed and len(flushed.results) == len(results) else None
        if comparing.shape_mismatch(pair, any_float=True):
            # With denormals taken for zeros, `nonzero` has another shape and `bool` another value.
            if flushed and not comparing.shape_mismatch(replace(pair, expected=other)):
                results[position] = pair.got
        elif torch.is_tensor(pair.expected):
            wide = exact.results[position] if len(exact.results) == len(results) else None
            is_open = _undefined(prepared, pair) | ~_close(prepared, replace(pair, got=wide), expected)
            is_open = is_open | _close(prepared, replace(pair, expected=other), expected)
            results[position] = torch.where(is_open, pair.got, pair.expected.to(pair.got.dtype))
    gradients = dict(expected.gradients or {})
    for name, wanted in gradients.items():
        found = (got.gradients or {}).get(name)
        if wanted is not None and not comparing.shape_mismatch(Pair(name, found, wanted)):
            gradients[name] = torch.where(wanted.isfinite(), wanted, found)
    return replace(expected, results=results, gradients=gradients or None)


def _mismatch(prepared: PreparedLine, got: SideRun, expected: SideRun, frameworks: Frameworks) -> str | None:
    """Describe the first result or gradient that is wrong where it is defined, or return None."""
    side, bounds = frameworks.torch, bounds_for(prepared.call, frameworks.options)
    rounding, defined = RoundingCheck(prepared, side, got), None
    for plain in comparing.pairs_of(got, expected):
        limits = comparing.tolerance_for(prepared, plain, expected, bounds, None)
        if plain.floating and bounds.default:
            # The ordinary values have tested the precision, so small results get no tighter limit than 1 does. In a
            # gradient terms cancel often here, so only a gross error counts.
            least = comparing.epsilon_of(prepared, plain, expected, None) ** 0.5 if plain.backward else limits[1] / 2
            limits = max(limits[0], least), limits[1]
        if not (comparing.shape_mismatch(plain, any_float=True) or _differs(plain, *limits)):
            continue
        defined = defined or {p.name: p for p in comparing.pairs_of(got, defined_run(prepared, got, expected, side))}
        pair = defined[plain.name]
        if problem := comparing.shape_mismatch(pair, any_float=True):
            return problem
        if not _differs(pair, *limits):
            continue
        if pair.floating and bounds.default:
            epsilon = comparing.epsilon_of(prepared, pair, expected, None)
            if rounding.explains(pair, epsilon, *limits, _close(prepared, pair, expected)):
                continue
        problem = comparing.value_mismatch(pair, *limits, inputs=_elementwise_inputs(prepared, pair))
        if not pair.backward:
            return problem
        if is_refuted(prepared, side, pair, *limits):
            return f"{problem}; {Ruling.EXPECTED.value.format(expected=expected.who)}"
    return None


def _differs(pair: Pair, atol: float, rtol: float) -> bool:
    return not comparing.identical(pair) and comparing.value_mismatch(pair, atol, rtol) is not None


def _results(got: SideRun, expected: SideRun) -> list[Pair]:
    return [pair for pair in comparing.pairs_of(got, expected) if not pair.backward]


def _close(prepared: PreparedLine, pair: Pair, run: SideRun) -> Any:
    """Return where two values agree within the default tolerance, in the dtype of the expected one."""
    if not (torch.is_tensor(pair.got) and torch.is_tensor(pair.expected) and pair.got.shape == pair.expected.shape):
        return torch.tensor(False)
    got = pair.got.to(pair.expected.dtype)
    if not pair.floating:
        return got == pair.expected
    atol, rtol = comparing.tolerance_for(prepared, pair, run, Bounds(), None)
    wide = torch.complex128 if got.is_complex() else torch.float64
    return torch.isclose(got.to(wide), pair.expected.to(wide), rtol, atol, equal_nan=True)


def _undefined(prepared: PreparedLine, pair: Pair) -> Any:
    """Return where a result has no single right value, whatever the precision."""
    if not pair.floating:
        if prepared.name in _ONLY_POSITIONS and not prepared.given.get("stable"):
            return _name_equal_elements(prepared, pair)
        return torch.tensor(any(word in prepared.name for word in _VALUES_AND_POSITIONS))
    expected = pair.expected.to(torch.complex128)
    if pair.expected.is_complex():
        # C leaves it open which parts of a complex infinity are NaN.
        return ~expected.isfinite()
    if prepared.special_kind == special.LARGEST and (
        not _is_elementwise(prepared) or pair.expected.dtype == torch.float64
    ):
        # The reference may have overflowed on its way, and nothing wider can show that.
        return ~expected.isfinite()
    if prepared.special_kind != special.NAN:
        # A NaN that no input brought is the mark of an undefined operation, such as inf - inf.
        return expected.isnan()
    # Where Torch loses a NaN and Paddle keeps it, Paddle is right, unless the API is there to drop NaN or only copies.
    computes = _is_elementwise(prepared) or prepared.reduces
    return pair.got.isnan() & (computes and not prepared.name.startswith(("nan", "fmax", "fmin")))


def _name_equal_elements(prepared: PreparedLine, pair: Pair) -> Any:
    """Return where two results that are positions name elements with the same value."""
    x, axis = prepared.inputs[prepared.given["x"]], prepared.given["axis"]
    axis = int(prepared.inputs[axis]) if isinstance(axis, TensorSpec) else axis
    x, axis = (x.flatten(), 0) if axis is None or not x.ndim else (x, axis)
    shape = list(x.shape)
    shape[axis] = -1
    inside = (pair.got >= 0) & (pair.got < x.shape[axis])
    ours, theirs = (x.gather(axis, places.long().reshape(shape)) for places in (pair.got * inside, pair.expected))
    return inside & ((ours == theirs) | (ours.isnan() & theirs.isnan())).reshape(inside.shape)


def _flushed(prepared: PreparedLine) -> PreparedLine:
    """Return the line as a device sees it that takes denormal numbers for zeros, which many do."""
    flushed = copy(prepared)
    flushed.inputs = dict(prepared.inputs)
    for spec in prepared.operands:
        values = prepared.inputs[spec]
        flushed.inputs[spec] = values * ~(values.abs() < torch.finfo(values.dtype).tiny)
    return flushed


def _is_elementwise(prepared: PreparedLine) -> bool:
    return bool(prepared.reference and prepared.reference.elementwise)


def _elementwise_inputs(prepared: PreparedLine, pair: Pair) -> dict[str, Any]:
    """Return the inputs by name, if each element of the pair comes from their elements at the same position."""
    if not _is_elementwise(prepared):
        return {}
    fitting = (spec for spec in prepared.tensors if spec.shape == pair.expected.shape)
    return {prepared.label(spec): prepared.inputs[spec] for spec in fitting}


def _wrong_zero(prepared: PreparedLine, got: SideRun, expected: SideRun) -> str | None:
    """Describe the zeros of a result that have the wrong sign, or return None."""
    if prepared.special_kind != special.ZEROS or prepared.name not in _SIGNED_ZERO.split():
        return None
    for pair in _results(got, expected):
        if torch.is_tensor(pair.expected) and pair.expected.is_floating_point():
            wrong = (pair.got == 0) & (pair.expected == 0) & (pair.got.signbit() != pair.expected.signbit())
            if wrong.any():
                where = wrong.nonzero()[0].tolist()
                ours, theirs = (float(values[tuple(where)]) for values in (pair.got, pair.expected))
                count = f"{int(wrong.sum())} of {wrong.numel()} elements"
                return f"{pair.name} has the wrong sign of zero in {count}: at {where} it is {ours}, not {theirs}"
    return None
