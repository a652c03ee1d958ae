"""What a comparison says, through real pytest sessions."""

import math
import sqlite3
from xml.etree import ElementTree

import pytest

from kit.compared import compare, compared_case, verdict
from pytest_fluxperf.gate.comparing.sequential import decide
from pytest_fluxperf.report.comparison import Comparison

# The other side is steady. Ours is 3% slower and quicker in turn, so three rounds decide nothing.
NOISY = {"BEFORE": "start = note('') if ours else 0", "SECONDS": "0.5 * (1 + 0.03 * (-1) ** start) if ours else 0.5"}


def test_a_slowdown_within_the_tolerance_is_red_in_every_report_and_not_in_the_history(project):
    project.ini(fluxperf_history="history.sqlite")
    compared_case(project, env={"SECONDS": "0.5 / 0.97 if ours else 0.5"}, tolerance={"throughput": "20%"})
    done = compare(project, "--junitxml=junit.xml")
    sentence = "3.0% slower than itself with env.SIDE=b (between 3.0% and 3.0%), in 3 rounds of taking turns"
    assert verdict(project) == (["throughput"], "slower", 3, "turns")
    assert project.result["comparison"]["change"] == pytest.approx(-0.03)
    assert sentence in done.stdout.str()
    junit = ElementTree.parse(project.path / "junit.xml")
    assert sentence in junit.find(".//failure").get("message")
    assert junit.find(".//property[@name='comparison_verdict']").get("value") == "slower"
    assert "| slower | -3.0% | -3.0% and -3.0% | 3 | turns |" in (project.output / "summary.md").read_text()
    assert 'data-kind="rounds"' in (project.output / "report.html").read_text()
    assert not (project.path / "history.sqlite").exists()
    project.fluxperf("history", "add", project.output)
    if (project.path / "history.sqlite").exists():
        with sqlite3.connect(project.path / "history.sqlite") as history:
            assert not any("net_bs1" in line for line in history.iterdump())


@pytest.mark.parametrize(("seconds", "expected"), [("0.5", "same"), ("0.4 if ours else 0.5", "faster")])
def test_it_passes_with_no_baseline_and_no_instrument_key(project, seconds, expected):
    compared_case(project, env={"SECONDS": seconds}, instrument=None)
    assert compare(project).ret == 0
    assert verdict(project) == ([], expected, 3, "turns")


def test_one_slow_step_in_ten_counts(project):
    compared_case(project, steps=40, env={"SECONDS": "0.8 if ours and step % 10 == 0 else 0.5"})
    compare(project)
    assert verdict(project)[:2] == (["throughput"], "slower")


@pytest.mark.parametrize(("when", "expected"), [("step == 7", "slower"), ("in_turns and step == start", "same")])
def test_one_stall_counts_if_it_is_the_codes_own_and_not_if_it_is_the_hosts(project, when, expected):
    compared_case(project, env={"BEFORE": "start = note('')", "SECONDS": f"3 if ours and {when} else 0.5"})
    compare(project)
    assert verdict(project)[1:3] == (expected, 3)


def test_half_the_batch_in_the_same_time_is_slower(project):
    compared_case(project, batch_size=4)
    project.run("--fluxperf-against-set", "batch_size=8")
    assert project.result["comparison"]["change"] == pytest.approx(-0.5)


@pytest.mark.parametrize(("tolerance", "failures"), [("5%", ["undecided"]), ("30%", [])])
def test_when_the_budget_ends_it_is_undecided_and_passes_only_within_its_tolerance(project, tolerance, failures):
    compared_case(project, env=NOISY, tolerance={"throughput": tolerance})
    done = compare(project, "--fluxperf-budget", "3")
    assert verdict(project) == (failures, "undecided", 3, "turns")
    assert ("warning: net_bs1_fp32_1p: its speed is undecided" in done.stdout.str()) == (not failures)
    assert failures or done.stdout.str().count("undecided against") == 1


def test_a_budget_of_time_gives_at_least_one_round(project):
    compared_case(project)
    compare(project, "--fluxperf-budget", "1ms")
    assert verdict(project) == (["undecided"], "undecided", 1, "turns")


@pytest.mark.parametrize(
    ("env", "failure", "words"),
    [
        ({"EACH": "loss *= 1.1 if ours else 1"}, "loss", "the final loss differs from itself with env.SIDE=b"),
        ({"BEFORE": "os.environ['MEMORY'] = '2e9' if ours else '1e9'"}, "memory", "uses more memory than itself"),
        ({"EACH": "loss *= not (ours and step > 8)"}, "non-finite", "exactly 0 from step 9"),
        ({"AT_THE_END": "assert not ours"}, "crash", "crashed"),
        ({"EACH": "if ours and step == 12: sys.exit()"}, "incomplete", "ended at step 11 of 12"),
        ({"EACH": "loss = float('nan') if ours and step == 11 else loss"}, "non-finite", "at step 11"),
    ],
)
def test_other_faults_are_red_even_after_the_window(project, env, failure, words):
    compared_case(project, env=env, measure={"window": [3, 8]})
    compare(project)
    assert project.result["failures"] == [failure]
    assert words in project.result["headline"]
    assert "baseline" not in project.result["headline"]


def test_a_gated_figure_at_the_end_is_compared_although_the_window_ends_earlier(project):
    report = "from pytest_fluxperf.probe import Probe; Probe().metric('accuracy', 0.7 if ours else 0.9)"
    compared_case(project, env={"AT_THE_END": report}, measure={"window": [3, 8]}, tolerance={"accuracy": "1%"})
    compare(project)
    assert project.result["failures"] == ["accuracy"]


@pytest.mark.parametrize(("factor", "failures"), [(1, []), (10, ["loss"])])
def test_a_loss_with_no_seed_is_judged_by_its_own_noise(project, factor, failures):
    each = f"loss = (1 + 0.03 * (start % 4)) * ({factor} if ours else 1)"
    compared_case(project, env={"BEFORE": "start = note('')", "EACH": each})
    compare(project)
    assert project.result["failures"] == failures
    assert any("differs from run to run" in warning for warning in project.result["warnings"])


def test_if_only_the_other_side_cannot_run_the_baseline_judges_or_else_it_is_undecided(project):
    compared_case(project, env={"EACH": "assert ours, 'old and broken'"})
    compare(project).stdout.fnmatch_lines(
        ["*could not be compared: itself with env.SIDE=b crashed*", "*old and broken*"]
    )
    assert verdict(project) == (["undecided"], "undecided", 0, None)
    assert "old and broken" in next(project.output.glob("*/comparison/theirs/train.log")).read_text()
    project.record()
    assert compare(project).ret == 0
    assert "it is judged by its baseline" in project.result["warnings"][0]
    compare(project, "--fluxperf-set", "env.SECONDS=0.6")
    assert project.result["failures"] == ["throughput"]


def test_comparisons_run_side_by_side_under_xdist(project):
    compared_case(project, env={"SECONDS": "0.6 if ours else 0.5"}, matrix={"batch_size": [1, 2]})
    compare(project, "-n", "2", subprocess=True)
    assert [one["comparison"]["verdict"] for one in project.results().values()] == ["slower", "slower"]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["--fluxperf-budget", "5"], "*--fluxperf-budget is for a comparison; add --fluxperf-against*"),
        (["--fluxperf-against-set", "env.A=1", "--update-baselines"], "*a comparison records no baseline*"),
        (["--fluxperf-against-set", "env.A=1", "--fluxperf-resolve", "2"], "*cannot be '2'; write a percentage*"),
        (["--fluxperf-against-set", "evn.A=1"], "*--fluxperf-against-set evn.A: unknown key 'evn'*"),
        (["--fluxperf-against", "main"], "*is not in a git repository*"),
    ],
)
def test_bad_flags_are_refused_before_anything_runs(project, arguments, error):
    compared_case(project)
    done = project.run(*arguments)
    assert done.ret == pytest.ExitCode.USAGE_ERROR
    done.stderr.fnmatch_lines([error])


def test_an_interval_below_zero_that_is_not_yet_significant_is_called_probably_slower():
    decision = decide([math.log1p(change) for change in (-0.028, -0.033, -0.03)], 0.02)
    comparison = Comparison(**vars(decision), rounds=3, mode="turns", against="main", resolve=0.02)
    assert comparison.sentence.startswith("undecided, but probably slower than main: -3.0% (between -4.0% and -2.0%)")


REPORT = "from pytest_fluxperf.probe import Probe; Probe().metric({!r}, {})"


def test_a_gated_rate_that_falls_to_zero_is_red(project):
    report = REPORT.format("tokens_per_second", "0 if ours else 5000")
    compared_case(project, env={"AT_THE_END": report}, tolerance={"tokens_per_second": "5%"})
    compare(project).stdout.fnmatch_lines(["*reports 0* for tokens_per_second, which cannot be compared*"])
    assert project.result["failures"] == ["no-metrics"]


def test_memory_that_is_reported_only_at_the_end_is_compared(project):
    steps = "from pytest_fluxperf.probe import Probe; probe = Probe()"
    env = {"BEFORE": steps, "EACH": "probe.step(seconds=0.5, loss=loss)", "PAUSE": "0.02"}
    env["AT_THE_END"] = "probe.metric('peak_memory_bytes', 2e9 if ours else 1e9)"
    compared_case(project, steps=40, env=env, measure={"window": [3, 8]})
    compare(project)
    assert project.result["failures"] == ["memory"]


def test_a_wrong_loss_is_never_offered_as_a_baseline(project):
    compared_case(project, env={"EACH": "loss *= 2 if ours else 1"})
    assert "record:" not in compare(project).stdout.str()
    assert project.result["failures"] == ["loss"]
    project.fluxperf("baselines", "accept", project.output).stderr.fnmatch_lines(["*it was part of a comparison*"])
