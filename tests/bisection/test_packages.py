"""`fluxperf bisect --good-python`, on real environments."""

import pytest

from kit.commands import fluxperf
from kit.histories import NET, TRAINING
from kit.revisions import Venv


@pytest.fixture
def environments(project):
    good, bad = Venv(project.path / "good"), Venv(project.path / "bad")
    project.write("cases/train.py", TRAINING)
    project.write("cases/fetch.py", "open('fetched', 'a').write('.')")
    project.case(command="python train.py", steps=60, python=str(bad.path / "bin/python"), prepare={"data": "fetch.py"})
    for venv, version in ((good, "1"), (bad, "2")):
        for name in ("alpha", "torch", "torch-npu", "zeta"):
            venv.install(name, version, files={f"{name.replace('-', '_')}_about.py": f"V = {version}"})
    return good, bad


def test_package_is_named_with_what_must_match_it_and_neither_environment_changes(project, environments):
    good, bad = environments
    project.write("cases/changes/use", "import torch_about; loss *= torch_about.V")
    before = good.state(), bad.state()
    done = fluxperf("bisect", NET, "--good-python", "good/bin/python", "--fluxperf-set=env.PYTHONDONTWRITEBYTECODE=1")
    assert done.status == 0
    assert done.out.startswith(f"{NET}: the failure 'loss' comes from torch, torch-npu\n\n  torch 1 -> 2\n")
    assert (project.path / "cases/fetched").read_text() == ".."
    assert (good.state(), bad.state()) == before
    assert not [path for path in project.path.glob(".fluxperf-cache/.checkouts/*") if path.is_dir()]


def test_package_that_only_the_bad_environment_has_is_found(project, environments):
    environments[1].install("tracer", "1")
    project.write("cases/changes/use", "import importlib.util as u; loss += bool(u.find_spec('tracer'))")
    found = fluxperf("bisect", NET, "--good-python", "good/bin/python", "--json").json
    assert [found[key] for key in ("outcome", "packages", "commits")] == ["found", ["tracer"], []]


def test_environments_with_the_same_packages_cost_no_run(project, environments):
    done = fluxperf("bisect", NET, "--good-python", "bad/bin/python")
    assert (done.status, project.starts) == (1, 0)
    assert "have the same packages" in done.out
