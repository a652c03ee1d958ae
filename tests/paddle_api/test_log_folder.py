import math
import os
import re
import time
from contextlib import closing

import pytest

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.paddle_api.cli.conditions import changed_conditions
from pytest_fluxperf.workloads.paddle_api.cli.log_folder import LogFolder
from pytest_fluxperf.workloads.paddle_api.outcome import Outcome
from pytest_fluxperf.workloads.paddle_api.records import log_entry
from pytest_fluxperf.workloads.paddle_api.workers.worker import Worker

ERRORS = [{"dtype": "float32", "mode": "forward", "max_abs_diff": 1, "max_rel_diff": 2}]


@pytest.fixture
def folder(tmp_path):
    with closing(LogFolder(tmp_path)) as log_folder:
        log_folder.record_conditions({"mode": "accuracy", "atol": None}, retest=False)
        for line, verdict in (('a("x", )', "pass"), ("b", "timeout"), ("c", "timeout"), ("d", "pass")):
            log_folder.record(line, Outcome(verdict, errors=ERRORS))
    return tmp_path


@pytest.mark.parametrize("lost", [1, 2])
def test_a_line_whose_checkpoint_was_cut_short_leaves_no_trace(folder, lost):
    checkpoint = folder / "checkpoint.txt"
    checkpoint.write_text(checkpoint.read_text()[:-lost])
    with closing(LogFolder(folder)) as log_folder:
        assert list(log_folder.recover_done()) == ['a("x", )', "b", "c"]
    assert (folder / "api_config_pass.txt").read_text() == 'a("x", )\n'
    assert [len((folder / name).read_text().splitlines()) for name in ("tol.csv", "results.jsonl")] == [4, 3]


def test_a_retest_that_was_interrupted_goes_on_with_what_is_left(folder):
    with closing(LogFolder(folder)) as log_folder:
        assert list(log_folder.start_retest(["timeout"])) == ["b", "c"]
        log_folder.recover_done()
        assert not (folder / "api_config_timeout.txt").exists()
        log_folder.record("b", Outcome("timeout"))
    with closing(LogFolder(folder)) as log_folder:
        lines, done = log_folder.start_retest(["timeout"]), log_folder.recover_done()
        assert [line for line in lines if line not in done] == ["c"]


def test_results_of_other_settings_are_not_resumed(folder):
    with closing(LogFolder(folder)) as log_folder, pytest.raises(FluxperfError, match="a run with atol=None"):
        log_folder.record_conditions({"mode": "accuracy", "atol": 1}, retest=False)


def test_two_runs_cannot_share_a_folder(folder):
    with closing(LogFolder(folder)), pytest.raises(FluxperfError, match="another run is using"):
        LogFolder(folder)


@pytest.mark.parametrize("name", ["checkpoint.txt", "api_config_accuracy_error.txt", "api_config_pass.txt", "tol.csv"])
def test_the_folder_of_another_tool_is_refused_untouched(tmp_path, name):
    (tmp_path / name).write_text("a\n")
    with pytest.raises(FluxperfError, match=f"holds {name} and no run.json.*PaddleAPITest"):
        LogFolder(tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "a\n")]


@pytest.mark.parametrize("text", ["", "[]", '{"version": 1}', '{"version": 1, "mode": "accuracy", "generation": "x"}'])
def test_a_run_json_that_is_not_ours_is_not_overwritten(tmp_path, text):
    (tmp_path / "run.json").write_text(text)
    with closing(LogFolder(tmp_path)) as log_folder, pytest.raises(FluxperfError, match="is damaged, or is not from"):
        log_folder.record_conditions({"mode": "accuracy"}, retest=False)
    assert (tmp_path / "run.json").read_text() == text


def test_a_pass_that_another_tool_added_is_not_done_and_not_erased(folder):
    for name in ("checkpoint.txt", "api_config_pass.txt"):
        with (folder / name).open("a") as file:
            file.write("theirs\n")
    with closing(LogFolder(folder)) as log_folder:
        assert list(log_folder.recover_done()) == ['a("x", )', "b", "c", "d"]
    assert (folder / "replaced/api_config_pass.txt").read_text() == "theirs\n"


def test_deleting_the_checkpoint_reruns_everything_and_keeps_the_verdicts(folder):
    (folder / "checkpoint.txt").unlink()
    with closing(LogFolder(folder)) as log_folder:
        assert not list(log_folder.recover_done())
    assert (folder / "replaced/api_config_timeout.txt").read_text() == "b\nc\n"


def test_a_retest_under_new_conditions_does_not_vouch_for_the_other_lines(folder):
    newer = {"mode": "accuracy", "atol": None, "paddlepaddle": "9.0"}
    with closing(LogFolder(folder)) as log_folder:
        assert log_folder.record_conditions(newer, retest=True) == {"paddlepaddle": None}
        assert list(log_folder.recover_done(log_folder.start_retest(["timeout"]))) == ['a("x", )', "d"]
        log_folder.record("b", Outcome("pass"))
    with closing(LogFolder(folder)) as log_folder:
        log_folder.record_conditions(newer, retest=False)
        assert list(log_folder.recover_done({"b", "d"})) == ['a("x", )', "b"]


def test_an_interrupted_retest_that_a_later_run_finished_is_not_resumed(folder):
    with closing(LogFolder(folder)) as log_folder:
        log_folder.recover_done(log_folder.start_retest(["timeout"]))
        for line in "bc":
            log_folder.record(line, Outcome("pass"))
        assert not log_folder.has_lines_to_retest(["timeout"])
        log_folder.record("e", Outcome("timeout"))
        assert list(log_folder.start_retest(["timeout"])) == ["e"]


@pytest.mark.parametrize(
    ("earlier", "current", "changed"),
    [
        ({}, {"test_amp": False, "paddle_commit": "a", "result_store": "there"}, {}),
        ({}, {"test_amp": True}, {"test_amp": False}),
        ({"paddle_commit": "a"}, {"paddle_commit": "b"}, {"paddle_commit": "a"}),
        ({"paddlepaddle": "3"}, {"paddlepaddle-gpu": "3"}, {"paddlepaddle": "3", "paddlepaddle-gpu": None}),
    ],
)
def test_a_condition_that_was_not_saved_had_its_default_or_is_unknown(earlier, current, changed):
    assert changed_conditions(earlier, current) == changed


def test_what_a_worker_prints_is_neither_padded_nor_lost():
    def printing(task, text):
        os.write(1, text.encode())
        return Outcome("pass")

    with closing(Worker(printing, 10**9, capped=False)) as worker:
        for text in ("a" * 200_000, "b", "", "c"):
            worker.ask("check", text, 60)
            assert worker.printed() == text


def test_a_worker_that_only_sleeps_is_stopped_before_its_time_limit():
    with closing(Worker(lambda *_: time.sleep(3600), 10**9, capped=False)) as worker:
        assert worker.ask("script", "", math.inf, idle=0.1).cause == "timeout"


def test_a_log_entry_has_the_marks_of_both_versions_of_error_stat_and_no_nul():
    line = 'paddle.abs(Tensor([2],"float32"), )'
    first, second, *middle, last = log_entry(line, Outcome("pass", "fine", output="a\0b")).splitlines()
    assert first.partition("test begin: ")[2] == second == line
    assert re.match(r">>> CASE (\w+) ", first)[1] == re.match(r"<<< CASE (\w+) ", last)[1]
    assert middle == ["a\ufffdb", "[pass] fine"]
