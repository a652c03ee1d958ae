"""Cases with `instrument: true`, in real pytest sessions."""

import json
import subprocess
import sys
import venv
from importlib.metadata import version

import pytest

from kit.instrumented import SCRIPTS, source_of
from kit.project import TRAINER

QUICK = str(SCRIPTS / "no_framework.py")


def saved_steps(folder):
    (path,) = folder.glob("**/steps.jsonl")
    return [line for line in map(json.loads, path.read_text().splitlines()) if "step" in line]


@pytest.mark.framework
def test_a_silent_script_is_measured_under_torchrun(project, shared_cores):
    command = ["python", str(SCRIPTS / "plain.py"), "30"]
    project.case(command=command, steps=30, instrument=True, batch_size=6, devices=2, launcher="torchrun")
    project.run(LOSSES=project.path / "losses.json")
    steps = saved_steps(project.output)
    assert [step["loss"] for step in steps] == json.loads((project.path / "losses.json").read_text())
    assert {step["samples"] for step in steps} == {12}
    assert project.result["failures"] == ["no-baseline"]
    assert project.result["versions"]["torch"] == version("torch")


@pytest.mark.framework
def test_a_silent_script_is_measured_under_accelerate(project, shared_cores):
    project.case(command=["python", str(SCRIPTS / "plain.py"), "9"], steps=9, instrument=True, launcher="accelerate")
    project.run()
    assert (len(saved_steps(project.output)), project.result["failures"]) == (9, ["no-baseline"])


def test_a_silent_run_does_not_stall_and_is_stopped_where_the_case_says(project):
    project.case(command=["python", QUICK, "9999"], steps=None, stop_after=150, instrument=True, stall_timeout="2s")
    project.record(PAUSE=0.02)
    assert project.baseline["method"]["reader"] == "instrument"
    assert project.baseline["last_step"] == 150


def test_a_shell_script_and_its_repro_script_load_the_instrument(project):
    project.write("train.sh", f"export PYTHONPATH=$PYTHONPATH:/more\npython {QUICK} 50 > /dev/null &\nwait\n")
    project.case(command=["bash", "../train.sh"], instrument=True)
    project.record()
    (repro,) = project.output.glob("*/repro.sh")
    subprocess.run([repro, project.path / "again"], check=True)
    assert source_of(project.path / "again").finish().last_step == 50
    assert "export FLUXPERF_INSTRUMENT=" in project.run("--fluxperf-dry-run").stdout.str()


def test_the_versions_are_those_that_the_process_imported(project):
    project.write("source/diffusers/__init__.py", "__version__ = '9.9.dev0'")
    project.write("packages/peft-0.0.1.dist-info/METADATA", "")
    start = "import diffusers, runpy, sys; sys.argv[1:] = ['50']"
    paths = f"$PYTHONPATH:{project.path}/source:{project.path}/packages"
    project.write("train.sh", f"PYTHONPATH={paths} python -c \"{start}; runpy.run_path('{QUICK}')\"")
    project.case(command=["bash", "../train.sh"], instrument=True)
    project.record()
    assert project.result["versions"].items() >= {"diffusers": "9.9.dev0", "peft": "0.0.1"}.items()


def test_no_step_fails_and_says_why(project):
    project.case(command=["python", "-I", "-c", "print('done')"], instrument=True)
    done = project.run("--update-baselines")
    assert project.result["failures"] == ["no-metrics"]
    done.stdout.fnmatch_lines(
        ["*reported no steps*", "*saw no framework*", "*started with -I*", "*replaces PYTHONPATH*", "*container*"]
    )


def test_the_log_gives_the_steps_if_the_instrument_saw_none_and_that_is_said(project):
    project.write("train.py", "for step in range(1, 51): print({'loss': 1 / step, 'epoch': step / 50, 'step': step})")
    reader = {"pattern": r"'loss': (?P<loss>[\d.]+).*'step': (?P<step>\d+)"}
    project.case(command=["python", "../train.py"], instrument=True, reader=reader)
    project.record()
    assert any(text.startswith("its steps are from its log") for text in project.result["warnings"])


def test_a_steps_file_comes_before_the_instrument(project):
    own = "from pytest_fluxperf.probe import Probe; p = Probe(); [p.step(loss=7 - n / 10) for n in range(50)]"
    project.case(command=["python", QUICK, "20"], instrument=True)
    project.record(AT_THE_END=own)
    assert (project.baseline["method"]["reader"], project.baseline["last_step"]) == ("steps", 50)


def test_a_crash_that_the_shell_script_hides_is_seen(project):
    project.write("train.sh", f"python {QUICK} 50\necho Final result\n")
    project.case(command=["bash", "../train.sh"], instrument=True)
    project.run("--update-baselines", AT_THE_END="raise OSError('the disk is full')")
    assert project.result["failures"] == ["crash"]


def test_a_case_without_the_key_gets_no_instrument(project):
    project.case(command=[sys.executable, str(TRAINER), "50"])
    assert "FLUXPERF_INSTRUMENT" not in project.run("--fluxperf-dry-run").stdout.str()


def test_an_interpreter_without_fluxperf_loads_the_instrument(project):
    venv.create(project.path / "bare")
    project.case(command=["python", QUICK, "50"], python=str(project.path / "bare/bin/python"), instrument=True)
    project.record()
    assert project.baseline["method"]["reader"] == "instrument"


@pytest.mark.framework
def test_a_silent_script_is_measured_under_paddles_launcher(project, shared_cores):
    script = """
        import paddle
        paddle.distributed.init_parallel_env()
        model = paddle.DataParallel(paddle.nn.Linear(4, 1))
        optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())
        for _ in range(9):
            model(paddle.randn([6, 4])).square().mean().backward()
            optimizer.step()
            optimizer.clear_grad()
    """
    project.write("train.py", script)
    project.case(command=["../train.py"], steps=9, instrument=True, devices=2, launcher="paddle")
    project.run()
    assert (len(saved_steps(project.output)), project.result["failures"]) == (9, ["no-baseline"])
