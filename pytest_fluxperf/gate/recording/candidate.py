"""Works out the baseline that a case's runs would give."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import median, median_low
from typing import Any

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.values import Model, Tolerance
from pytest_fluxperf.cases.workload import unit_of
from pytest_fluxperf.gate.attempts import Attempt, counted_attempts, weights_repeat
from pytest_fluxperf.gate.baselines.model import Curve, Figures, settings_of
from pytest_fluxperf.gate.baselines.shortening import speed_profile
from pytest_fluxperf.gate.baselines.store import BaselineMatch
from pytest_fluxperf.gate.checks import check_curve
from pytest_fluxperf.gate.curve import Band, curve_of
from pytest_fluxperf.gate.faults.coverage import BUILT_IN, unrecordable_weights
from pytest_fluxperf.gate.metric_rules import is_gated_series, rules_for
from pytest_fluxperf.gate.recording.first_look import first_look
from pytest_fluxperf.gate.weights import Fingerprint
from pytest_fluxperf.metrics.measurement import Measurement, mean
from pytest_fluxperf.metrics.readings import Series
from pytest_fluxperf.wording import number

_SUGGESTIONS = (0.001, 0.005, 0.01, 0.02, 0.03, 0.05, 0.08, 0.1, 0.15, 0.2, 0.3, 0.5)


class Candidate(Model):
    """The baseline that a run would give. A result holds it, so it can be accepted with no retraining."""

    platform: str
    """The folder to write to."""
    settings: dict[str, Any]
    unit: str
    figures: Figures
    tolerances: dict[str, Tolerance | None]
    """The tolerances of `throughput`, `loss`, `memory` and each further name."""
    hardware_bound: tuple[str, ...] = ()
    """The metrics and curves that a baseline for any hardware leaves out."""
    notes: tuple[str, ...] = ()
    """What the run showed, and what to put in the case. It is printed if this becomes the case's first baseline."""


def can_be_recorded(case: Case, match: BaselineMatch) -> bool:
    """Return False for a case that the command line has changed, unless a baseline for just that case exists."""
    return not case.origin.overridden or (match.figures is not None and not case.origin.shortened)


def candidate_of(case: Case, attempts: Sequence[Attempt]) -> Candidate | None:
    """Return the candidate of the attempts, or None unless every run was sound and passed its own checks."""
    counted = counted_attempts(attempts)
    timed = [attempt.run.measurement for attempt in counted if attempt.verdict.complete]
    if not timed or len(timed) < len(counted) or not all(c.passed for run in timed for c in run.checks.values()):
        return None
    if not attempts[-1].verdict.complete or unrecordable_weights(counted[0].run):
        return None
    match = counted[0].match
    if not can_be_recorded(case, match) or counted[0].verdict.partial:
        return None
    whole = [attempt.run for attempt in counted if attempt.purpose != "confirm"]
    duration = round(median(run.end.seconds for run in whole), 2)
    candidate = candidate_for(case, match.platform, [run.measurement for run in whole], timed, duration)
    sampled = max(filter(None, (run.sampled_memory_bytes for run in whole)), default=None)
    figures = candidate.figures.model_copy(update={"sampled_memory_bytes": sampled, "weights": _weights(attempts)})
    return candidate.model_copy(
        update={"figures": figures, "notes": first_look(case, whole[0].measurement, whole[0].steps_log)}
    )


def candidate_for(
    case: Case, platform: str, whole: Sequence[Measurement], timed: Sequence[Measurement], duration: float | None
) -> Candidate:
    """Return the candidate of some measurements.

    `whole` are the runs that went to their end. `timed` has those, and the runs that were stopped at the end of the
    window.
    """
    figures = figures_of(case, whole, timed, duration)
    rules = rules_for(case, {*figures.metrics, *figures.curves} - {"loss"})
    built_in = {name: case.tolerance_for(name) for name in BUILT_IN}
    return Candidate(
        platform=platform,
        settings=settings_of(case),
        unit=unit_of(case),
        figures=figures,
        tolerances={**built_in, **{name: rule.tolerance for name, rule in rules.items()}},
        hardware_bound=tuple(name for name, rule in rules.items() if not rule.portable),
    )


def figures_of(
    case: Case, whole: Sequence[Measurement], timed: Sequence[Measurement], duration: float | None
) -> Figures:
    """Return the figures that a baseline would hold of these measurements."""
    typical = _typical(whole)
    gated = [name for name in typical.series if name == "loss" or is_gated_series(case, name)]
    rules, seconds, samples = (
        rules_for(case, typical.metrics),
        typical.series.get("seconds"),
        typical.series.get("samples"),
    )
    curves = {name: curve for name in gated if (curve := curve_of(typical.series[name]))}
    loss = typical.series.get("loss")
    lacks_first_step = "loss" in curves and len(curves["loss"].points[0]) == 4
    return Figures(
        method=typical.method,
        throughput=tuple(_short(m.throughput) for m in timed if m.throughput),
        speed_profile=speed_profile(case, whole),
        left_out_seconds=round(max((run.speed.left_out_seconds for run in timed if run.speed), default=0.0), 3),
        first_loss=(loss.steps[0], loss.values[0]) if loss and lacks_first_step else None,
        final_loss=typical.final_loss,
        peak_memory_bytes=max(filter(None, (run.peak_memory_bytes for run in whole)), default=None),
        duration_seconds=duration,
        first_step=typical.first_step,
        last_step=typical.last_step,
        timed_steps=(seconds.steps[0], seconds.steps[-1], len(seconds)) if seconds else None,
        samples_per_step=_mean_and_deviation(samples.values) if samples else None,
        checks=tuple(typical.checks),
        metrics={
            name: value if rules[name].portable else _short(median(m.metrics[name] for m in timed if name in m.metrics))
            for name, value in typical.metrics.items()
        },
        outputs=dict(typical.outputs),
        verdicts={name: status.value for name, status in typical.item_statuses.items()},
        curves=curves,
    )


def noise_warnings(candidate: Candidate, attempts: Sequence[Attempt]) -> Iterator[str]:
    """Yield a warning wherever the runs of one baseline differ by more than a tolerance allows.

    No tolerance is ever widened.
    """
    runs = [attempt.run.measurement for attempt in counted_attempts(attempts)]
    if len(runs) < 2:
        return
    figures: dict[str, list[float | None]] = {
        "throughput": [run.throughput for run in runs],
        "memory": [run.peak_memory_bytes for run in runs],
        "loss": [run.final_loss for run in runs],
        **{name: [run.metrics.get(name) for run in runs] for name in candidate.figures.metrics},
    }
    for name, tolerance in candidate.tolerances.items():
        values = [value for value in figures.get(name, ()) if value is not None]
        series = [run.series[name] for run in runs if name in run.series]
        holds = partial(_holds, values, series, candidate.figures.curves.get(name))
        if tolerance and not holds(tolerance):
            # With a quarter to spare, since a few runs do not show the whole spread.
            wider = next((f"{rel * 100:g}%" for rel in _SUGGESTIONS if holds(Tolerance(rel=rel / 1.25))), "off")
            between = f" from {number(min(values))} to {number(max(values))}" if len(set(values)) > 1 else ""
            yield (
                f"{name} varies{between} over {len(runs)} runs, so its tolerance of {tolerance} is tighter than "
                f"the noise; steady the run, or set 'tolerance: {{{name}: {wider}}}'"
            )
    if any(dict(run.outputs) != candidate.figures.outputs for run in runs):
        yield f"the outputs differ between the {len(runs)} runs, and must equal the baseline's; seed the run"


def _weights(attempts: Sequence[Attempt]) -> Fingerprint | None:
    """Return the first run's fingerprint. Where no run shows whether it repeats, the old baseline's answer stays."""
    first = counted_attempts(attempts)[0]
    recorded, repeats = first.match.baseline and first.match.baseline.weights, weights_repeat(attempts)
    repeats = bool(recorded and recorded.repeats) if repeats is None else repeats
    return first.run.fingerprint and first.run.fingerprint.model_copy(update={"repeats": repeats})


def _holds(values: Sequence[float], series: Sequence[Series], curve: Curve | None, tolerance: Tolerance) -> bool:
    """Return whether the tolerance is wide enough for all these runs."""
    if values and max(values) - min(values) > Band.around(curve, tolerance).width(median(values)):
        return False
    return curve is None or all(check_curve("", one, curve, tolerance).passed for one in series)


def _typical(runs: Sequence[Measurement]) -> Measurement:
    """Return the run with the middle final loss."""
    middle = median_low(run.final_loss or 0.0 for run in runs)
    return next(run for run in runs if (run.final_loss or 0.0) == middle)


def _mean_and_deviation(values: Sequence[float]) -> tuple[float, float]:
    centre = mean(values)
    return _short(centre), float(f"{math.sqrt(mean([(value - centre) ** 2 for value in values])):.3g}")


def _short(value: float) -> float:
    return float(f"{value:.6g}")
