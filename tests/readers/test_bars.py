import math

import pytest

from pytest_fluxperf.cases.reader_choice import ReaderChoice
from pytest_fluxperf.metrics.method import FIRST_RELEASE
from pytest_fluxperf.metrics.parsing.logged_launch import ReadOptions
from pytest_fluxperf.metrics.sources.log import LogParser
from readers.samples import TRACEBACK, diffusers, evaluation, figures, frame, read, series

LOSSES = {step: step / 100 for step in range(1, 21)}


def test_each_step_has_its_own_loss_and_not_that_of_its_first_frame():
    assert series(diffusers()) == LOSSES
    assert series(diffusers(), "lr") == dict.fromkeys(LOSSES, 5e-5)


def test_step_that_has_shown_only_the_loss_before_has_none():
    log = diffusers(last=5) + frame(6, 20, 12, "loss=0.05, lr=5e-5")
    assert (figures(log).last_step, max(series(log))) == (6, 5)


@pytest.mark.parametrize("text", ["9.5e-5", "-0.3", "1.53e+4", "-.000618", "inf", "-inf", "0"])
def test_loss_is_read_whole(text):
    assert read(diffusers(loss=lambda step: text)).readings.last_loss == float(text)


@pytest.mark.parametrize(
    "postfix",
    [
        "lr=1e-4, step_loss=0.5",
        "diff_loss_1=3, last_losses=4, loss=0.5, val_loss=9",
        "lr=[0.1, 0.2], loss=0.5",
        "loss=tensor(0.5000, device='npu:0'), lr=1",
        "v_num=3, train_loss_step=0.500, val_loss=9",
        "avr_loss=0.5",
    ],
)
def test_training_loss_is_found_among_other_keys(postfix):
    log = frame(0, 3, 0) + "".join(frame(step, 3, step, postfix) for step in (1, 2, 3))
    assert series(log) == {1: 0.5, 2: 0.5, 3: 0.5}


def test_loss_in_the_label_is_read():
    log = "".join(frame(step, 3, step, label=f"Train loss: 0.{step}") for step in (1, 2, 3))
    assert series(log) == {1: 0.1, 2: 0.2, 3: 0.3}


def test_field_cut_at_the_terminals_edge_is_not_read():
    log = "".join(frame(step, 3, step, "loss=0.5, lr=1.5e-5")[:-4] for step in (1, 2, 3))
    assert (series(log), series(log, "lr")) == ({1: 0.5, 2: 0.5, 3: 0.5}, {})


def test_last_loss_that_is_a_dash_is_not_known():
    readings = read(diffusers(loss=lambda step: "-" if step > 18 else 1)).readings
    assert (readings.last_loss, readings.series["loss"].steps[-1], readings.problems) == (None, 18, [])


def test_loss_that_is_never_a_number_is_a_problem():
    assert "no loss in the log is a number" in read(diffusers(loss=lambda step: "-")).readings.problems[0]


def test_brief_nan_is_kept_at_its_step_alone():
    losses = series(diffusers(loss=lambda step: "nan" if step == 7 else step))
    assert [step for step, loss in losses.items() if math.isnan(loss)] == [7]


def test_bar_goes_on_past_its_total():
    found = figures(diffusers(last=25))
    assert (found.first_step, found.last_step, found.total, found.last_loss) == (1, 25, 20, 0.25)


def test_frame_out_of_order_loses_no_step():
    frames = diffusers().split("\r")
    frames.insert(10, frames.pop(22))
    assert list(read("\r".join(frames)).readings.steps) == list(LOSSES)


@pytest.mark.parametrize(
    "change",
    [
        lambda log: log.replace("\r", "\r\n").encode("gbk"),
        lambda log: log.replace("\r", ""),
        lambda log: log.replace("\r", "\n[rank0]: "),
        lambda log: log.replace("\r", "\nnode-07: 2026-01-01T10:00:00Z "),
        lambda log: log.replace("\r", "\r\x1b[32m").replace("]", "]\x1b[0m"),
        lambda log: log.replace("]", "][04/10/24 21:45:15] INFO loss=9 saved [1/2]\n"),
        lambda log: log.replace("it/s", "batch/s").replace("s/it", "s/batch"),
        lambda log: log.replace(" ", "\u00a0"),
    ],
    ids=["gbk", "no line ends", "rank", "host", "colours", "glued text", "unit", "no-break spaces"],
)
def test_how_the_log_was_written_makes_no_difference(change):
    assert series(change(diffusers())) == LOSSES


@pytest.mark.parametrize("label", ["", "Loading pipeline components...", "Validation", "Generating train split"])
def test_other_bars_are_not_training(label):
    other = "".join(frame(count, 50, count, label=label) for count in range(51))
    found = figures(other + diffusers(last=10) + other + diffusers(first=11).split("]", 1)[1] + other)
    assert (found.last_step, found.total) == (20, 20)


def test_validation_bar_with_a_loss_is_not_training():
    assert read(diffusers(label="Validation")).reader is None


@pytest.mark.parametrize("options", [ReadOptions(steps=5), ReadOptions(method=FIRST_RELEASE)])
def test_bar_that_says_nothing_counts_only_if_alone_and_only_at_the_end(options):
    reading = LogParser(ReaderChoice(), options)
    reading.feed(evaluation(nested=False).encode())
    assert reading.reader is None
    reading.finish()
    assert reading.readings.last_step == 5
    assert read(evaluation(nested=False) * 2, steps=options.steps, method=options.method).reader is None
    assert read(evaluation(nested=False) * 2, name="tqdm").reader == "tqdm"


@pytest.mark.parametrize("first", [diffusers(last=9, loss=lambda step: "nan") + TRACEBACK, diffusers(30, 30) + "\n"])
def test_last_launch_counts_and_the_watcher_is_told(first):
    reading = LogParser(ReaderChoice())
    reading.feed(first.encode())
    before = reading.readings.rewinds
    reading.feed(diffusers(last=4).encode())
    reading.finish()
    assert reading.readings.rewinds != before
    assert (list(reading.readings.series["loss"].values), reading.readings.total) == ([0.01, 0.02, 0.03, 0.04], 20)


def test_launch_that_reports_no_step_is_not_covered_by_the_one_before():
    assert "reported no step" in read(diffusers() + frame(0, 20, 0)).readings.problems[0]


def test_resumed_bar_starts_after_its_opening_count():
    found = figures(diffusers(last=120, total=120, first=101))
    assert (found.first_step, found.speed.step_seconds) == (101, 2)


def test_steps_that_a_resumed_script_skips_are_not_timed():
    skipped = "".join(frame(count, 520, count / 100) for count in range(0, 501, 10))
    trained = "".join(frame(500 + step, 520, 5 + 2 * step, "loss=1") for step in range(1, 21))
    assert figures(skipped + trained).speed.step_seconds == 2


@pytest.mark.parametrize(
    ("labels", "total"),
    [(["Epoch 0", "Epoch 1"], None), (["Epoch 1/3", "Epoch 2/3"], 60), (["", ""], 40), (["Training"] * 2, 40)],
)
def test_bar_for_each_epoch_counts_on(labels, total):
    found = figures("\n".join(diffusers(label=label) for label in labels))
    assert (found.first_step, found.last_step, found.total, found.speed.step_seconds) == (1, 40, total, 2)


def test_printed_rates_are_readings_in_steps_a_second():
    log = diffusers(last=300, total=300).encode()
    assert read(log).readings.printed_rates == [0.5] * 400
    assert len(read(log, rates=550).readings.printed_rates) == 550
