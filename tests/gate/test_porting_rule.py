"""Properties of the rule that `diff` and `reference` share."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_fluxperf.gate.porting import Losses, compare_losses
from pytest_fluxperf.metrics.readings import Series

ORDINARY = st.lists(st.floats(0.1, 9), min_size=2, max_size=30)


def compare(reference, measured, first=1):
    return compare_losses(
        Losses(Series(range(1, len(reference) + 1), reference)),
        Losses(Series(range(first, len(measured) + first), measured)),
    )


@given(st.lists(st.floats(-1e30, 1e30), min_size=2, max_size=30), st.sampled_from([0, 1]))
def test_run_agrees_with_itself_whether_it_counts_from_0_or_1(losses, first):
    comparison = compare(losses, losses, first)
    assert (len(comparison.points), comparison.mean_error) == (len(losses), 0)
    assert all(check.passed for check in comparison.checks(0, 0))


@given(ORDINARY, st.floats(0, 0.5))
def test_errors_of_either_sign_do_not_cancel(losses, share):
    comparison = compare(losses, [loss * (1 + share * (-1) ** at) for at, loss in enumerate(losses)])
    assert comparison.mean_error == pytest.approx(share, abs=1e-9)


@given(ORDINARY, st.integers(0), st.sampled_from([math.nan, math.inf, -math.inf]), st.booleans())
def test_loss_that_is_not_finite_never_passes(losses, at, bad, swapped):
    broken = [*losses]
    broken[at % len(losses)] = bad
    assert not (compare(broken, losses) if swapped else compare(losses, broken)).checks(1e6, 1e6)[1].passed


def test_last_printed_digit_of_a_loss_near_zero_is_no_failure():
    assert compare([2.0, 0.5, *[0.0001] * 20], [2.0, 0.5, *[0.0001, 0.0] * 10]).mean_error < 0.05
