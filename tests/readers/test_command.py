import gzip
import json
import subprocess
import sys

import pytest

from pytest_fluxperf.cli import main
from readers.samples import TRACEBACK, diffusers, evaluation, megatron


@pytest.fixture
def fluxperf_read(tmp_path, capsys):
    def run(log, *arguments):
        (tmp_path / "train.log").write_bytes(log.encode() if isinstance(log, str) else log)
        status = main(["read", str(tmp_path / "train.log"), *arguments])
        out, error = capsys.readouterr()
        assert bool(status) == bool(error)
        return error or (json.loads(out, parse_constant=pytest.fail) if "--json" in arguments else out)

    return run


def test_json_has_the_figures_of_the_last_launch(fluxperf_read):
    found = fluxperf_read(diffusers(3) + TRACEBACK + diffusers(), "--json")
    expected = {"reader": "tqdm", "first_step": 1, "last_step": 20, "last_loss": 0.2, "step_seconds": 2, "crash": None}
    assert found.items() >= {**expected, "total": 20, "complete": True, "throughput": None}.items()


@pytest.mark.parametrize(("text", "value"), [("nan", "nan"), ("inf", "inf"), ("-inf", "inf"), ("-", None)])
def test_json_is_strict_about_losses_that_are_no_numbers(fluxperf_read, text, value):
    assert fluxperf_read(diffusers(loss=lambda step: text), "--json")["last_loss"] == value


def test_log_of_a_crash_is_read_and_names_the_cause(fluxperf_read):
    log = diffusers(9) + TRACEBACK + evaluation(nested=False)
    found = fluxperf_read(log, "--json")
    assert (found["complete"], found["crash"]["failure"]) == (False, "crash")
    text = fluxperf_read(log)
    assert "1 to 9 of 20, incomplete" in text
    assert "its log ends in a traceback: OSError: no save" in text


def test_steps_file_is_read_with_its_faults(fluxperf_read):
    lines = '{"world_size": 2}\n{"step": 1, "seconds": 2, "loss": 1, "samples": 8}\n{"step": "x"}\n'
    found = fluxperf_read(lines, "--json")
    assert (found["reader"], found["world_size"], found["throughput"]) == ("steps", 2, 4)
    assert "train.log:3: 'step' cannot be" in found["problems"][0]


@pytest.mark.parametrize("pack", [lambda log: gzip.compress(log.encode()), lambda log: log.encode("utf-16")])
def test_packed_and_windows_logs_are_read(fluxperf_read, pack):
    log = megatron() + TRACEBACK
    assert fluxperf_read(pack(log), "--json") == fluxperf_read(log, "--json")


def test_standard_input_is_read():
    command = [sys.executable, "-m", "pytest_fluxperf.cli", "read", "-", "--json"]
    found = json.loads(subprocess.run(command, input=(megatron() + TRACEBACK).encode(), capture_output=True).stdout)
    assert (found["last_step"], found["crash"]["failure"]) == (10, "crash")


def test_reader_or_pattern_may_be_chosen(fluxperf_read):
    log = megatron() + diffusers()
    assert fluxperf_read(log, "--json", "--reader", "megatron")["last_step"] == 10
    assert fluxperf_read(log, "--json", "--pattern", r"samples: (?P<step>\d+)")["last_step"] == 80


@pytest.mark.parametrize(
    ("log", "arguments", "words"),
    [
        ("", [], ["train.log: found no steps", "megatron", "lm loss", "reader: {pattern: 'step (?P<step>"]),
        (TRACEBACK, [], ["found no steps", "It ends in a crash", "OSError: no save"]),
        ("", ["--reader", "megatorn"], ["did you mean 'megatron'?"]),
        ("", ["--pattern", "(?P<step"], ["--pattern: correct the regular expression"]),
        ("", ["--pattern", r"\d+"], ["--pattern: name what to read"]),
        (b"\x1f\x8bbroken", [], ["train.log: cannot be read"]),
    ],
)
def test_what_cannot_be_read_is_an_error_with_its_fix(fluxperf_read, log, arguments, words):
    error = fluxperf_read(log, *arguments)
    assert [word for word in words if word not in error] == []


@pytest.mark.parametrize("name", ["absent.log", "."])
def test_missing_file_or_folder_is_named(tmp_path, capsys, name):
    assert main(["read", str(tmp_path / name)]) == 1
    assert f"{tmp_path / name}: cannot be read" in capsys.readouterr().err


def test_micro_batches_are_named_as_such_until_the_accumulation_is_given(fluxperf_read):
    log = diffusers(label="Epoch 0", loss=lambda step: "1, v_num=0")
    assert "1 to 20 (batches; if the run accumulates gradients, add --grad-accum N)" in fluxperf_read(log)
    found = fluxperf_read(log, "--json", "--grad-accum", "4")
    assert (found["counts"], found["last_step"], found["step_seconds"]) == ("steps", 5, 8)
    assert fluxperf_read(diffusers(), "--json")["counts"] == "steps"


def test_dead_run_is_flagged(fluxperf_read):
    log = diffusers(loss=lambda step: "1.5, grad_norm=2" if step < 9 else "0, grad_norm=nan")
    assert fluxperf_read(log, "--json")["dead_run"] == "grad_norm is nan from step 9 to the end"
    assert "the loss is exactly 0 from step 9 on" in fluxperf_read(log.replace("nan", "0"))
    assert fluxperf_read(diffusers(), "--json")["dead_run"] is None


def test_zeros_after_a_nan_are_read(project):
    losses = ("2.0", "NaN", "0", "0")
    project.write("steps.jsonl", "".join(f'{{"step": {n}, "loss": {one}}}\n' for n, one in enumerate(losses, 1)))
    project.fluxperf("read", "steps.jsonl").stdout.fnmatch_lines(["not finite at step   2"])
