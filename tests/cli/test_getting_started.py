import json
from importlib.util import find_spec

import jsonschema
import pytest
import yaml

from kit.project import REPOSITORY
from pytest_fluxperf.cli import main

SCRIPT = """
    import os, sys
    from pytest_fluxperf.probe import Probe
    assert sys.argv[1:] == ["--lr", "1e-5", "${NO}"] and os.environ["SEED"] == "007" and os.path.exists("train.py")
    probe = Probe()
    for step in range(10):
        probe.step(loss=1 / (1 + step), seconds=1)
"""


@pytest.mark.parametrize(
    ("name", "before"),
    [
        (None, None),
        ("pyproject.toml", '[project]\nname = "mine"\n'),
        ("pyproject.toml", '# mine\r\n[tool.pytest.ini_options]\r\naddopts = "-q"\r\n'),
        pytest.param(
            "pyproject.toml",
            '[tool.pytest]\naddopts = ["-q"]\n',
            marks=pytest.mark.skipif(pytest.version_tuple < (9,), reason="pytest reads [tool.pytest] from version 9"),
        ),
        ("pytest.ini", "[pytest]"),
        ("setup.cfg", "[tool:pytest]\ntestpaths = tests\n"),
    ],
)
def test_init_writes_a_case_that_works_with_the_commands_it_prints(project, capsys, name, before):
    (project.path / "pytest.ini").unlink()
    if name:
        (project.path / name).write_bytes(before.encode())
    project.write("train.py", SCRIPT)
    assert main(["init", "--", "SEED=007", "python", "train.py", "--lr", "1e-5", "${NO}"]) == 0
    commands = [line.split()[1:] for line in capsys.readouterr().out.splitlines() if line.startswith("  pytest")]
    assert [project.run(*command).ret for command in commands] == [0, 0]
    assert not name or set(before.splitlines()) <= set((project.path / name).read_text().splitlines())


def test_init_overwrites_no_case(project, capsys):
    path = project.case("train")
    before = path.read_text()
    assert (main(["init", "--", "python", "train.py"]), path.read_text()) == (1, before)
    assert "exists already" in capsys.readouterr().err


def test_init_keeps_a_secret_out_of_the_case_and_refuses_a_pipeline(project, capsys):
    assert main(["init", "--", "python train.py | tee log"]) == 1
    assert "not run by a shell" in capsys.readouterr().err
    assert main(["init", "--", "HF_TOKEN=hf_private python train.py"]) == 0
    assert yaml.safe_load((project.path / "cases/train.yaml").read_text())["env"] == {"HF_TOKEN": "${HF_TOKEN}"}


def test_example_is_the_suites_own_cases_with_their_baselines(project, capsys):
    assert main(["init", "--example", "kontext"]) == 0
    copied = [*project.path.glob("cases/*"), *project.baselines]
    assert all(path.read_text() == (REPOSITORY / path.relative_to(project.path)).read_text() for path in copied)
    capsys.readouterr()
    main(["baselines", "list", "--json", "--baseline-platform", "cpu"])
    assert {entry["status"] for entry in json.loads(capsys.readouterr().out)} == {"ok"}


@pytest.mark.skipif(bool(find_spec("diffusers")), reason="is for an install with no framework")
def test_workload_whose_extra_is_missing_names_the_extra(project):
    main(["init", "--example", "kontext"])
    project.run("-k", "fp32_1p").stdout.fnmatch_lines(
        ["*the workload 'kontext' needs torch*pip install '.[[]kontext]'*"]
    )


@pytest.fixture
def schema(capsys):
    assert main(["schema"]) == 0
    schema = json.loads(capsys.readouterr().out)
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_schema_takes_the_suites_own_files_and_common_spellings(schema):
    files = [path for path in (REPOSITORY / "cases").glob("*.yaml") if "compute_environment" not in path.read_text()]
    typed = (
        "{precision: BF16, devices: 8p, steps: '${N}', tolerance: {loss: {abs: 1e-3}, memory: off}, launcher: torchrun}"
    )
    for text in (typed, *(path.read_text() for path in files)):
        schema.validate(yaml.safe_load(text))


def test_schema_describes_keys_at_every_depth(schema):
    assert schema.schema["properties"]["grad_accum"]["description"] == "Micro-steps per step."
    assert "the final loss is the mean of" in json.dumps(schema.schema["$defs"]["Measure"]["properties"]["tail"])


@pytest.mark.parametrize("text", ["batchsize: 2", "batch_size: many", "cases: [{precision: int4}]", "when: {tpu: {}}"])
def test_schema_refuses_a_slip(schema, text):
    assert not schema.is_valid(yaml.safe_load(text))
