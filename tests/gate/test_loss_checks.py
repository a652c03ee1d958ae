import itertools
import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_fluxperf.cases.values import Tolerance
from pytest_fluxperf.gate.checks import check_curve, check_figure
from pytest_fluxperf.gate.curve import curve_of
from pytest_fluxperf.gate.recording.golden import read_golden
from pytest_fluxperf.metrics.readings import Series

TWO_PERCENT, EXACT = Tolerance(rel=0.02), Tolerance()


def series(loss, steps):
    return Series(steps, map(loss, steps))


def falling(step):
    return 1 + 2 / (1 + step / 100)


def check(baseline, run, steps=100, tolerance=TWO_PERCENT, run_steps=None):
    whole = range(1, steps + 1)
    return check_curve("loss", series(run, run_steps or whole), curve_of(series(baseline, whole)), tolerance)


@pytest.mark.parametrize("steps", [30, 200, 5000])
def test_single_noisy_step_passes(steps):
    assert check(falling, lambda s: falling(s) * (50 if s == steps // 2 else 1), steps).passed


@pytest.mark.parametrize("steps", [30, 200, 5000])
@pytest.mark.parametrize("factor", [1.05, 0.95])
def test_curve_that_is_wrong_in_the_middle_and_right_at_the_end_fails_where_it_leaves(steps, factor):
    found = check(falling, lambda s: falling(s) * (factor if 0.3 * steps < s <= 0.5 * steps else 1), steps)
    assert not found.passed
    assert 0.3 * steps < found.step <= 0.3 * steps + steps / 100 + 1


def test_steps_that_are_far_out_here_and_there_fail():
    assert check(falling, lambda s: falling(s) * (2 if s % 10 == 0 else 1)).step == 10


def test_noise_that_now_and_then_touches_the_band_passes():
    chance = random.Random(0)
    assert all(check(falling, lambda s: falling(s) * chance.gauss(1, 0.008), 200).passed for _ in range(50))


@pytest.mark.parametrize(
    "loss",
    [lambda s: 1 - s / 50, lambda s: math.exp(-s / 5), lambda s: -falling(s)],
    ids=["crossing", "vanishing", "negative"],
)
def test_losses_near_zero_or_negative_pass_with_noise_and_fail_when_wrong(loss):
    assert check(loss, lambda s: loss(s) * 1.01 + 5e-5).passed
    assert not check(loss, lambda s: loss(s) + 0.1).passed


def test_absolute_tolerance_replaces_the_floor_near_zero():
    assert not check(lambda s: 1e-8, lambda s: 5e-8, tolerance=Tolerance(rel=0.02, abs=1e-9)).passed


def test_steps_are_matched_by_number_when_the_run_logs_fewer():
    sparse = range(50, 5001, 50)
    assert check(falling, falling, 5000, run_steps=sparse).passed
    assert not check(falling, lambda s: falling(s) * 1.1, 5000, run_steps=sparse).passed


def test_no_step_in_common_is_no_pass():
    assert "no step" in check(falling, falling, run_steps=range(200, 300)).detail
    assert not check(falling, falling, run_steps=range(200, 300)).passed


@pytest.mark.parametrize("steps", [50, 5000])
def test_exact_demands_equality_at_full_precision_at_every_step(steps):
    assert check(falling, falling, steps, EXACT).passed
    assert not check(falling, lambda s: math.nextafter(falling(s), 9) if s == 7 else falling(s), steps, EXACT).passed


@given(st.integers(1, 3000), st.integers(1, 70), st.integers(0, 999))
def test_curve_has_at_most_200_points_and_its_own_run_passes(count, every, first):
    run = series(math.cos, range(first, first + count * every, every))
    curve = curve_of(run)
    assert (len(curve.points) <= 200, curve.count, curve.points[-1][0]) == (True, count, run.steps[-1])
    assert check_curve("loss", run, curve, EXACT).passed


@pytest.mark.parametrize("better", ["higher", "lower", None])
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_non_finite_figure_never_passes(better, value):
    assert not check_figure("m", value, 1.0, TWO_PERCENT, "accuracy", better).passed


def test_real_reruns_on_other_software_and_clusters_stay_in_the_band(real_data):
    kinds = ("rerecorded", "dev_vs_lts", "two_h100_clusters")
    files = sorted(path for kind in kinds for path in real_data.glob(f"series/g*_{kind}__*"))
    pairs = [(a, b) for a, b in itertools.combinations(files, 2) if a.name[:3] == b.name[:3]]
    losses = {path: read_golden(path).series["loss"] for path in files}
    assert len(pairs) > 10
    assert [
        a.name for a, b in pairs if not check_curve("loss", losses[a], curve_of(losses[b]), TWO_PERCENT).passed
    ] == []
