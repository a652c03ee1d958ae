"""`fluxperf api-check` and case files, as a user runs them."""

import json
import re
import shutil
import subprocess
import sys

import psutil
import pytest

from kit.project import REPOSITORY, wait_until
from pytest_fluxperf.cases.loader import Loader
from pytest_fluxperf.cases.workload import parts_of

pytestmark = [pytest.mark.framework, pytest.mark.usefixtures("frameworks", "shared_cores")]

LINES = [f'paddle.abs(Tensor([{size}],"float32"), )' for size in range(10, 20)]
EXP = 'paddle.exp(Tensor([4],"float64"), )'
BAD = 'paddle.sin(Tensor([4],"float64"), ., )'
# Changes `paddle.exp` in every process that imports Paddle, as a broken build would.
PLANTED = """
    import os, sys, time
    if os.environ.get("FAULT") and any("paddle_api." in word or "failed_tests" in word for word in sys.orig_argv):
        import paddle
        exp = paddle.exp
        paddle.exp = {"hang": lambda x: time.sleep(3600), "zeros": lambda x: exp(x) * 0}[os.environ["FAULT"]]
"""


@pytest.fixture
def planted(project, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(project.write("site/sitecustomize.py", PLANTED).parent))


def test_a_killed_run_leaves_no_worker_and_resumes_without_losing_or_doubling(project, planted, monkeypatch):
    project.write("lines.txt", "\n".join(["# a note", *LINES, EXP, BAD, *LINES]))
    flags = ["api-check", "--accuracy=True", "--api_config_file=lines.txt", "--log_dir=log", "--cpus=1"]
    checkpoint = project.path / "log" / "checkpoint.txt"
    with monkeypatch.context() as patch:
        patch.setenv("FAULT", "hang")
        run = subprocess.Popen([sys.executable, "-m", "pytest_fluxperf.cli", *flags], stdout=subprocess.DEVNULL)
    project.started.append(run)
    wait_until(lambda: checkpoint.exists() and checkpoint.read_text().count("\n") == len(LINES), 300)
    workers = psutil.Process(run.pid).children(recursive=True)
    assert workers
    run.kill()
    wait_until(lambda: not any(map(_alive, workers)))

    done = project.fluxperf(*flags, "--json")
    summary = json.loads(done.stdout.str())
    assert (done.ret, summary["verdicts"], summary["ignored"]) == (1, {"pass": 11, "config_parse": 1}, 1)
    done.stderr.fnmatch_lines(["resuming: 10 of 12 lines are done", "*column 35: expected a value*"])
    assert (project.path / "log" / "api_config_pass.txt").read_text().splitlines() == [*LINES, EXP]
    assert checkpoint.read_text().splitlines() == [*LINES, EXP, BAD]

    monkeypatch.setenv("FAULT", "zeros")
    done = project.fluxperf(*flags[:2], *flags[3:], "--retest=pass,config_parse", "--exit_on_error=True")
    assert done.ret == 1
    done.stdout.fnmatch_lines(
        ["1 cause, *failures.md", "*.py: the script reproduces it", "12 lines, 1 failure, 1 not run"]
    )
    assert 'paddle.exp(Tensor([1],"float64"), )' in (project.path / "log" / "failures.md").read_text()
    assert (project.path / "log" / "api_config_paddle_accuracy.txt").read_text() == EXP + "\n"
    assert (project.path / "log" / "replaced" / "api_config_pass.txt").read_text().splitlines() == [*LINES, EXP]


def test_a_retest_with_no_lines_is_not_green_and_changes_nothing(project):
    shutil.copytree(REPOSITORY / "tests/release/project/api-check", project.path / "log")
    before = {path: path.read_bytes() for path in (project.path / "log").iterdir()}
    done = project.fluxperf("api-check", "--accuracy=True", "--retest=accuracy_error", "--atol=1", "--log_dir=log")
    assert done.ret == 5
    done.stderr.fnmatch_lines(["*no line in * has the verdict paddle_accuracy*"])
    assert before == {path: path.read_bytes() for path in before}


@pytest.mark.parametrize("accelerator", ["npu", "cuda"])
def test_the_shipped_case_for_accelerators_has_the_lines_of_the_one_for_the_cpu(accelerator):
    device, cpu = Loader(accelerator).load(REPOSITORY / "cases/paddle_api.yaml")
    assert accelerator in device.accelerator
    assert parts_of(device) == parts_of(cpu)


def test_each_answer_goes_to_its_own_line_when_lines_are_sent_ahead(project):
    # Some lines are more than a socket's buffer holds.
    wanted = {}
    for size in range(100, 160):
        name = "n" * (300_000 if size % 10 == 0 else 1)
        wanted[f'paddle.abs(Tensor([{size}],"float32"), name="{name}", )'] = "pass"
        wanted[f'paddle.abs(Tensor([{size}],"float32"), ., )'] = "config_parse"
    project.write("lines.txt", "\n".join(wanted))
    flags = ["--accuracy=True", "--api_config_file=lines.txt", "--log_dir=log", "--cpus=1", "--num_workers_per_gpu=2"]
    assert project.fluxperf("api-check", *flags).ret == 1
    results = [json.loads(text) for text in (project.path / "log" / "results.jsonl").read_text().splitlines()]
    assert sorted((result["line"], result["verdict"]) for result in results) == sorted(wanted.items())


def _alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_each_api_is_a_test_in_which_a_lost_pass_is_red_and_a_known_failure_is_not(project, planted):
    project.write("cases/lines.txt", "\n".join([*LINES, BAD]))
    params = {"configs": ["lines.txt", EXP], "filing_seconds": 0}
    project.case(workload="paddle_api", command=None, steps=None, params=params)
    project.record()
    done = project.run("-v", FAULT="zeros")
    done.assert_outcomes(passed=2, failed=1)
    done.stdout.fnmatch_lines(["*paddle*exp FAILED*", "*pass -> paddle_accuracy (the result differs in 4 of 4*"])
    assert "3 parts: 10 pass, 1 config_parse, 1 paddle_accuracy" in (project.output / "report.html").read_text()
    assert "paddle_accuracy in 1 line of paddle.exp" in next(project.output.rglob("failures.md")).read_text()


def test_timings_are_gated_against_the_baseline(project):
    params = {"configs": EXP, "mode": "paddle_gpu_performance", "repeats": 3}
    project.case(workload="paddle_api", command=None, steps=None, params=params)
    project.record()
    (path,) = project.baselines
    path.write_text(re.sub(r"\b\d(\.\d+)?e-0[5-7]\b|\b0\.000\d+", "1.0e-12", path.read_text()))
    project.run("--fluxperf-confirm=0").assert_outcomes(failed=1)
    assert project.result["failures"] == ["throughput"]


def test_on_an_npu_that_paddle_cannot_use_no_line_gets_a_verdict(project, npus):
    done = project.fluxperf("api-check", "--accuracy=True", "--npus=3,", f"--api_config={EXP}", "--log_dir=log")
    assert done.ret == 1
    done.stderr.fnmatch_lines(["*Paddle finds no NPU; install paddle-custom-npu*"])
    assert not (project.path / "log" / "checkpoint.txt").exists()
