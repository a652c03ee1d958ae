"""The dialects in the table, with the forms that their versions and forks print."""

import math
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_fluxperf.cases.reader_choice import DIALECTS
from pytest_fluxperf.metrics.method import FIRST_RELEASE, Method
from pytest_fluxperf.metrics.readers.dialects.table import ROWS
from readers.dialect_samples import LINES, falling, log_in, stamp, yolo_frame
from readers.samples import TRACEBACK, diffusers, figures, in_pieces, megatron, read, series, state

each_dialect = pytest.mark.parametrize("dialect", DIALECTS)


def test_each_row_has_a_name_that_a_case_can_use_and_a_sample():
    assert set(DIALECTS) == set(ROWS) == set(LINES)


@each_dialect
@pytest.mark.parametrize("is_named", [False, True])
def test_steps_losses_and_times_are_read(dialect, is_named):
    found = figures(log_in(dialect), name=dialect if is_named else "auto")
    loss = found.series["loss"]
    assert (found.method.reader, found.problems) == (dialect, [])
    assert dict(zip(loss.steps, loss.values, strict=True)) == {step: falling(step) for step in range(1, 21)}
    assert found.speed.step_seconds == pytest.approx(4)
    assert found.total == (20 if dialect in ("mindformers", "nemo", "ultralytics", "keras") else None)


@each_dialect
def test_nan_of_an_earlier_launch_is_kept(dialect):
    log = log_in(dialect, lambda step: "nan" if step == 13 else 1.0, range(1, 16)) + TRACEBACK + log_in(dialect)
    found = figures(log)
    assert (found.first_non_finite, found.first_step, found.last_step, found.last_loss) == (13, 1, 20, falling(20))


@each_dialect
def test_new_dialect_never_displaces_the_reader_of_a_baseline(dialect):
    log = diffusers() + "\n" + log_in(dialect)
    assert read(log, method=Method(version=2, reader="tqdm")).reader == read(log, method=FIRST_RELEASE).reader == "tqdm"


@pytest.mark.parametrize("dialect", ["metriclogger", "imagenet", "ultralytics", "keras"])
def test_micro_batches_are_not_steps(dialect):
    found = figures(log_in(dialect), grad_accum=4)
    assert (found.last_step, found.last_loss, found.speed.step_seconds) == (6, falling(20), pytest.approx(16))


@pytest.mark.parametrize("dialect", ["mindformers", "metriclogger", "imagenet", "timm", "ultralytics"])
def test_log_that_starts_in_a_later_epoch_has_the_steps_of_the_whole_run(dialect):
    assert list(series(log_in(dialect, steps=range(21, 31)))) == list(range(21, 31))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("{ step:[    7/   50], loss: 1.5, per_step_time: 250ms, lr: 1e-5", ("mindformers", 7, 0.25)),
        ("Epoch:[  0/ 10], step:[    7/  625], loss:[1.5/2.5], time:3.9 ms, lr:0.01", ("mindspore", 8, None)),
        ("steps: 7 loss: 1.5000 iter time (s): 0.250 samples/sec: 32.000", ("deepspeed", 7, 0.25)),
        (
            "Train: [0/300][10/1251]\teta 0:09:01\ttime 0.25 (0.6)\tloss 1.5 (6.9)\tmem 9MB",
            ("imagenet", 11, 0.25),
        ),
        ("Train: [1][10/196]\tBT 0.250 (0.300)\tDT 0.001 (0.020)\tloss 1.500 (6.000)", ("imagenet", 11, 0.25)),
        (
            "Epoch: [2/100]  [ 10/100]  eta: 0:01:00  loss: 1.5 (2.5)  time: 0.25  data: 0.0",
            ("metriclogger", 211, 0.25),
        ),
        ("| epoch 001:    7 / 400 loss=1.500, ppl=2.83, wps=8, ups=4, wpb=2, num_updates=7", ("fairseq", 7, 0.25)),
        ("step     7 | loss: 1.500000 | lr 6.0e-04 | norm: 0.9 | dt: 250.00ms | tok/sec: 9.0", ("nanogpt", 7, 0.25)),
        ("Epoch: [0][10/200]\tLoss 1.5000\t", ("imagenet", 11, None)),
        ("  Epoch 2/2\n  9/9 [============] - 2s 250ms/step - loss: 1.5 - val_loss: 2.5", ("keras", 18, 0.25)),
        ("step:7 - train/loss:1.5 - train/lr(1e-3):0.01 - train/time(s):0.25", ("verl", 7, 0.25)),
        ("step:7 - actor/pg_loss:1.5 - timing_s/gen:0.2 - timing_s/testing:9 - timing_s/step:9.25", ("verl", 7, 0.25)),
        (
            "step:7 - actor/pg_loss:1.5 - timing_s/gen:0.2 - timing_s/testing:0.1 - timing_s/step:0.25",
            ("verl", 7, 0.25),
        ),
        ("Epoch 1/2\n100/100 ━━━━━━━━━━━━━━━━━━━━ 25s 250ms/step - accuracy: 0.5 - loss: 1.5000", ("keras", 100, 0.25)),
        ("Epoch 1/2\n100/100 - 25s - loss: 1.5000 - accuracy: 0.5 - 25s/epoch - 250ms/step", ("keras", 100, 0.25)),
        ("  1/9  2.3G  0.5  0.5  0.5  23  640: 100% ━━━━━━━━━━━━ 10/10 4.0it/s 2.5s", ("ultralytics", 10, 0.25)),
        (
            "  0/9  2.3G  0.5  0.5  0.5  1.5  23  640: 100%|##| 40/40 [00:10<00:00,  4.00it/s]",
            ("ultralytics", 40, 0.25),
        ),
    ],
)
def test_forms_of_other_versions_and_forks(line, expected):
    found = figures(line + "\n")
    assert (found.method.reader, found.last_step, found.speed and found.speed.step_seconds) == expected
    assert found.last_loss == 1.5


@pytest.mark.parametrize(
    "line",
    [
        "Test: [ 10/196]\tTime  0.522 ( 1.299)\tLoss 1.0833e+00 (7.8237e-01)\tAcc@1  75.78 ( 81.75)",
        "Val Epoch: [3][ 10/196]\tTime  0.522 ( 1.299)\tLoss 1.0833 (0.78)",
        "Test:  [ 10/100]  eta: 0:01:00  loss: 1.5 (2.5)  time: 0.25  data: 0.0",
        "313/313 [==============================] - 1s 3ms/step - loss: 0.2922 - accuracy: 0.8978",
        "step:0 - val/test_score/gsm8k:0.521",
        "epoch 001 | valid on 'valid' subset | loss 5.1 | ppl 34 | num_updates 400",
    ],
)
def test_evaluation_is_no_step(line):
    assert read(f"{line}\n" * 3).reader is None


def test_time_of_an_evaluation_within_a_step_is_left_out():
    lines = (
        f"step {step}: train loss 2.0, val loss 2.5\n" * (step % 30 == 0)
        + f"iter {step}: loss 1.5, time {8000 if step % 30 == 0 else 50}.00ms\n"
        for step in range(0, 301, 10)
    )
    assert figures("".join(lines)).speed.step_seconds == pytest.approx(0.05)


def test_first_batch_of_an_epoch_does_not_stand_for_the_steps_before_it():
    lines = (
        f"Epoch: [{epoch}][{index}/100]\tTime {10 if index == 0 else 1} (2)\tLoss 1.5 (2)\n"
        for epoch in range(2)
        for index in range(0, 100, 10)
    )
    assert series("".join(lines), "seconds")[101] == pytest.approx(1.9)


def test_run_is_complete_although_its_last_steps_get_no_line():
    lines = [f"Train: [{e}/2][{i}/25]\ttime 1 (1)\tloss 1.5 (2)\n" for e in range(2) for i in range(0, 25, 10)]
    whole, short = figures("".join(lines)), figures("".join(lines[:-2]))
    assert (whole.reached(whole.total), short.reached(short.total)) == (True, False)


def test_first_line_in_epoch_1_is_the_runs_start_unless_the_script_has_resumed():
    log = log_in("imagenet", steps=range(11, 21))
    assert figures(log).first_step == 1
    assert figures("=> loaded checkpoint 'last.pth' (epoch 1)\n" + log).first_step == 11


def test_epochs_may_differ_in_length():
    log = "Epoch: [0][9/10]\tTime 1 (1)\tLoss 2 (2)\nEpoch: [1][4/5]\tTime 1 (1)\tLoss 1 (2)\n"
    assert series(log) == {10: 2, 15: 1}


def test_late_slowdown_is_not_hidden_in_detectron2s_running_mean():
    log, total = "Starting training from iteration 0\n", 0.0
    for step in range(4, 101):
        total += 1.0 if step <= 80 else 2.0
        log += f" iter: {step - 1}  total_loss: 1.5  time: {total / (step - 3):.4f}  lr: 0.1\n" * (step % 20 == 0)
    assert series(log, "seconds") == pytest.approx({20: 1, 40: 1, 60: 1, 80: 1, 100: 2}, rel=0.001)


def test_mindspore_interval_that_runs_on_into_the_next_epoch_gives_its_length():
    log = "".join(f"epoch: {(n - 1) // 25 + 1} step: {(n - 1) % 25 + 1}, loss is 1.5\n" for n in range(10, 101, 10))
    assert list(series(log)) == list(range(10, 101, 10))


def test_mindspore_ranks_may_print_an_epoch_late():
    log = "".join(f"epoch: {epoch} step: 50, loss is 1.5\n" for epoch in (1, 1, 2, 1, 2, 2, 3, 3, 3))
    assert list(series(log)) == [50, 100, 150]


def test_mindspore_log_that_starts_late_says_that_its_steps_are_too_few():
    assert "starts in epoch 3" in figures(log_in("mindspore", steps=range(21, 31))).warnings[0]


def test_nemo_bar_gives_each_count_its_own_values():
    def frame(count, step):
        return f"\rEpoch 0: :  5%|# | {count}/3 [00:41<13:13, reduced_train_loss={step}.0, train_step_timing in s=2.0]"

    log = frame(1, 1) + frame(2, 1) + frame(2, 2) + "DLL 2026-01-01 10:00:00.5 - 1 reduced_train_loss : 2.001 \n"
    assert series(log + frame(2, 2) + frame(3, 2)) == {1: 1, 2: 2.001}


def test_deepspeed_lines_give_way_to_the_trainers_own():
    engine = f"[{stamp(9)}] [INFO] [Rank 0] step=9, skipped=0, lr=[1e-05]\nloss: 3\n"
    assert read(megatron() + engine).reader == "megatron"


def test_deepspeed_run_that_was_stopped_keeps_the_loss_of_its_last_step():
    log = log_in("deepspeed") + "Loss: 9.0\n"
    assert (read(log).readings.last_loss, read(log, cut_short=True).readings.last_loss) == (9, falling(20))


@pytest.mark.parametrize(
    ("log", "words"),
    [
        ("Train on 600 samples\n" + log_in("keras"), "counts samples"),
        ("Epoch 1/2\n600/600 [============] - 5s 80us/sample - loss: 0.5\n", "counts samples"),
        ("Epoch 1/2\n600/600 [============] - 5s 700us/step - loss: 0.5 - acc: 0.5\n", "counts samples"),
        ("9/9 [============] - 5s 600ms/step - loss: 0.5 - val_loss: 0.5\n" * 2, "no lines such as `Epoch 2/10`"),
        (log_in("keras", steps=range(1, 8)) + log_in("keras", steps=range(12, 15)), "overwritten each other"),
    ],
    ids=["announced", "unit", "old", "no headings", "overwritten"],
)
def test_keras_log_that_cannot_be_read_rightly_is_refused(log, words):
    reading = in_pieces(log.encode(), range(0, len(log), 50))
    assert (reading.reader, list(reading.readings.steps), words in reading.looked_for) == (None, [], True)


def test_keras_evaluation_after_the_training_is_not_its_last_loss():
    log = log_in("keras") + "10/10 [==============] - 1s 3ms/step - loss: 9.0\n"
    assert figures(log).last_loss == falling(20)


def test_short_ultralytics_epochs_are_timed_by_their_closing_rate():
    log = "".join(yolo_frame(epoch, count, 1.5, seconds=1.05) for epoch in (1, 2) for count in range(11))
    assert figures(log + "\n").speed.step_seconds == pytest.approx(1.05)


LOGS = [log_in(dialect, steps=(1, 2, 10, 11, 12)) for dialect in DIALECTS]
EDITS = [b"", b"0", b"9" * 30, b"nan", b"inf", b"-", b"\xff", b"\n", b"/0", b"1e999", b" eval ", TRACEBACK.encode()]


@settings(max_examples=120)
@given(
    logs=st.lists(st.sampled_from(LOGS), min_size=1, max_size=3),
    edits=st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 9), st.sampled_from(EDITS)), max_size=8),
    size=st.integers(40, 400),
    grad_accum=st.sampled_from([1, 3]),
)
def test_damaged_log_reads_the_same_in_pieces_and_never_gives_an_error(logs, edits, size, grad_accum):
    log = "".join(logs).encode()
    for start, length, text in edits:
        log = log[: start % len(log)] + text + log[start % len(log) + length :]
    reading = read(log, grad_accum=grad_accum)
    assert state(in_pieces(log, range(0, len(log), size), grad_accum=grad_accum)) == state(reading)
    for steps in (reading.readings.steps, *(one.steps for one in reading.readings.series.values())):
        assert all(earlier < later for earlier, later in pairwise(steps))
    assert "failed with" not in "".join(reading.readings.problems) + reading.looked_for
    speed = figures(log, grad_accum=grad_accum).speed
    assert speed is None or 0 < speed.step_seconds < math.inf


@settings(max_examples=60)
@given(dialect=st.sampled_from(DIALECTS), losses=st.lists(st.floats(-999, 999, width=16), min_size=20, max_size=20))
def test_any_losses_are_read_back(dialect, losses):
    printed = {step: float(f"{loss:.4g}") for step, loss in enumerate(losses, 1)}
    assert series(log_in(dialect, printed.get)) == printed
