import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_fluxperf.report.history.change_points import change_points
from pytest_fluxperf.report.history.drift import with_drifts
from reports.making import nights


def found(values, **options):
    return list(with_drifts(values, change_points(values, **options)))


def test_step_below_the_gate_is_found_at_its_night():
    (point,) = found(nights(40, lambda night: 97 if night >= 30 else 100))
    assert (point.earliest, point.index, point.latest, point.drift) == (30, 30, 30, False)
    assert point.after / point.before == pytest.approx(0.97, abs=0.003)


def test_clear_step_needs_three_nights_and_five_before_them():
    assert found([100.0] * 5 + [97.0] * 2) == found([100.0] * 4 + [97.0] * 3) == []
    assert [(point.index, point.found) for point in found([100.0] * 5 + [97.0] * 3)] == [(5, 7)]


def test_one_percent_a_week_is_one_drift():
    (point,) = found(nights(60, lambda night: 100 - max(night - 30, 0) / 7))
    assert point.drift
    assert point.index == pytest.approx(31, abs=2)
    assert point.after == pytest.approx(95.9, abs=0.5)


def test_steps_down_and_back_are_each_found():
    points = found(nights(80, lambda night: 100 if night < 20 or night >= 60 else 96 if night < 40 else 90))
    assert [(point.index, point.drift) for point in points] == [(20, False), (40, False), (60, False)]


@pytest.mark.parametrize("wild", [{30: 50}, {30: 50, 31: 60}, {10: 300, 39: 1}])
def test_wild_nights_are_no_change(wild):
    assert found(nights(40, lambda night: wild.get(night, 100))) == []


def test_change_below_one_percent_is_not_reported():
    assert found([100.0] * 30 + [99.5] * 30) == []


def test_alarm_is_withdrawn_when_later_nights_disprove_it():
    values = [97 + night * 7 % 30 / 5 for night in range(30)] + [97.3, 96.6, 98.1, 97.0, 97.7, 97.5]
    assert found(values)
    assert found(values + [98.5, 101.0, 97.5, 102.0, 99.5] * 3) == []


def test_less_evidence_is_asked_of_a_change_for_the_worse():
    values = [97 + night * 7 % 30 / 5 for night in range(30)] + [97.3] * 6
    assert (len(found(values)), len(found(values, better="lower"))) == (1, 0)


def test_range_in_doubt_mostly_holds_the_true_night():
    trials = (found(nights(45, lambda night: 97 if night >= 30 else 100, 0.015, seed)) for seed in range(100))
    assert sum(any(point.earliest <= 30 <= point.latest for point in points) for points in trials) >= 80


def test_heavy_tailed_noise_seldom_leaves_a_change():
    generator = random.Random(0)
    quiet = [[100 + generator.choice((-1, 1)) * generator.expovariate(1 / 1.5) for _ in range(60)] for _ in range(100)]
    assert sum(len(change_points(values)) for values in quiet) <= 10


@settings(max_examples=150)
@given(st.lists(st.tuples(st.floats(-1e12, 1e12), st.integers(1, 9)), max_size=12))
def test_any_series_gives_points_in_order(levels):
    values = [level for level, count in levels for _ in range(count)]
    points = found(values)
    assert [point.index for point in points] == sorted({point.index for point in points})
    assert all(0 < point.earliest <= point.index <= point.latest < len(values) for point in points)


def test_real_histories(real_data):
    tigerbeetle = json.loads((real_data / "history" / "tigerbeetle.json").read_text())["values"]
    large = [point.index for point in found(tigerbeetle) if abs(point.after / point.before - 1) > 0.033]
    assert large == [15, 61, 71, 95]
    assert found(json.loads((real_data / "history" / "mongodb_real_series.json").read_text())) == []


def test_change_either_way_needs_less_evidence_where_no_direction_is_better():
    values = [97 + night * 7 % 30 / 5 for night in range(30)] + [97.3] * 6
    assert len(found(values, better=None)) == len(found([200 - value for value in values], better=None)) == 1


def test_changes_are_found_at_their_nights_in_ten_years():
    points = found(nights(3650, lambda night: 100 if night < 2000 else 97 if night < 3400 else 90))
    assert [(point.index, point.drift) for point in points] == [(2000, False), (3400, False)]
