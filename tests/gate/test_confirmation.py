"""A speed failure is confirmed by further runs."""

import pytest


def seconds(*by_run):
    return f"{[0.5 * factor for factor in by_run]}[run - 1]"


@pytest.mark.parametrize(
    ("confirm", "runs", "failed", "noisy"),
    [
        (2, [1], False, False),
        (2, [2, 2], True, False),
        (2, [2, 1, 1], False, True),
        (2, [2, 1, 2], True, False),
        (0, [2], True, False),
        (1, [2, 1], True, False),
        (1, [1.06, 1], False, True),
        (4, [2, 2, 1, 1, 1], False, True),
    ],
)
def test_majority_decides_and_every_attempt_is_kept(project, confirm, runs, failed, noisy):
    project.case()
    project.record()
    done = project.run("--fluxperf-confirm", str(confirm), SECONDS=seconds(*runs))
    result = project.result
    assert (done.ret, result["noisy"]) == (int(failed), noisy)
    assert [attempt["throughput"] for attempt in result["attempts"]] == pytest.approx([2 / factor for factor in runs])
    assert len(list(project.output.rglob("train.log"))) == len(runs)
    assert ("noisy: it was too slow" in done.stdout.str()) == noisy


def test_further_runs_stop_at_the_windows_end_and_are_judged_on_speed_alone(project):
    project.case(measure={"window": [5, 20]})
    project.record()
    later = {"EACH": "run > 1 and step > 25 and time.sleep(600)", "LOSS": "usual * run"}
    assert project.run(SECONDS=seconds(2, 1, 1), **later).ret == 0
    assert [attempt["ended_by"] for attempt in project.result["attempts"]] == ["exit", "window", "window"]


def test_further_run_need_not_report_what_comes_after_the_window(project):
    project.case(
        measure={"window": [5, 20]}, tolerance={"dev_loss": "1%"}, env={"AFTER": "report(metric='dev_loss', value=1)"}
    )
    project.record()
    assert project.run(SECONDS=seconds(2, 1, 1), EACH="run > 1 and step > 25 and time.sleep(600)").ret == 0


def test_slow_metric_is_confirmed_by_whole_runs(project):
    project.case(tolerance={"latency_seconds": "5%"})
    project.record(AFTER="report(metric='latency_seconds', value=1)")
    assert project.run(AFTER="time.sleep(0.5); report(metric='latency_seconds', value=[2, 1, 1][run - 1])").ret == 0
    assert [attempt["ended_by"] for attempt in project.result["attempts"]] == ["exit"] * 3


def test_failure_that_is_not_of_speed_alone_is_not_run_again(project):
    project.case()
    project.record()
    project.run(SECONDS="1", LOSS="usual * 1.1")
    assert (project.result["failures"], project.starts) == (["throughput", "loss"], 1)


def test_crash_in_a_further_run_is_not_voted_away(project):
    project.case()
    project.record()
    project.run(SECONDS=seconds(1.06, 1, 1), EACH="assert run != 3")
    assert project.result["failures"] == ["crash"]


def test_large_gain_passes_with_a_warning(project):
    project.case()
    project.record()
    done = project.run(SECONDS="0.4")
    assert done.ret == 0
    done.stdout.fnmatch_lines(["warning: *25% faster than its baseline, which is too low to protect*"])


def test_several_runs_record_the_spread_and_warn_of_a_tight_tolerance_without_widening_it(project):
    project.case()
    done = project.record("--baseline-runs", "3", SECONDS=seconds(1, 1.25, 1.0))
    assert project.baseline["throughput"] == [2, 1.6, 2]
    done.stdout.fnmatch_lines(["warning: *tolerance of 5% is tighter than the noise*{throughput: 30%}*"])
    assert project.run(SECONDS="0.55").ret == 1


def test_noisy_loss_is_warned_of_and_steady_runs_are_not(project):
    project.case()
    project.record("--baseline-runs", "3").stdout.no_fnmatch_line("warning*")
    noisy = project.record("--baseline-runs", "3", LOSS="usual * (1 + run / 30)")
    noisy.stdout.fnmatch_lines(["warning: *loss varies*{loss: 8%}*"])


def test_one_broken_run_of_several_records_nothing(project):
    project.case()
    assert project.run("--update-baselines", "--baseline-runs", "3", LOSS="nan if run == 2 else usual").ret == 1
    assert (project.result["failures"], project.baselines) == (["non-finite"], [])


def test_a_metric_named_throughput_has_votes_of_its_own(project):
    project.case(env={"AFTER": "report(metric='throughput', value=5000 / eval(os.environ.get('SECONDS', '0.5')))"})
    project.record()
    assert project.run(SECONDS=seconds(2, 1, 1)).ret == 0
    project.run(SECONDS=seconds(2, 2))
    assert [check["passed"] for check in project.result["checks"] if check["metric"] == "throughput"] == [False] * 2


def test_a_series_named_throughput_may_rise(project):
    project.case(tolerance={"throughput": "5%"})
    project.record(EXTRA="{'throughput': 100}")
    assert project.run(SECONDS=0.25, EXTRA="{'throughput': 200}").ret == 0
