"""What `--fluxperf-set` is judged by."""

import pytest

from pytest_fluxperf.report.files import read_results
from pytest_fluxperf.report.history.store import nights_of

SHORT = ("--fluxperf-set", "stop_after=400")
CLOSING = "report(metric='top1', value=90); report(output='answer', value=42); report(check='saved', passed=True)"


@pytest.mark.parametrize("measure", [{}, {"window": [100, 399]}, {"window": [100, 3000]}], ids=str)
def test_shortened_run_is_judged_by_the_first_steps_of_its_baseline(project, measure):
    """The first steps are slower than the later ones."""
    project.case(steps=5000, measure=measure or None, tolerance={"top1": "1%"})
    speeds_up = "0.5 + 0.5 / (1 + step / 500)"
    project.record(SECONDS=speeds_up, AFTER=CLOSING)
    baseline, endless = project.baseline, {"SECONDS": speeds_up, "EACH": "step > 420 and time.sleep(600)"}
    assert project.run(*SHORT, **endless).ret == 0
    assert [check["metric"] for check in project.result["checks"]] == ["throughput", "loss_curve"]
    assert project.result["metrics"]["last_step"] == 400
    assert list(nights_of(read_results(project.output))) == []
    project.run(*SHORT, **{**endless, "SECONDS": f"1.07 * ({speeds_up})"})
    assert project.result["failures"] == ["throughput"]
    project.run(*SHORT, **endless, LOSS="usual * 1.03")
    assert project.result["failures"] == ["loss"]
    assert project.fluxperf("baselines", "accept", project.output).ret == 1
    assert project.run(*SHORT, "--update-baselines", **endless).ret == 1
    assert project.baseline == baseline


def test_run_that_is_stopped_before_its_window_is_judged_by_its_loss_alone(project):
    project.case(measure={"window": [30, 50]}, tolerance={"loss": "exact"})
    project.record()
    assert project.run("--fluxperf-set", "stop_after=10", SECONDS=9).ret == 0
    assert project.result["not_gated"]["throughput"] == "the baseline has none for these steps"
    assert project.run("--fluxperf-set", "stop_after=10", LOSS="usual + 1e-9").ret == 1


def test_shortening_a_run_does_not_hide_a_stale_baseline(project):
    project.case()
    project.record()
    project.case(grad_accum=2)
    project.run("--fluxperf-set", "stop_after=10")
    assert project.result["failures"] == ["stale-baseline"]


def test_override_of_a_param_that_nothing_uses_is_an_error(project):
    project.case(params={"rate": 1, "note": "unused"}, env={"RATE": "{params.rate}"})
    assert project.run("--fluxperf-set", "params.rate=2").ret == 0
    for key in ("rat", "note"):
        done = project.run("--fluxperf-set", f"params.{key}=2")
        assert (done.ret, project.starts) == (4, 0)
        done.stderr.fnmatch_lines(
            [f"*--fluxperf-set params.{key}: nothing in the case uses {{params.{key}}}; *params.rate*"]
        )
