"""Traces of real Paddle trainings, which are in scripts/paddle_faults.py."""

import pytest

from kit.traced import Traces
from pytest_fluxperf.explain.explanation import explain

pytestmark = [pytest.mark.framework, pytest.mark.xdist_group("explain-paddle")]


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    names = ["plain", "plain+gradient+sort", "plain+sleep", "plain+static"]
    return Traces("paddle_faults.py", tmp_path_factory.mktemp("paddle"), names, {})


def test_a_wrong_gradient_and_an_added_sort_are_named(traces):
    explanation = explain(traces["plain"], traces["plain+gradient+sort"])
    assert (explanation.loss.stage, explanation.loss.module) == ("backward", "blocks.1.act")
    assert (explanation.speed[0].name, explanation.speed[0].module) == ("argsort", "blocks.1.act")


def test_a_slow_data_set_is_data_loading(traces):
    explanation = explain(traces["plain"], traces["plain+sleep"])
    assert (explanation.speed[0].name, explanation.loss) == ("data loading", None)


def test_the_losses_are_those_of_a_run_without_it(traces, tmp_path):
    untraced = Traces("paddle_faults.py", tmp_path, names := ["plain", "plain+static"])
    assert list(map(traces.returned, names)) == list(map(untraced.returned, names))
    assert not traces["plain+static"].problems
