"""The instrument in real Paddle trainings, which are in scripts/paddle_trainings.py."""

import pytest

from kit.instrumented import Trainings

pytestmark = [pytest.mark.framework, pytest.mark.xdist_group("instrument-paddle")]

LOOPS = ["plain", "minimize", "gan", "scaler", "to_static"]
PAUSE, INSIDE = 0.4, 0.02


@pytest.fixture(scope="module")
def trainings(tmp_path_factory):
    return Trainings("paddle_trainings.py", tmp_path_factory.mktemp("paddle"), LOOPS)


@pytest.mark.parametrize("name", LOOPS)
def test_each_iteration_is_one_step_with_the_loss_of_a_run_without_it(trainings, name):
    assert trainings.returned(name) == trainings.returned(name, "without")
    assert trainings.series(name, "loss") == trainings.returned(name)["losses"]


def test_the_scaler_has_skipped_steps_that_are_counted(trainings):
    assert 0 < trainings.returned("scaler")["updates"] < len(trainings.series("scaler", "loss"))


def test_evaluation_is_no_step_time_and_a_pass_in_each_step_is(trainings):
    assert all(INSIDE <= seconds < PAUSE for seconds in trainings.series("evaluation", "seconds")[1:])


def test_the_process_and_its_samples_are_described(trainings):
    readings = trainings.source("plain").finish()
    assert (readings.world_size, readings.device) == (1, "cpu")
    assert list(readings.series["samples"].values) == [6, 6, 6, 2] * 2
    assert "paddlepaddle" in readings.versions
    assert readings.weight_reports
