"""Cuts a baseline down to its first steps, for a run that `--fluxperf-set stop_after=N` ends early."""

from bisect import bisect_left
from collections.abc import Sequence
from statistics import median

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.gate.baselines.model import Curve, Figures
from pytest_fluxperf.gate.weights import reported_by
from pytest_fluxperf.metrics.measurement import Measurement
from pytest_fluxperf.metrics.speed import speed_of

_PROFILE_STEPS = [factor * 10**power for power in range(1, 5) for factor in (1, 2, 4, 7)]


def first_steps_of(figures: Figures, case: Case, last: int) -> Figures:
    """Return the figures up to step `last`. Those that a run reports only at its end are left out."""
    # The baseline's speed says nothing about the steps before its window.
    has_speed = figures.throughput and not case.origin.lost_its_window
    share = _speed_share(figures, case, last) if has_speed else 1.0
    return Figures(
        method=figures.method,
        throughput=tuple(speed * share for speed in figures.throughput) if has_speed else (),
        left_out_seconds=figures.left_out_seconds,
        peak_memory_bytes=figures.peak_memory_bytes,
        sampled_memory_bytes=figures.sampled_memory_bytes,
        weights=figures.weights if figures.weights and reported_by(figures.weights) <= last else None,
        first_loss=figures.first_loss,
        first_step=figures.first_step,
        last_step=last,
        samples_per_step=figures.samples_per_step,
        curves={name: cut for name, curve in figures.curves.items() if (cut := _cut(curve, last))},
    )


def speed_profile(case: Case, runs: Sequence[Measurement]) -> tuple[tuple[int, float], ...]:
    """Return some steps, each with the throughput of a run that stops there as a share of the whole run's.

    It is empty if that share is within 1% of the whole at all of them.
    """
    timed = [run for run in runs if run.speed and case.measure.estimator == "total"]
    last = min((run.speed.window[1] for run in timed if run.speed), default=0)
    profile = []
    for step in (step for step in _PROFILE_STEPS if step < last):
        shares = [share for run in timed if (share := _share_up_to(step, run, case))]
        profile += [(step, round(median(shares), 3) or 0.001)] if shares else []
    return tuple(profile) if any(abs(share - 1) > 0.01 for _, share in profile) else ()


def _share_up_to(step: int, run: Measurement, case: Case) -> float | None:
    seconds, samples = run.series["seconds"].between(0, step), run.series.get("samples")
    early = speed_of(seconds, case.samples_per_step, case.measure.window, samples, run.resolution)
    return early.throughput / run.throughput if early and run.throughput and len(seconds) > 1 else None


def _cut(curve: Curve, last: int) -> Curve | None:
    points = tuple(point for point in curve.points if point[0] <= last)
    count = sum(point[3] if len(point) == 4 else 1 for point in points)
    return Curve(count=count, digest="", points=points) if points else None


def _speed_share(figures: Figures, case: Case, last: int) -> float:
    """Return the throughput up to step `last` as a share of the whole, interpolated from the baseline's profile."""
    start, end = case.measure.window or (figures.first_step or 0, figures.last_step or last)
    end = min(end, figures.last_step or end)
    if not figures.speed_profile or last >= end:
        return 1.0
    profile = [*figures.speed_profile, (end, 1.0)]
    index = bisect_left(profile, (last, 0.0))
    if index == 0:
        return profile[0][1]
    # The time grows evenly between two steps of the profile. The share does not.
    (before, time_before), (after, time_after) = (
        (s, (s - start) / share) for s, share in profile[index - 1 : index + 1]
    )
    return (last - start) / (time_before + (time_after - time_before) * (last - before) / (after - before))
