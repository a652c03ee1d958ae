import subprocess
import sys
from importlib.util import find_spec

import pytest

from readers.samples import TRACEBACK, diffusers, evaluation, figures, frame, read, series, trainer

LOSSES = {10: 0.1, 20: 0.2, 30: 0.3}
SCRIPT = """
import torch, transformers

class Model(torch.nn.Linear):
    def forward(self, x, labels):
        return {"loss": (super().forward(x)[:, 0] - labels).square().mean()}

data = [{"x": torch.ones(2) * n / 40, "labels": torch.tensor(1.0)} for n in range(40)]
for quiet in (False, True):
    options = transformers.TrainingArguments(
        "out", max_steps=30, logging_steps=5, eval_strategy="steps", eval_steps=10, save_strategy="no", report_to=[],
        use_cpu=True, disable_tqdm=quiet, log_level="info",
    )
    trainer = transformers.Trainer(Model(2, 1), options, train_dataset=data, eval_dataset=data)
    trainer.train()
    trainer.evaluate()
    print("TRUTH", {entry["step"]: entry["loss"] for entry in trainer.state.log_history if "loss" in entry}, "END")
"""


@pytest.mark.parametrize("nested", [True, False])
@pytest.mark.parametrize("evaluate_at", [None, 20, 25, 30])
@pytest.mark.parametrize("buffered", [False, True])
def test_losses_get_their_steps_however_late_they_come(buffered, evaluate_at, nested):
    log = trainer(34, 34, buffered=buffered, evaluate_at=evaluate_at, nested=nested) + evaluation(nested=False)
    found = figures(log)
    assert series(log) == LOSSES
    assert (found.first_step, found.last_step, found.total, found.speed.step_seconds) == (1, 34, 34, 2)


def test_mean_of_the_run_is_not_its_last_loss():
    assert figures(trainer()).last_loss == 0.3
    assert figures(trainer(every=500)).last_loss is None


def test_loss_that_no_frame_came_before_takes_the_frame_after():
    log = frame(0, 30, 0, label="") + frame(8, 30, 1, label="") + "\r      \r{'loss': '0.5', 'epoch': '1'}\n"
    assert series(log + frame(10, 30, 1, label="")) == {10: 0.5}


def test_evaluation_with_as_many_steps_as_the_training_is_not_a_launch():
    assert series(trainer() + evaluation(30, nested=False)) == LOSSES


def test_unlabelled_bar_before_the_training_is_not_the_training():
    assert figures(evaluation(50, nested=False) + trainer()).last_step == 30


@pytest.mark.parametrize("buffered", [False, True])
@pytest.mark.parametrize(
    "first",
    [trainer(12, scale=9) + TRACEBACK, trainer(12, scale=9), trainer(12, 90, scale=9), trainer(40, 40), diffusers()],
    ids=["crashed", "killed", "killed with another total", "complete", "another dialect"],
)
def test_last_launch_counts(first, buffered):
    log = first + "\n" + trainer(buffered=buffered)
    assert (series(log), figures(log).total) == (LOSSES, 30)


@pytest.mark.parametrize("before", ["", trainer(), trainer(12) + TRACEBACK])
def test_launch_that_died_before_its_first_loss_is_read_from_its_bar(before):
    found = figures(before + trainer(8) + TRACEBACK)
    assert (found.last_step, found.total, found.last_loss) == (8, 30, None)


def test_crash_in_an_evaluation_leaves_the_trainings_steps():
    assert figures(trainer(20) + evaluation(9)[:200] + TRACEBACK).last_step == 20


def test_leap_of_a_resumed_run_is_not_timed():
    log = frame(0, 2000, 0, label="")
    log += "".join(frame(1000 + n, 2000, 11 + 8 * n, label="", rate=504) for n in range(1, 11))
    found = figures(log)
    assert (found.first_step, found.speed.step_seconds) == (1001, 8)


def test_batch_size_is_taken_from_the_log():
    log = "Total train batch size (w. parallel, distributed & accumulation) = 1,024\n" + trainer()
    assert figures(log).throughput == 512


def test_dictionary_that_names_its_step_needs_no_bar():
    log = "".join(f"{{'loss': 0.{n}, 'epoch': 0.1, 'global_step/max_steps': '{5 * n}/100'}}\n" for n in (1, 2))
    assert series(log) == {5: 0.1, 10: 0.2}


def test_dictionary_that_a_callback_prints_too_counts_once():
    log = trainer(10).replace(f"\r{' ' * 40}", "[INFO] >> {'loss': 0.1000, 'epoch': 1.00}\n\r" + " " * 40)
    assert series(log) == {10: 0.1}


def test_first_step_may_be_logged_out_of_turn():
    records = "".join(f"{ {'loss': step, 'epoch': step / 100} }\n" for step in (1, 10, 20, 30))
    assert list(series(trainer(35, 100, every=500) + records)) == [1, 10, 20, 30]


@pytest.mark.framework
def test_installed_trainer_is_read_with_and_without_its_bar(tmp_path):
    if not all(map(find_spec, ("accelerate", "transformers"))):
        pytest.skip("the Trainer is not installed")
    command = [sys.executable, "-u", "-c", SCRIPT]
    output = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=True).stdout
    launches = output.split(b"END")[:-1]
    assert len(launches) == 2
    for launch in launches:
        log, _, truth = launch.partition(b"TRUTH")
        assert series(log) == pytest.approx(eval(truth), rel=1e-3)
        assert (read(log).reader, figures(log).last_step, figures(log).total) == ("huggingface", 30, 30)
