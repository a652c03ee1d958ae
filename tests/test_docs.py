"""The docs' examples work, and their reference agrees with the code."""

import re
import shlex
from typing import get_args

import pytest

from kit.extension import install
from kit.project import REPOSITORY
from pytest_fluxperf import registry
from pytest_fluxperf.cases.inheritance import CASE_KEYS
from pytest_fluxperf.errors import Failure
from pytest_fluxperf.gate.baselines.model import Baseline
from pytest_fluxperf.metrics.sources.steps_file import StepsParser
from pytest_fluxperf.plugin.options import _FLAGS, _INI

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def page(name):
    return (REPOSITORY / "docs" / name).read_text(encoding="utf-8")


def example(name, label):
    return re.search(rf"<!-- {re.escape(label)} -->\n```\w+\n(.*?)```", page(name), re.DOTALL)[1]


def first_column(name, heading):
    """The names in the first column of the tables under a heading."""
    section = page(name).split(f"## {heading}\n")[1].split("\n## ")[0]
    return {
        word for cell in re.findall(r"^\| (`.*?) \|", section, re.MULTILINE) for word in re.findall(r"`(.*?)`", cell)
    }


def test_reference_lists_exactly_what_the_code_has():
    assert first_column("cases.md", "Keys") == CASE_KEYS
    assert first_column("results.md", "results.json") == set(get_args(Failure))
    assert first_column("baselines.md", "The file") == set(Baseline.model_fields)
    commands = first_column("command-line.md", "The `fluxperf` command")
    assert commands == {f"fluxperf {name}" for name in registry.names("command")}
    flags = {re.split("[ =]", flag)[0] for flag in first_column("command-line.md", "pytest's flags")}
    for documented, known in ((flags, _FLAGS), (first_column("command-line.md", "Ini options"), _INI)):
        assert documented == {name for name in known if "slurm" not in name}
        assert all(name in page("slurm.md") for name in known if "slurm" in name)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", path.read_text(encoding="utf-8")):
        target = path.parent / file if file else path
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_tutorial_goes_from_green_to_red_and_back(project):
    (project.path / "pytest.ini").unlink()
    script = project.write("train.py", example("tutorial.md", "train.py").replace("sleep(0.05)", "sleep(0.001)"))
    assert project.fluxperf("init", "--", "python", "train.py").ret == 0
    with open("cases/train.yaml", "a") as case:
        # Its times are real, and a test may share its core.
        case.write(example("tutorial.md", "cases/train.yaml") + "tolerance: {throughput: off}\n")
    project.record("cases", "--baseline-runs", "3")
    assert project.run("cases").ret == 0
    script.write_text(script.read_text().replace("RATE = 0.05", "RATE = 0.06"))
    red = project.run("cases")
    red.stdout.fnmatch_lines(["train_bs32_fp32_1p on *the loss leaves its band at step 2*"])
    accept = next(line for line in red.outlines if line.startswith("  accept: "))
    assert project.fluxperf(*shlex.split(accept)[2:]).ret == 0
    assert project.run("cases").ret == 0


def test_example_workload_and_hook_plug_in(project, monkeypatch):
    source = example("architecture.md", "my_workload.py")
    install(project, monkeypatch, "my_workload", source, "fluxperf.workloads", "mine", "workload")
    project.write("site/my_training.py", example("architecture.md", "my_training.py"))
    project.write("conftest.py", example("architecture.md", "conftest.py"))
    project.write("cases/mine.yaml", "network: net\nworkload: mine\nsteps: 2\nparams: {rate: 5e-1}\n")
    project.record(subprocess=True)
    assert (project.baseline["final_loss"], project.baseline["unit"]) == (0.25, "samples/s")
    assert (project.path / "speeds.csv").read_text().startswith("net_bs1_fp32_1p,passed,")
    project.write("cases/mine.yaml", "network: net\nworkload: mine\nparams: {rat: 1}\n")
    project.run(subprocess=True).stdout.fnmatch_lines(["cases/mine.yaml:3: unknown key 'rat'; did you mean 'rate'?"])


def test_example_case_and_steps_file_are_understood(project):
    project.write("cases/net.yaml", example("cases.md", "example"))
    project.run("--fluxperf-dry-run", "--npus", "8").assert_outcomes(skipped=6)
    reading = StepsParser("steps.jsonl")
    reading.feed(example("steps.md", "example").encode())
    assert (reading.readings.problems, reading.readings.last_step) == ([], 2)
