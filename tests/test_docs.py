"""The docs' examples work, and their reference agrees with the code."""

import re
from typing import get_args

import pytest

from kit.extension import install
from kit.project import REPOSITORY
from pytest_fluxperf import registry
from pytest_fluxperf.cases.loading.inheritance import CASE_KEYS
from pytest_fluxperf.errors import Failure
from pytest_fluxperf.gate.baselines.model import Baseline
from pytest_fluxperf.metrics.sources.steps_file import StepsParser
from pytest_fluxperf.plugin.options import _FLAGS, _INI

PAGES = [*sorted(REPOSITORY.glob("README*.md")), *sorted(REPOSITORY.glob("docs/*.md"))]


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


def test_the_chinese_readme_has_the_english_ones_commands_figures_and_links():
    def facts(name):
        text = (REPOSITORY / name).read_text(encoding="utf-8")
        blocks = re.findall(r"```.*?```", text, re.DOTALL)
        prose = re.sub(r"```.*?```", "", text, flags=re.DOTALL)
        return (
            [re.sub(r" +# .*", "", block) for block in blocks],
            sorted(re.findall(r"`.*?`", prose)),
            sorted(re.findall(r"\]\((docs/.*?)\)", prose)),
            sorted(re.findall(r"\d[\d.,]*\d|\d", prose)),
        )

    assert facts("README.zh-CN.md") == facts("README.md")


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
