"""The checks. Each is a function from values to a `Check`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pytest_fluxperf.cases.values import Direction, Tolerance
from pytest_fluxperf.errors import Failure
from pytest_fluxperf.gate.baselines.model import Curve
from pytest_fluxperf.gate.curve import Band, CurveComparison, curve_of
from pytest_fluxperf.gate.faults.dead_run import is_gradient_norm
from pytest_fluxperf.gate.verdict import Check
from pytest_fluxperf.metrics.measurement import LONGEST_TAIL, mean
from pytest_fluxperf.metrics.readings import ItemStatus, SelfCheck, Series
from pytest_fluxperf.metrics.speed import Speed
from pytest_fluxperf.wording import counted, duration, number

_MOST_LISTED = 10


def check_figure(
    metric: str,
    measured: float,
    baseline: float,
    tolerance: Tolerance,
    failure: Failure,
    better: Direction = None,
    width: float | None = None,
) -> Check:
    """Check that a figure is within the tolerance of its baseline. It may move freely in the `better` direction."""
    width = tolerance.width(baseline) if width is None else width
    lowest = None if better == "lower" else baseline - width
    highest = None if better == "higher" else baseline + width
    bounds = Check(metric, None, baseline, None, False, failure, lowest, highest, _in_words(tolerance, better))
    return bounds.with_measured(measured)


def check_left_out_time(speed: Speed, baseline: float, tolerance: Tolerance) -> Check:
    """Check that the warm-up and the stalls, which the throughput leaves out, do not hide a slowdown.

    They vary more than the steps do. So they may take half as long again as the baseline's, and beyond that a tenth
    of the run's time plus the tolerance of the throughput.
    """
    width = baseline / 2 + speed.usual_seconds * (0.1 + tolerance.width(speed.throughput) / (speed.throughput or 1))
    check = check_figure("left_out_seconds", speed.left_out_seconds, baseline, tolerance, "throughput", "lower", width)
    headline = (
        f"loses {duration(speed.left_out_seconds)} to its warm-up and stalls, and its baseline {duration(baseline)}"
    )
    return replace(check, allowed=f"+{duration(width)}", headline=headline)


def check_final_loss(
    measured: float, baseline: float, tolerance: Tolerance, loss: Series, curve: Curve | None, tail: int
) -> Check:
    """Check the mean loss of the last steps. One noisy step among them is forgiven."""
    band = Band.around(curve, tolerance)
    check = check_figure(
        "final_loss", measured, baseline, tolerance, "loss", tolerance.direction(), band.width(baseline)
    )
    if check.passed or curve is None:
        return check
    # Compare again, over the steps that both have, and without the one step that differs most.
    last = curve.points[-1][0]
    own = [point for point in curve.points if len(point) == 2 and point[0] > last - tail]
    pairs = [(value, point[1]) for point in own if (value := loss.at(point[0])) is not None]
    reported = len(loss.between(loss.steps[-1] - tail + 1, loss.steps[-1]))
    detail = f"compared over the {counted(len(pairs), 'step')} that both logged"
    if len(pairs) == len(own) == reported:
        if len(pairs) < 2 or tolerance.exact:
            return check
        pairs.remove(max(pairs, key=lambda pair: abs(pair[0] - pair[1])))
        detail = "within its limit once one noisy step is left out"
    elif not pairs or any(len(point) == 4 and point[0] > last - tail for point in curve.points):
        return check
    ours, theirs = (mean(column) for column in zip(*pairs, strict=True))
    return replace(check, passed=True, detail=detail) if band.distance(ours, theirs) <= band.width(theirs) else check


def check_curve(name: str, series: Series, curve: Curve, tolerance: Tolerance) -> Check:
    """Check that a series stays in the band around the baseline's curve."""
    failure: Failure = "loss" if name == "loss" else "accuracy"
    band = Band.around(curve, tolerance)
    comparison = CurveComparison(curve, band)
    comparison.follow(series)
    allowed = _in_words(tolerance, tolerance.direction())
    check = Check(f"{name}_curve", None, None, None, True, failure, allowed=allowed)
    # With too few points to tell noise from a fault, all must be inside.
    pair = comparison.left_at or (comparison.outside[0] if 0 < len(comparison.outside) == comparison.matched else None)
    if pair:
        found = check_figure(
            check.metric,
            pair.measured,
            pair.baseline,
            tolerance,
            failure,
            tolerance.direction(),
            band.width(pair.baseline),
        )
        span = f" (the mean of steps {pair.first} to {pair.step})" if pair.first != pair.step else ""
        show = repr if tolerance.exact else number
        values = f"{show(pair.measured)} against {show(pair.baseline)}{span}"
        return replace(
            found, passed=False, step=pair.step, detail=f"the {name} leaves the band at step {pair.step}: {values}"
        )
    if not comparison.matched:
        detail = f"the run and its baseline have no step with a {name} in common; log the same steps, or record again"
        return replace(check, passed=False, detail=detail)
    own = curve_of(series) if tolerance.exact and curve.digest and not tolerance.direction() else None
    if own and own.count == curve.count and own.digest != curve.digest:
        detail = f"the {name} differs from the baseline's at a step between the points that the baseline keeps"
        return replace(check, passed=False, detail=detail)
    return check


def check_last_value(name: str, series: Series, curve: Curve, tolerance: Tolerance, is_dense: bool) -> list[Check]:
    """Check the value at which a series ends. One value cannot fail a curve, but the last accuracy is the result.

    A series that `is_dense` has a value at nearly every step, and may be noisy. Its last value may therefore be twice
    as far from the baseline as any of the values just before it.
    """
    step, baseline = curve.points[-1][:2]
    measured, band = series.at(step), Band.around(curve, tolerance)
    # The curve has no point for a gradient norm that overflowed, and the run's own overflow may be at another step.
    if is_dense and measured is not None and not math.isfinite(measured) and is_gradient_norm(name):
        return []
    if measured is None:
        step, measured = series.steps[-1], series.values[-1]
    earlier = ((series.at(point[0]), point[1]) for point in curve.points[-LONGEST_TAIL:-1] if is_dense)
    noise = max((abs(ours - theirs) for ours, theirs in earlier if ours is not None and math.isfinite(ours)), default=0)
    width = max(band.width(baseline), 2 * noise)
    check = check_figure(f"{name}_last", measured, baseline, tolerance, "accuracy", tolerance.direction(), width)
    return [replace(check, headline=f"the {name} ends at {number(measured)}, and its baseline at {number(baseline)}")]


def fewer_samples(samples: Series, baseline: float, deviation: float) -> list[Check]:
    """Return a failed check if the steps have fewer samples than the baseline's, which may well make them as quick.

    `deviation` is how much the baseline's steps differed from each other.
    """
    measured = mean(samples.values)
    width = max(baseline / 100, 3 * deviation * math.sqrt(2 / len(samples)))
    check = check_figure(
        "samples_per_step", measured, baseline, Tolerance(abs=float(f"{width:.2g}")), "accuracy", "higher"
    )
    headline = f"trains on {number(measured)} samples a step, and its baseline on {number(baseline)}"
    detail = "The batch has shrunk, perhaps because the script fell back to a smaller one when it ran out of memory."
    return [] if check.passed else [replace(check, headline=headline, detail=detail)]


def is_much_longer(seconds: float, baseline: float) -> bool:
    """Return whether a run took twice as long as its baseline, and also 5 seconds more, to the nearest second."""
    return seconds >= 2 * baseline and round(seconds - baseline) >= 5


def check_outputs(measured: Mapping[str, str], baseline: Mapping[str, str]) -> Check:
    """Check that the outputs equal the baseline's."""
    differences = [
        f"{name}: {measured[name][:300]!r}, and the baseline has {value[:300]!r}"
        if name in measured
        else f"{name}: missing from this run"
        for name, value in baseline.items()
        if measured.get(name) != value
    ]
    differences += [f"{name}: not in the baseline" for name in measured if name not in baseline]
    same = sum(measured.get(name) == value for name, value in baseline.items())
    return Check(
        "outputs",
        same,
        len(baseline),
        len(baseline),
        not differences,
        "accuracy",
        allowed="exact",
        detail=listed(differences),
    )


def check_item_statuses(measured: Mapping[str, ItemStatus], baseline: Mapping[str, str]) -> tuple[Check, list[str]]:
    """Check that no item has lost its pass, and that none fails in a new way.

    Also return a warning about the items that have been fixed.
    """
    broken = [f"{name}: pass -> missing" for name, old in baseline.items() if old == "pass" and name not in measured]
    known, fixed = [], []
    for name, now in measured.items():
        old = baseline.get(name)
        if now.value != old and (old == "pass" or now.failed):
            broken.append(f"{name}: {old or 'new'} -> {now.value}" + (f" ({now.detail})" if now.detail else ""))
        elif now.failed:
            known.append(f"{name}: {old}")
        elif now.value == "pass" and old not in (None, "pass"):
            fixed.append(f"{name}: {old} -> pass")
    passes = sum(status.value == "pass" for status in measured.values())
    before = sum(value == "pass" for value in baseline.values())
    detail = listed(broken) or (f"{counted(len(known), 'known failure')}\n{listed(known)}" if known else "")
    notes = [f"{len(fixed)} fixed since the baseline; record it to protect them\n{listed(fixed)}"] if fixed else []
    return Check("verdicts", passes, before, before, not broken, "accuracy", allowed="none lost", detail=detail), notes


def own_checks(checks: Mapping[str, SelfCheck]) -> list[Check]:
    """Return the checks that the program made itself."""
    return [
        Check(name, None, None, None, check.passed, "accuracy", detail=check.detail) for name, check in checks.items()
    ]


def _in_words(tolerance: Tolerance, better: Direction) -> str:
    return ("" if tolerance.exact else {"higher": "-", "lower": "+", None: "±"}[better]) + str(tolerance)


def listed(lines: Sequence[str]) -> str:
    """Join the first few lines, and say how many more there are."""
    more = [f"and {len(lines) - _MOST_LISTED} more"] if len(lines) > _MOST_LISTED else []
    return "\n".join([*(line[:1000] for line in lines[:_MOST_LISTED]), *more])
