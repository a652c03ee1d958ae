"""A table or a summary counts only as far as this run has written it."""

import json
import os
import shutil
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_fluxperf.cases.reader_choice import ReaderChoice
from pytest_fluxperf.metrics.parsing.logged_launch import ReadOptions
from pytest_fluxperf.metrics.sources.summary import summary_of, summary_readings
from pytest_fluxperf.metrics.sources.tables import chosen_source

OLD = "step,loss\n1,9\n2,8\n3,7\n"
PRINTED = "Final Performance images/sec : 200.0\nFinal Train Accuracy : 27.3\nE2E Training Duration sec : 912\n"
RESULT_FILE = "Network = net\nBatchSize = 50\nActualFPS = 200.0\nTrainingTime = 250\nActualLoss = 1.5\n"


def write(path, text, mode="w", days_ago=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open(mode) as file:
        file.write(text)
    if days_ago:
        os.utime(path, (time.time() - 86400 * days_ago,) * 2)
    return path


def source_in(folder, options=None, **choice):
    return chosen_source(ReaderChoice(**choice), folder, folder / "train.log", options or ReadOptions())


def losses(readings):
    loss = readings.series.get("loss")
    return dict(zip(loss.steps, loss.values, strict=True)) if loss else {}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda path: None, {}),
        (lambda path: path.touch(), {}),
        (lambda path: path.rename(path.with_name("kept.csv")), {}),
        (lambda path: shutil.copy2(path, path.with_name("kept.csv")), {}),
        (lambda path: write(path, "1,5\n2,4\n", "a"), {1: 5, 2: 4}),
        (lambda path: write(path, "4,6\n", "a"), {4: 6}),
        (lambda path: write(path, "step,loss\n1,5\n"), {1: 5}),
        (lambda path: write(path, OLD), {1: 9, 2: 8, 3: 7}),
        (lambda path: (path.unlink(), write(path, OLD)), {1: 9, 2: 8, 3: 7}),
        (lambda path: write(path.with_name("a.csv"), "step,loss\n1,5\n"), {1: 5}),
    ],
    ids=["left", "touched", "moved", "copied", "again", "resumed", "emptied", "same", "anew", "another"],
)
def test_rows_of_yesterday_never_count(tmp_path, change, expected):
    path = write(tmp_path / "runs" / "metrics.csv", OLD, days_ago=1)
    source = source_in(tmp_path, file="runs/*.csv")
    change(path)
    assert losses(source.finish()) == expected
    assert expected or "Older rows do not count" in source.looked_for


def test_seeded_run_that_writes_the_file_anew_may_go_further_than_the_last(tmp_path):
    path = write(tmp_path / "metrics.csv", OLD, days_ago=1)
    source = source_in(tmp_path, file="metrics.csv")
    path.unlink()
    source.poll()
    write(path, OLD + "4,6\n")
    assert list(losses(source.finish())) == [1, 2, 3, 4]


def test_glob_that_matches_nothing_is_named(tmp_path):
    source = source_in(tmp_path, file="runs/*.csv")
    assert (source.finish().last_step, "wrote no file that matches 'runs/*.csv'" in source.looked_for) == (None, True)


@settings(max_examples=30)
@given(cut=st.integers(0, len(OLD)), is_stopped=st.booleans())
def test_row_that_is_half_written_waits(tmp_path_factory, cut, is_stopped):
    folder, text = tmp_path_factory.mktemp("run"), OLD.replace("\n", ".25\n").replace("loss.25", "loss")
    source = source_in(folder, file="*.csv")
    write(folder / "m.csv", text[:cut])
    early = losses(source.finish(cut_short=True) if is_stopped else source.poll())
    assert early == dict(list({1: 9.25, 2: 8.25, 3: 7.25}.items())[: max(text[:cut].count("\n") - 1, 0)])
    write(folder / "m.csv", text[cut:], "a")
    assert (losses(readings := source.finish()), readings.rewinds) == ({1: 9.25, 2: 8.25, 3: 7.25}, 0)


def test_first_ranks_file_gives_the_values_and_a_nan_counts_in_any(tmp_path):
    source = source_in(tmp_path, file="rank*.csv")
    write(tmp_path / "rank0.csv", OLD)
    write(tmp_path / "rank1.csv", OLD.replace("8", "nan").replace("7", "1"))
    readings = source.finish()
    assert (readings.last_loss, readings.non_finite_loss[0]) == (7, 2)


def state(last):
    history = [{"step": step, "loss": 1 / step} for step in range(10, last + 1, 10)]
    return json.dumps({"global_step": last, "max_steps": 40, "log_history": history})


@pytest.mark.parametrize("resumes", [True, False])
def test_history_that_the_trainer_copies_from_a_checkpoint_does_not_count(tmp_path, resumes):
    checkpoint = write(tmp_path / "out" / "checkpoint-20" / "trainer_state.json", state(20), days_ago=1)
    source = source_in(tmp_path, file="out/trainer_state.json")
    if not resumes:
        write(checkpoint, state(20))
    write(tmp_path / "out" / "trainer_state.json", state(40))
    assert list(losses(source.finish())) == ([30, 40] if resumes else [10, 20, 30, 40])


def summary(folder, printed=PRINTED, result_file=RESULT_FILE, **options):
    source = source_in(folder, ReadOptions(**options), name="summary")
    write(folder / "train.log", printed)
    if result_file:
        write(folder / "test" / "output" / "0" / "net_bs50_8p_perf.log", result_file)
    return source.finish()


def test_summary_is_taken_from_the_output_and_the_result_file(tmp_path):
    readings = summary(tmp_path, steps=100)
    assert (losses(readings), readings.metrics, readings.problems) == ({100: 1.5}, {"final_train_accuracy": 27.3}, [])
    assert readings.series["samples"].at(100) / readings.series["seconds"].at(100) == 200


def test_result_file_of_yesterday_is_not_read(tmp_path):
    write(tmp_path / "test" / "output" / "0" / "net.log", RESULT_FILE, days_ago=1)
    assert summary(tmp_path, "done\n", None).last_step is None


@pytest.mark.parametrize("value", ["", " ", "0.000", "inf", "-nan"])
def test_speed_that_a_crash_left_empty_is_a_problem(tmp_path, value):
    (problem,) = summary(tmp_path, PRINTED.replace("200.0", value)).problems
    assert "for 'Final Performance images/sec'" in problem


def test_empty_loss_or_accuracy_is_a_problem_unless_the_case_turns_it_off(tmp_path):
    empty = PRINTED.replace("27.3", ""), RESULT_FILE.replace("1.5", "")
    assert len(summary(tmp_path / "a", *empty).problems) == 2
    assert summary(tmp_path / "b", *empty, turned_off=("loss", "final_train_accuracy")).problems == []


@settings(max_examples=60)
@given(values=st.lists(st.floats().map(str) | st.text("0-.e n", max_size=5), min_size=3, max_size=3))
def test_any_summary_gives_a_speed_or_a_problem(values):
    text = "Final Performance ms/step : {}\nActualFPS = {}\nBatchSize = {}\n".format(*values)
    readings = summary_readings(summary_of(text), ReadOptions())
    assert readings.problems or 0 < readings.series["seconds"].at(1) < float("inf")
