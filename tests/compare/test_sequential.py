"""The sequential rule, on simulated rounds."""

import math
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.gate.comparing.sequential import decide, t_quantile
from pytest_fluxperf.runner.budget import Budget, parse_budget, parse_resolve


def comparisons(change, spread, count, budget=20):
    generator = random.Random(0)
    for _ in range(count):
        values = []
        while (decision := decide(values, 0.02)).verdict == "undecided" and len(values) < budget:
            values.append(generator.gauss(math.log1p(change), spread))
        yield decision


@pytest.mark.parametrize(
    ("tail", "freedom", "printed"),
    [
        (0.025, 1, 12.706),
        (0.001, 2, 22.327),
        (0.01, 3, 4.541),
        (0.01, 10, 2.764),
        (0.001, 19, 3.579),
        (0.05, 120, 1.658),
    ],
)
def test_quantiles_are_those_of_the_tables(tail, freedom, printed):
    assert t_quantile(tail, freedom) == pytest.approx(printed, abs=0.001)


@pytest.mark.parametrize(("spread", "most"), [(0.005, 0.001), (0.02, 0.01), (0.15, 0.015)])
def test_looking_after_every_round_raises_few_false_alarms_at_any_noise(spread, most):
    verdicts = Counter(decision.verdict for decision in comparisons(0, spread, 1000))
    assert verdicts["slower"] <= most * 1000


@pytest.mark.parametrize("spread", [0.005, 0.02, 0.15])
def test_a_slowdown_of_the_resolution_is_seldom_called_same(spread):
    assert sum(decision.verdict == "same" for decision in comparisons(-0.02, spread, 1000)) <= 70


@pytest.mark.parametrize("change", [0, -0.03, 0.1])
def test_the_interval_at_the_end_mostly_holds_the_true_change(change):
    assert sum(one.low <= change <= one.high for one in comparisons(change, 0.01, 1000)) >= 920


@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        ([-0.5, -0.5], "undecided"),
        ([-0.22, -0.225, -0.215], "slower"),
        ([0.22, 0.225, 0.215], "faster"),
        ([0.001, -0.001, 0.0], "same"),
        # It is certain, and less than half of what was asked for.
        ([-0.005] * 3, "same"),
        # No slowdown is left, but a large gain is.
        ([0.1, 0.13, 0.16], "undecided"),
        ([0.1, -0.1, 0.0], "undecided"),
    ],
)
def test_verdicts(values, verdict):
    assert decide(values, 0.02).verdict == verdict


def test_equal_readings_of_a_coarse_clock_are_not_the_same_speed():
    assert decide([0.0] * 10, 0.02, clock_error=0.1).verdict == "undecided"


@given(st.lists(st.floats(-3, 3), min_size=3, max_size=40), st.floats(0.001, 0.5))
def test_the_verdict_agrees_with_its_interval(values, resolve):
    one = decide(values, resolve)
    assert one.low <= one.change <= one.high
    assert {"slower": one.high < 0, "faster": one.low > 0, "same": one.low > -resolve}.get(one.verdict, True)


def test_budgets_are_rounds_or_time():
    assert [parse_budget(text) for text in (None, "7", "７", "1h 30m")] == [
        Budget(20),
        Budget(7),
        Budget(7),
        Budget(None, 5400),
    ]
    assert [parse_resolve(text) for text in (None, "1%", "0.005")] == [0.02, 0.01, 0.005]


@given(st.text("0123456789.%-esmh ", max_size=6))
def test_any_text_gives_a_positive_setting_or_a_clear_error(text):
    for parse, is_positive in (
        (parse_resolve, lambda p: 0 < p < 1),
        (parse_budget, lambda b: (b.rounds or b.seconds) > 0),
    ):
        try:
            value = parse(text)
        except FluxperfError as error:
            value = error
        assert f"cannot be '{text}'" in str(value) if isinstance(value, FluxperfError) else is_positive(value)
