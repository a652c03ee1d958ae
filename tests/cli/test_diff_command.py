"""`fluxperf diff` compares two runs that are on disk."""

import json
import re

import pytest

from kit.project import REPOSITORY
from pytest_fluxperf.cli import main
from pytest_fluxperf.explain.model import Event, Fingerprint, Step, Trace
from pytest_fluxperf.explain.trace import write_trace

FALLING = [1 + 2 / (1 + step / 10) for step in range(1, 51)]
CRASH = 'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\nRuntimeError: ACL stream failed\n'


def steps_file(path, losses, first=1, **more):
    lines = (
        json.dumps({"step": step, "loss": loss, "seconds": 0.5, **more}) for step, loss in enumerate(losses, first)
    )
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def megatron_log(path, losses, total=50, milliseconds=500, ending=""):
    line = " iteration {:8}/{:8} | elapsed time per iteration (ms): {} | global batch size: 8 | lm loss: {:.6E} |\n"
    path.write_text("".join(line.format(n, total, milliseconds, x) for n, x in enumerate(losses, 1)) + ending)
    return path


@pytest.fixture
def diff(capsys):
    def diff(*arguments):
        capsys.readouterr()
        status = main(["diff", "--json", *map(str, arguments)])
        printed = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
        assert status == (not printed["passed"])
        return printed

    return diff


def test_example_of_the_docs(tmp_path, monkeypatch, capsys, diff):
    monkeypatch.chdir(tmp_path)
    steps_file(tmp_path / "gpu.log", [2.0, 1.0, 0.5])
    steps_file(tmp_path / "npu.log", [2.004, 0.99, 0.51], seconds=0.4)
    assert main(["diff", "gpu.log", "npu.log"]) == 1
    page = (REPOSITORY / "docs/porting.md").read_text(encoding="utf-8")
    assert capsys.readouterr().out == re.search(r"<!-- diff -->\n```\n(.*?)```", page, re.DOTALL)[1]
    printed = diff("gpu.log", "npu.log", "--mean-loss", "1.1%")
    expected = {"first_loss_error": 0.002, "mean_loss_error": 0.032 / 3, "max_loss_error": 0.02, "speed_ratio": 1.25}
    assert ({key: printed[key] for key in expected}, printed["passed"]) == (pytest.approx(expected), True)


def test_different_kinds_of_file_are_compared(tmp_path, diff):
    a = megatron_log(tmp_path / "a", FALLING, milliseconds=250)
    printed = diff(a, steps_file(tmp_path / "b", FALLING, first=0, samples=4))
    assert (printed["passed"], printed["steps_compared"], printed["speed_ratio"]) == (True, 50, pytest.approx(0.25))
    assert "A has 8 samples a step, and B has 4" in printed["warnings"]


@pytest.mark.parametrize(
    ("losses", "options", "failure"),
    [
        ([*FALLING, float("nan")], {}, "B has a loss of nan at step 51"),
        (FALLING[:20], {}, "B stops at step 20 of 50"),
        (FALLING, {"ending": CRASH}, "B ends in a crash"),
        (FALLING[:1], {"total": 1}, "only step 1 in common"),
        ([FALLING[0] * 1.006, *FALLING[1:]], {}, "the first loss is 0.6%"),
    ],
)
def test_run_that_broke_does_not_pass_on_the_steps_that_agree(tmp_path, diff, losses, options, failure):
    printed = diff(megatron_log(tmp_path / "a", FALLING), megatron_log(tmp_path / "b", losses, **options))
    assert failure in "".join(printed["failures"])


@pytest.mark.parametrize("b", [{"losses": FALLING, "first": 100}, {"losses": [None] * 50}])
def test_runs_with_no_loss_in_common_do_not_pass(tmp_path, diff, b):
    printed = diff(steps_file(tmp_path / "a", FALLING), steps_file(tmp_path / "b", **b), "--html", tmp_path / "d.html")
    assert (printed["passed"], printed["mean_loss_error"], printed["speed_ratio"]) == (False, None, 1)


def test_run_whose_loss_stops_does_not_pass(tmp_path, diff):
    printed = diff(steps_file(tmp_path / "a", FALLING), steps_file(tmp_path / "b", FALLING[:20] + [None] * 30))
    assert printed["failures"] == ["B goes on to step 50, and has no loss after step 20"]


def test_golden_values_of_two_clusters_agree_and_those_of_two_models_do_not(real_data, diff):
    (first, second), (other, _) = (sorted(real_data.glob(f"series/{group}_*.json")) for group in ("g16", "g17"))
    assert (diff(first, second)["passed"], diff(first, other)["passed"]) == (True, False)


def trace(path, rate=0.1):
    def step(number):
        loss = Event("loss", None, "", 0, 0.0, (Fingerprint("float32", 1, *[2 / number] * 3),))
        return Step(rank=0, number=number, settings={"optimizer: lr": rate}, events=(loss,))

    write_trace(path, Trace(platform="cpu", precision="fp32", steps=(step(1), step(2))))
    return path


def test_traces_are_compared_by_all_their_numbers(tmp_path, diff):
    a = trace(tmp_path / "a.json")
    same = diff(a, a)
    assert (same["passed"], same["steps_compared"], same["explanation"]["loss"]) == (True, 2, None)
    other = diff(a, trace(tmp_path / "b.json", rate=0.2), "--html", tmp_path / "page.html")
    assert (other["passed"], other["mean_loss_error"], other["explanation"]["loss"]["stage"]) == (False, 0, "settings")
    assert "Where the numbers go wrong" in (tmp_path / "page.html").read_text()
    with_a_log = diff(steps_file(tmp_path / "log", [2, 1, 0.5]), a)
    assert (with_a_log["passed"], "explanation" in with_a_log) == (True, False)


def test_damaged_trace_in_a_result_leaves_the_verdict(project, diff):
    project.case()
    project.record()
    path = trace(project.output / "net_bs1_fp32_1p/trace.json")
    assert "explanation" in diff(project.output, project.output)
    path.write_text("{")
    printed = diff(project.baselines[0], project.output)
    assert (printed["passed"], "is damaged" in printed["warnings"][0]) == (True, True)


def test_shorter_run_and_late_divergence_pass_with_a_warning(tmp_path, diff):
    a = steps_file(tmp_path / "a", FALLING)
    shorter = diff(a, megatron_log(tmp_path / "b", FALLING[:20], total=20))
    assert (shorter["passed"], shorter["warnings"]) == (True, ["B ends at step 20, and A at step 50"])
    late = diff(a, steps_file(tmp_path / "b", FALLING[:45] + [loss * 1.05 for loss in FALLING[45:]]))
    assert (late["passed"], "may be diverging" in late["warnings"][0]) == (True, True)


def test_baselines_and_result_folders_are_compared(project, diff):
    project.case(steps=1000, batch_size=4)
    project.record()
    (baseline,), folder = project.baselines, project.output / "net_bs4_fp32_1p"
    recorded = project.output.rename(project.path / "recorded")
    project.run(LOSS="usual * 1.004", SECONDS=0.25)
    for reference, steps in ((recorded, 1000), (baseline, 185)):
        printed = diff(reference, folder)
        figures = [printed[key] for key in ("first_loss_error", "mean_loss_error", "speed_ratio", "passed", "warnings")]
        assert (figures, printed["steps_compared"]) == ([*map(pytest.approx, (0.004, 0.004, 2)), True, []], steps)
    project.run(EACH="assert step < 990")
    assert "B did not run to its end" in diff(baseline, folder / "result.json")["failures"][0]


def test_baselines_and_results_of_the_first_release_are_compared(diff):
    old = REPOSITORY / "tests/release/project"
    printed = diff(old / "baselines/reference/megatron_bs4_fp32_1p.yaml", old / "results/megatron_bs4_fp32_1p")
    assert (printed["passed"], printed["first_loss_error"]) == (False, pytest.approx(0.1, rel=1e-3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a", "missing"], "missing: cannot be read"),
        (["a", "words"], "words: found no steps"),
        (["a", "case.yaml"], "case.yaml:1"),
        (["a", "a", "--mean-loss", "5"], "--mean-loss cannot be '5'; write a percentage"),
        (["a", "a", "--html", "a"], "--html would overwrite a"),
    ],
)
def test_bad_input_is_named(project, capsys, arguments, message):
    steps_file(project.path / "a", FALLING)
    project.write("words", "nothing here\n")
    project.write("case.yaml", "network: net\n")
    assert main(["diff", *arguments]) == 1
    assert message in capsys.readouterr().err
