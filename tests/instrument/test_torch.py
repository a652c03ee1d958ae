"""The instrument in real PyTorch trainings, which are in scripts/torch_trainings.py."""

import math
from importlib.metadata import version
from importlib.util import find_spec

import pytest

from kit.instrumented import SCRIPTS, Trainings, run_python, source_of

pytestmark = [pytest.mark.framework, pytest.mark.xdist_group("instrument-torch")]

LOOPS = [
    *("plain", "accumulation", "subclass", "checkpointing", "closure", "scaler", "scaled_then_divided", "gan"),
    *("compiled", "scripted", "apex"),
]
LIGHTNING = pytest.param("lightning", marks=pytest.mark.skipif(not find_spec("lightning"), reason="needs lightning"))
TRAINERS = ["accelerate_with_accumulation", "hugging_face", LIGHTNING]
PAUSE, INSIDE = 0.4, 0.02


@pytest.fixture(scope="module")
def trainings(tmp_path_factory):
    compared = [*LOOPS, "accelerate_with_accumulation", "hugging_face", "lightning", "broken_instrument"]
    return Trainings("torch_trainings.py", tmp_path_factory.mktemp("torch"), compared)


@pytest.mark.parametrize("name", LOOPS)
def test_each_iteration_is_one_step_with_its_loss(trainings, name):
    assert trainings.series(name, "loss") == trainings.returned(name)["losses"]
    assert len(trainings.series(name, "seconds")) == len(trainings.returned(name)["losses"])


@pytest.mark.parametrize("name", [*LOOPS, *TRAINERS])
def test_losses_random_numbers_and_compiled_graphs_are_those_of_a_run_without_it(trainings, name):
    assert trainings.returned(name) == trainings.returned(name, "without")


@pytest.mark.parametrize("name", TRAINERS)
def test_a_trainer_with_accumulation_gives_its_own_loss_and_samples(trainings, name):
    assert trainings.series(name, "loss") == pytest.approx(trainings.returned(name)["losses"], abs=1e-4)
    assert set(trainings.series(name, "samples")) == {12}


@pytest.mark.parametrize("name", ["scaler", "apex"])
def test_the_scaler_has_skipped_steps_that_are_counted(trainings, name):
    assert 0 < trainings.returned(name)["updates"] < len(trainings.series(name, "loss"))
    # The first update is skipped, so no optimizer has shown its device by then.
    assert trainings.source(name).finish().device == "cpu"


def test_samples_follow_the_loader_and_are_absent_without_one(trainings):
    assert trainings.series("plain", "samples") == [6, 6, 6, 2] * 3
    assert trainings.series("evaluation_after_epochs", "samples") == [6] * 9
    assert trainings.series("accumulation", "samples") == []


@pytest.mark.parametrize("name", ["evaluation", "evaluation_after_epochs", *TRAINERS[1:]])
def test_evaluation_and_saving_are_no_step_time(trainings, name):
    assert max(trainings.series(name, "seconds")[1:]) < PAUSE


@pytest.mark.parametrize("name", ["evaluation", "evaluation_after_epochs"])
def test_a_pass_without_gradients_in_each_step_is_step_time(trainings, name):
    assert min(trainings.series(name, "seconds")[1:]) >= INSIDE


def test_the_process_is_described(trainings):
    readings = trainings.source("plain").finish()
    assert (readings.reader, readings.world_size, readings.device) == ("instrument", 1, "cpu")
    assert readings.versions["torch"] == version("torch")
    assert readings.series["peak_memory_bytes"].values[-1] > 50e6
    assert readings.weight_reports


def test_spawned_ranks_lose_no_step_and_a_nan_on_the_second_counts(trainings):
    readings = trainings.source("spawned").finish()
    assert (list(readings.steps), readings.world_size) == ([1, 2, 3, 4, 5], 2)
    assert list(readings.series["samples"].values) == [12] * 5
    assert all(map(math.isfinite, readings.series["loss"].values))
    assert readings.non_finite_loss[0] == 4


def test_ranks_that_mp_spawn_starts_afresh_are_measured(tmp_path):
    done = run_python(tmp_path, SCRIPTS / "spawning.py")
    assert done.returncode == 0, done.stderr
    readings = source_of(tmp_path).finish()
    assert (list(readings.steps), readings.world_size) == ([1, 2, 3], 2)
    assert list(readings.series["loss"].values) == [1.0, 0.25, 0.0625]
    assert {report["rank"] for report in readings.weight_reports} == {0, 1}


def test_an_error_in_the_instrument_leaves_the_training_alone(trainings):
    assert trainings.returned("broken_instrument") == trainings.returned("broken_instrument", "without")
    source = trainings.source("broken_instrument")
    source.finish()
    assert not source.has_steps
    assert "turned off by an error of its own, TypeError" in source.why_no_steps


def test_an_error_in_the_tracker_of_the_weights_turns_off_that_alone(trainings):
    readings = trainings.source("broken_tracker").finish()
    assert readings.last_step == 6
    assert readings.weight_reports[-1]["error"].startswith("TypeError")
