"""The first update of a case says what it saw, and what to put in the case."""

import pytest


def test_first_update_says_what_it_saw_and_its_advice_works(project):
    project.case(steps=None)
    variables = {"STEPS": "range(50)", "EXTRA": "{'samples': 32}"}
    project.record(**variables).stdout.fnmatch_lines(
        [
            "net_*: read 50 steps from its steps file; it reports 32 samples a step; its speed is in images/s",
            "  put this in the case, and record it again:",
            "    batch_size: 32",
            "    steps: 50",
            "  if its samples are not images, add 'measure: {unit: samples/s}'; the baseline stays valid",
        ],
        consecutive=True,
    )
    assert "from its steps file" not in project.record(**variables).stdout.str()
    project.case(steps=50, batch_size=32, measure={"unit": "samples/s"})
    assert "put this in" not in project.record(**variables).stdout.str()
    assert project.run(**variables).ret == 0


def test_run_that_reports_no_batch_size_is_asked_for_one(project):
    project.case()
    project.record().stdout.fnmatch_lines(
        ["*it reports no batch size, so a step counts as 1 sample*", "*batch_size: N*"]
    )


@pytest.mark.parametrize(
    ("network", "unit"), [("Qwen2.5-7B", "samples/s"), ("bert_base", "samples/s"), ("Qwen-Image", "images/s")]
)
def test_language_model_is_not_measured_in_images(project, network, unit):
    project.case(network=network)
    project.record()
    assert (project.baseline["unit"], project.result["unit"]) == (unit, unit)


def test_another_unit_does_not_make_a_baseline_stale(project):
    project.case()
    project.record()
    project.case(measure={"unit": "clips/s"})
    assert (project.run().ret, project.result["unit"]) == (0, "clips/s")


def test_it_names_the_file_that_gave_the_steps(project):
    script = "for step in range(1, 21): print(f'step {step} loss {1 / step}')"
    project.write("cases/train.py", script)
    reader = {"pattern": r"step (?P<step>\d+) loss (?P<loss>\S+)"}
    project.case(command=["bash", "-c", "python train.py > train_0.log 2>&1"], steps=None, reader=reader)
    project.record().stdout.fnmatch_lines(["*read 20 steps from cases/train_0.log, with the case's pattern;*"])


def test_a_summary_has_no_steps_to_put_in_the_case(project):
    project.case(command=["echo", "Final Performance images/sec : 100.5"], steps=None, reader="summary")
    done = project.record()
    done.stdout.fnmatch_lines(["*read the script's summary;*"])
    done.stdout.no_fnmatch_line("*steps: 1*")
