"""A bar is training only with evidence that it is."""

import pytest

from pytest_fluxperf.metrics.method import FIRST_RELEASE, Method
from readers.samples import TRACEBACK, frame, read, series, trainer

OTHER_OUTPUT = "".join(f"[INFO] global_step={step}, speed=8\n" for step in range(1, 21))


def bar(label="", last=50, total=50):
    return "".join(frame(count, total, count, label=label) for count in range(last + 1)) + "\n"


@pytest.mark.parametrize("recorded", [None, "tqdm", "huggingface"])
@pytest.mark.parametrize("last", [50, 49], ids=["full", "without its last frame"])
@pytest.mark.parametrize(
    "label",
    [
        *("", "train", "train: Scanning data/labels... 50 images", "Packing train dataset", "Reading training data"),
        *("Training set", "Extracting training features", "Shuffling epoch 1", "Filter", "Downloading shards"),
    ],
)
def test_data_sets_bar_is_not_training(label, last, recorded):
    assert read(bar(label, last) + OTHER_OUTPUT, method=Method(version=2, reader=recorded)).reader is None


@pytest.mark.parametrize("label", ["Steps", "Training", "Training LoRA", "Train Epoch 3", "Iteration", "Pretraining"])
def test_label_that_names_training_is_evidence(label):
    readings = read(bar(label)).readings
    assert (readings.last_step, readings.warnings) == (50, [])


def test_announced_total_and_the_cases_own_words_are_evidence():
    assert read("Total optimization steps = 50\n" + bar("Progress")).readings.last_step == 50
    assert read("Total optimization steps = 50\n" + bar("Packing dataset")).reader is None
    assert read(bar("train"), name="tqdm").readings.last_step == 50
    assert [read(bar(), steps=steps).reader for steps in (50, 20)] == ["tqdm", None]


@pytest.mark.parametrize("log", [bar(), bar("train: Scanning"), bar(last=49) + OTHER_OUTPUT])
def test_released_baseline_keeps_its_bar_and_gets_a_warning(log):
    readings = read(log, method=FIRST_RELEASE).readings
    (warning,) = readings.warnings
    assert readings.last_step >= 49
    assert "without evidence" in warning
    assert "record the baseline again" in warning


def test_unfinished_bar_is_a_dead_trainer_only_where_it_cannot_pass():
    assert read(bar(last=8)).readings.last_step == 8
    assert read(bar(last=8) + TRACEBACK + OTHER_OUTPUT, steps=5).readings.last_step == 8
    assert read(bar(last=8), steps=5).reader is read(bar(last=8), stop_after=5).reader is None


def test_last_of_several_epochs_is_not_a_dead_trainer():
    assert read(bar() + bar(total=7, last=7) + bar(last=8)).reader is None


def test_trainer_without_a_bar_does_not_take_a_data_sets():
    log = bar() + "".join(f"{ {'loss': n, 'epoch': n / 3} }\n" for n in (1, 2, 3))
    assert "its dictionaries do not give their steps" in read(log).looked_for
    log += "{'train_runtime': 3.0, 'train_steps_per_second': 10.0, 'train_loss': 2.0, 'epoch': 1.0}\n"
    assert (series(log), series(log, "seconds")) == ({10: 1, 20: 2, 30: 3}, {})


@pytest.mark.parametrize("failed", [[0], [0, 0, 0], [3], [3, 0], [0, 3]])
def test_samples_are_those_of_the_launch_that_ran(failed):
    def start(size):
        return f"\nTotal train batch size (w. parallel) = {size}\nTotal optimization steps = 30\n"

    log = "".join(start(64) + trainer(steps) for steps in failed) + start(32) + trainer()
    assert list(series(log, "samples").values()) == [32]
