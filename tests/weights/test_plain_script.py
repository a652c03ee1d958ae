"""The weights gate as a user meets it: on a script that prints nothing, through real pytest sessions."""

import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = [pytest.mark.framework, pytest.mark.skipif(not find_spec("torch"), reason="needs torch")]

OTHER_INSTRUCTIONS = {"ATEN_CPU_CAPABILITY": "default", "ONEDNN_MAX_CPU_ISA": "SSE41", "MKL_CBWR": "COMPATIBLE"}


@pytest.fixture
def script(project, shared_cores):
    """Write the case. Its speed and memory are not gated, since the host is busy with other tests."""

    def write(precision="fp32", **tolerance):
        shutil.copy(Path(__file__).with_name("fine_tune.py"), project.write("cases/fine_tune.py", ""))
        command = ["python", "fine_tune.py", precision]
        tolerance = {"throughput": "off", "memory": "off", **tolerance}
        project.case(command=command, steps=20, batch_size=8, instrument=True, tolerance=tolerance)
        return project

    return write


def test_faults_that_the_loss_does_not_show_fail_as_weights(script):
    project = script("bf16")
    project.record()
    assert project.baseline["weights"].keys() == {"step", "updates", "final_step", "final_updates"}
    assert project.run(**OTHER_INSTRUCTIONS).ret == 0

    for fault, headline in {
        "zero_rate": "the weights did not move",
        "dropped_condition": "the weights moved another way",
        "frozen_block": "other parameters are trained than before: tensors 25 to 32, 34, 36 of 48 stopped moving",
    }.items():
        assert project.run(FAULT=fault).ret == 1
        assert project.result["failures"] == ["weights"]
        assert headline in project.result["headline"]


def test_run_without_a_report_at_the_baselines_end_warns(script):
    project = script()
    project.record()
    (path,) = project.baselines
    path.write_text(path.read_text().replace("final_step: 20", "final_step: 21"))

    done = project.run()

    assert done.ret == 0
    assert "its weights are not judged at step 21, which has no report" in done.stdout.str()


def test_script_with_no_seed_is_gated_by_size_and_recording_says_so(script):
    project = script(loss="off")

    project.record(FAULT="no_seed").stdout.fnmatch_lines(["*only the size of their update is gated*"])

    assert project.baseline["weights"]["repeats"] is False
    assert project.run(FAULT="doubled_rate").ret == 1
    assert [check["metric"] for check in project.result["checks"]] == ["weights_size"]
    assert project.result["failures"] == ["weights"]


def test_weights_that_never_move_are_not_recorded(script):
    project = script()

    assert project.run("--update-baselines", FAULT="zero_rate").ret == 1

    assert "the weights did not move in 20 steps" in project.result["headline"]
    assert project.baselines == []
