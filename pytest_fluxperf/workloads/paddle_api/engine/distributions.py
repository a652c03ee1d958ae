"""The test of whether two random APIs draw from the same distribution. A false alarm is rarer than one in 1e9."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from pytest_fluxperf.workloads.paddle_api.engine.comparing import Pair, pairs_of, shape_mismatch
from pytest_fluxperf.workloads.paddle_api.engine.prepared_line import PreparedLine
from pytest_fluxperf.workloads.paddle_api.engine.side import SideRun
from pytest_fluxperf.workloads.paddle_api.references.sampling import IGNORE_THEIR_INPUT, independent_draws

# A line is called until it has the wanted draws, but at most `_USUAL_CALLS` times, unless it would then have fewer than
# `_MIN_DRAWS`. No further call is made that would bring a result's elements above `_MAX_ELEMENTS`.
_WANTED_DRAWS = 2**15
_MIN_DRAWS = 256
_USUAL_CALLS = 16
_MAX_ELEMENTS = 2**17
_MAX_SORTED = 2**13
_SIGMAS = 7.0


def distribution_mismatch(
    prepared: PreparedLine, pairs: list[Pair], rerun: Callable[[int], tuple[SideRun, SideRun]] | None
) -> str | None:
    """Describe how the distributions of the results differ, or return None if they agree.

    `rerun` runs the line on both sides with another seed, to get more samples.
    """
    pairs = [pair for pair in pairs if torch.is_tensor(pair.expected) and pair.expected.numel()]
    if not pairs:
        return None
    fewest, most = min(_draw_count(prepared, pair) for pair in pairs), max(pair.expected.numel() for pair in pairs)
    calls = [{pair.name: pair for pair in pairs}]
    count = min(max(min(_WANTED_DRAWS // fewest, _USUAL_CALLS), _MIN_DRAWS // fewest), _MAX_ELEMENTS // most)
    for got, expected in map(rerun, range(1, count)) if rerun else ():
        if got.refusal:
            return f"on a later call {got.refusal}"
        calls.append({pair.name: pair for pair in pairs_of(got, expected)})
    for pair in pairs:
        drawn = [call[pair.name] for call in calls if pair.name in call and not shape_mismatch(call[pair.name], True)]
        got, expected = (torch.stack([getattr(p, side) for p in drawn]) for side in ("got", "expected"))
        if problem := _sample_mismatch(prepared, pair, got, expected, len(drawn) * _draw_count(prepared, pair)):
            return f"{pair.name} has another distribution: {problem}"
    return None


def _draw_count(prepared: PreparedLine, pair: Pair) -> int:
    return max(independent_draws(prepared.name, prepared.given, tuple(pair.expected.shape)), 1)


def _sample_mismatch(prepared: PreparedLine, pair: Pair, got: Any, expected: Any, count: int) -> str | None:
    """Describe how two samples differ, or return None. Each has one row per call, and `count` independent draws."""
    # Paddle stores a rate or a bound as a float32 attribute, whatever the dtype of the tensor.
    rounding = 4 * max(torch.finfo(got.dtype).eps, 2e-7) if pair.floating else 0
    if (got != got).any() and not (expected != expected).any():
        return "it holds NaN"
    # Take evenly spaced elements. The step is odd, so that it does not line up with an axis of a usual size.
    step = got.numel() // (2 * _WANTED_DRAWS) | 1
    shape, (got, expected) = got.shape, (_real(values.flatten()[::step]) for values in (got, expected))
    views = {"values": (got, expected)}
    # Find the tensor that each element is drawn around, or that each draw is multiplied by.
    scales = (
        [prepared.cotangent(0, pair.expected.shape, pair.expected.dtype)] if pair.backward else prepared.inputs.values()
    )
    scale = next((scale for scale in scales if scale.shape == shape[1:] and scale.is_floating_point()), None)
    if scale is not None and not pair.expected.is_complex() and prepared.name not in IGNORE_THEIR_INPUT:
        scale = scale.to(got.device).expand(shape).flatten()[::step].double()
        views["ratios to the input"] = (got / scale).nan_to_num(0, 0, 0), (expected / scale).nan_to_num(0, 0, 0)
        views["distances from the input"] = got - scale, expected - scale
    for name, (ours, theirs) in views.items():
        slack = rounding * (max(float(theirs.abs().median()), 1) + (8 if name.startswith("distances") else 0))
        ours, theirs, draws = ours.flatten(), theirs.flatten(), min(count, len(ours))
        if problem := _ks_test(ours, theirs, draws, rounding, slack) or _moment_test(ours, theirs, draws, slack):
            return f"its {name} {problem}"
    return None


def _ks_test(ours: Any, theirs: Any, count: int, rounding: float, slack: float) -> str | None:
    """Run the Kolmogorov-Smirnov test, and describe a failure. Values within a rounding error count as equal."""
    ours, theirs = _sorted_sample(ours), _sorted_sample(theirs)
    count = min(count, len(ours))
    points = torch.cat([values[:: max(len(values) // 512, 1)] for values in (ours, theirs)])
    beyond = points + rounding * points.abs() + slack
    leads = [
        torch.searchsorted(a, points, right=True) - torch.searchsorted(b, beyond, right=True)
        for a, b in ((ours, theirs), (theirs, ours))
    ]
    gap, limit = float(torch.cat(leads).max()) / len(ours), _SIGMAS / math.sqrt(2 * count)
    return f"are {gap:.1%} apart in their cumulative shares, where chance allows {limit:.1%}" if gap > limit else None


def _moment_test(ours: Any, theirs: Any, count: int, slack: float) -> str | None:
    """Compare the mean and the spread, and describe a difference. This finds a shift or a factor more easily.

    The tails are clipped first, so that a Cauchy distribution has a mean and a spread too.
    """
    if count < 1000:
        return None
    ordered = _sorted_sample(theirs)
    low, middle, high = (ordered[int(share * (len(ordered) - 1))] for share in (0.01, 0.5, 0.99))
    ours, theirs = ours.clamp(low, high), theirs.clamp(low, high)
    for name, a, b in (("mean", ours, theirs), ("spread", (ours - middle).abs(), (theirs - middle).abs())):
        if abs(a.mean() - b.mean()) > _SIGMAS * math.sqrt((a.var() + b.var()) / count) + 2 * slack:
            return f"have the {name} {float(a.mean()):.4g}, not {float(b.mean()):.4g}"
    return None


def _sorted_sample(values: Any) -> Any:
    some = values[:: len(values) // _MAX_SORTED | 1]
    # NumPy sorts several times as fast, since it keeps no indices.
    return torch.from_numpy(np.sort(some.numpy())) if some.is_cpu else some.sort().values


def _real(values: Any) -> Any:
    return (torch.view_as_real(values) if values.is_complex() else values).double()
