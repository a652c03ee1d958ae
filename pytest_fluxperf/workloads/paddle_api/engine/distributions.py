"""Whether two random APIs draw from one distribution. The bounds make a false alarm rarer than one in 1e9."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from pytest_fluxperf.workloads.paddle_api.engine.comparing import Pair, misshapen, pairs_of
from pytest_fluxperf.workloads.paddle_api.engine.side import Trial
from pytest_fluxperf.workloads.paddle_api.engine.subject import Subject
from pytest_fluxperf.workloads.paddle_api.references.sampling import IGNORE_THEIR_INPUT, independent_draws

_WANTED = 2**15
_FEWEST = 256
_USUAL_CALLS = 16
_MOST_ELEMENTS = 2**17
_MOST_SORTED = 2**13
_SIGMAS = 7.0


def distribution_mismatch(
    subject: Subject, pairs: list[Pair], again: Callable[[int], tuple[Trial, Trial]] | None
) -> str | None:
    """`again` runs the line on both sides with another seed."""
    pairs = [pair for pair in pairs if torch.is_tensor(pair.expected) and pair.expected.numel()]
    if not pairs:
        return None
    fewest, most = min(_draws(subject, pair) for pair in pairs), max(pair.expected.numel() for pair in pairs)
    calls = [{pair.name: pair for pair in pairs}]
    for seed in range(1, min(max(min(_WANTED // fewest, _USUAL_CALLS), _FEWEST // fewest), _MOST_ELEMENTS // most)):
        if again is None:
            break
        got, expected = again(seed)
        if got.refusal:
            return f"on a later call {got.refusal}"
        calls.append({pair.name: pair for pair in pairs_of(got, expected)})
    for pair in pairs:
        drawn = [call[pair.name] for call in calls if pair.name in call and not misshapen(call[pair.name], True)]
        got, expected = (torch.stack([getattr(p, side) for p in drawn]) for side in ("got", "expected"))
        if problem := _unlike(subject, pair, got, expected, len(drawn) * _draws(subject, pair)):
            return f"{pair.name} has another distribution: {problem}"
    return None


def _draws(subject: Subject, pair: Pair) -> int:
    return max(independent_draws(subject.name, subject.given, tuple(pair.expected.shape)), 1)


def _unlike(subject: Subject, pair: Pair, got: Any, expected: Any, count: int) -> str | None:
    """Both have a first axis of calls, and hold `count` independent draws."""
    # A rate or a bound is a float32 attribute, whatever the dtype.
    rounding = 4 * max(torch.finfo(got.dtype).eps, 2e-7) if pair.floating else 0
    if (got != got).any() and not (expected != expected).any():
        return "it holds NaN"
    # Evenly spread, and odd so that it falls in step with no axis of the usual sizes.
    step = got.numel() // (2 * _WANTED) | 1
    whole, (got, expected) = got.shape, (_real(values.flatten()[::step]) for values in (got, expected))
    views = {"values": (got, expected)}
    # What each element is drawn around, or what the draw multiplies.
    scales = (
        [subject.cotangent(0, pair.expected.shape, pair.expected.dtype)] if pair.backward else subject.inputs.values()
    )
    scale = next((scale for scale in scales if scale.shape == whole[1:] and scale.is_floating_point()), None)
    if scale is not None and not pair.expected.is_complex() and subject.name not in IGNORE_THEIR_INPUT:
        scale = scale.to(got.device).expand(whole).flatten()[::step].double()
        views["ratios to the input"] = (got / scale).nan_to_num(0, 0, 0), (expected / scale).nan_to_num(0, 0, 0)
        views["distances from the input"] = got - scale, expected - scale
    for name, (ours, theirs) in views.items():
        slack = rounding * (max(float(theirs.abs().median()), 1) + (8 if name.startswith("distances") else 0))
        ours, theirs, draws = ours.flatten(), theirs.flatten(), min(count, len(ours))
        if problem := _gap(ours, theirs, draws, rounding, slack) or _moments(ours, theirs, draws, slack):
            return f"its {name} {problem}"
    return None


def _gap(ours: Any, theirs: Any, count: int, rounding: float, slack: float) -> str | None:
    """Kolmogorov and Smirnov's test, in which values that differ by a rounding are equal."""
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


def _moments(ours: Any, theirs: Any, count: int, slack: float) -> str | None:
    """More sensitive to a shift or a factor. Tails are cut, so that a Cauchy variable has moments too."""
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
    some = values[:: len(values) // _MOST_SORTED | 1]
    # NumPy sorts several times as fast, since it keeps no indices.
    return torch.from_numpy(np.sort(some.numpy())) if some.is_cpu else some.sort().values


def _real(values: Any) -> Any:
    return (torch.view_as_real(values) if values.is_complex() else values).double()
