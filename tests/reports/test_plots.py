"""What a result keeps of its series."""

from types import SimpleNamespace

import pytest

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.gate.baselines.model import Figures
from pytest_fluxperf.gate.curve import curve_of
from pytest_fluxperf.gate.verdict import Verdict
from pytest_fluxperf.metrics.readings import Series
from pytest_fluxperf.report.files import read_results
from pytest_fluxperf.report.html.page import page_text
from pytest_fluxperf.report.plots import plots_of
from reports.making import result


def long_run(count):
    steps = range(1, count + 1)
    loss = Series(steps, (1 + step % 997 / 9970 + count / (step + count) for step in steps))
    seconds = Series(steps, (9 if step == 77_777 else 0.5 + step % 101 / 3001 for step in steps))
    run = SimpleNamespace(series={"loss": loss, "seconds": seconds}, speed=None, first_non_finite=None)
    match = SimpleNamespace(figures=Figures(curves={"loss": curve_of(loss)}))
    attempt = SimpleNamespace(run=SimpleNamespace(device_samples=None, measurement=run), match=match, verdict=Verdict())
    return plots_of(Case.model_construct(network="net"), attempt)


def test_page_of_a_million_steps_is_no_larger_than_that_of_a_tenth(tmp_path):
    plots = [long_run(count) for count in (100_000, 1_000_000)]
    short, long = (len(page_text(tmp_path, [result(plots=one)], {}, None)) for one in plots)
    assert long <= short < 60_000
    assert all((77_777, 9) in one.step_times for one in plots)
    # The run is drawn as the gate sees it, so the baseline's own run lies on the baseline.
    curve = plots[1].curves["loss"]
    assert curve.points == [(step, value) for step, value, _ in curve.band]


def test_result_holds_the_band_and_the_step_that_was_not_finite(project):
    project.case(tolerance={"loss": "10%"})
    project.record("--baseline-reason", "the first")
    project.run(LOSS="nan if step >= 48 else usual")
    (one,) = read_results(project.output)
    curve = one.plots.curves["loss"]
    assert (curve.first_bad, curve.points[47]) == (48, (48, None))
    assert curve.band[9] == pytest.approx((10, 2.0, 0.2))
    assert one.recorded.reason == "the first"
    assert "plots" not in project.result
