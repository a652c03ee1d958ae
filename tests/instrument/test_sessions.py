"""Cases with `instrument: true`, in real pytest sessions."""

import json
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).with_name("scripts")


def saved_steps(project):
    (path,) = project.output.glob("*/steps.jsonl")
    return [line for line in map(json.loads, path.read_text().splitlines()) if "step" in line]


@pytest.mark.framework
def test_a_script_that_prints_nothing_is_measured(project):
    project.case(command=["python", str(SCRIPTS / "plain.py"), "30"], steps=30, instrument=True, batch_size=6)
    done = project.record(LOSSES=project.path / "losses.json")
    assert done.ret == 0, done.stdout.str()
    steps = saved_steps(project)
    assert [step["loss"] for step in steps] == json.loads((project.path / "losses.json").read_text())
    assert {step["samples"] for step in steps} == {6}
