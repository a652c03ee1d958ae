"""`--fluxperf-against REV` through real pytest sessions."""

import shutil
import sys

import pytest

from kit.compared import verdict
from kit.revisions import Repo, case_text

TRAINING = """
    import json, os
    from pkg.model import SECONDS
    with open(os.environ["FLUXPERF_STEPS"], "a") as steps:
        for step in range(1, 13):
            print(json.dumps({"step": step, "seconds": SECONDS, "loss": 1 / step}), file=steps)
"""
WORKLOAD = """
    import pydantic
    from pytest_fluxperf.workloads import Workload

    class Params(pydantic.BaseModel):
        seconds: float = 0.5

    def command(settings):
        return ["python", "-c", "import pkg.model as m; m.SECONDS = %s; import train" % settings.params.seconds]

    workload = Workload(params=Params, command=command)
"""


@pytest.fixture
def repo(project, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(project.path / "src"))
    repo = Repo(project.path)
    package = {"src/pkg/__init__.py": "", "src/pkg/model.py": "SECONDS = 0.5\n"}
    repo.commit({**package, "train.py": TRAINING, "cases/net.yaml": case_text(), ".gitignore": "__pycache__"})
    return repo


def test_pytest_root_below_the_repository_under_xdist(project, repo):
    repo.git("rm", "-rq", "cases", "pytest.ini")
    cases = {f"perf/cases/{name}.yaml": case_text(network=name, cwd="../..") for name in ("one", "two")}
    repo.commit({**cases, "perf/pytest.ini": "[pytest]\nfluxperf_cases = cases\n"})
    repo.git("checkout", "-qb", "change")
    repo.write({"src/pkg/model.py": "SECONDS = 0.625\n"})
    project.run("perf/cases", "--fluxperf-against", "main", "-n", "2", subprocess=True)
    comparisons = [result["comparison"] for result in project.results().values()]
    assert [(one["verdict"], round(one["change"], 3)) for one in comparisons] == [("slower", -0.2)] * 2
    assert not list(project.path.glob("perf/.fluxperf-cache/.checkouts/*-*"))
    assert (repo.git("branch", "--show-current"), repo.git("diff", "--name-only")) == ("change", "src/pkg/model.py")


def test_installed_copy_is_undecided_only_if_its_code_differs(project, repo, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    shutil.copytree(project.path / "src/pkg", site / "pkg")
    repo.write({"README.md": "new"})
    assert project.run("--fluxperf-against", "HEAD", PYTHONPATH=site).ret == 0
    assert verdict(project)[:2] == ([], "same")
    repo.write({"src/pkg/model.py": "SECONDS = 0.625\n"})
    done = project.run("--fluxperf-against", "HEAD", PYTHONPATH=site)
    assert verdict(project)[:2] == (["undecided"], "undecided")
    done.stdout.fnmatch_lines(["*both sides loaded one copy of src/pkg/model.py*", "*pip install -e*"])


def test_workload_of_the_project_has_its_own_defaults_on_each_side(project, repo):
    entry = {"src/mine-1.dist-info/entry_points.txt": "[fluxperf.workloads]\nmine = pkg.light:workload\n"}
    entry["src/mine-1.dist-info/METADATA"] = "Name: mine\nVersion: 1\n"
    case = case_text(command=None, workload="mine", python=sys.executable)
    repo.commit({**entry, "src/pkg/light.py": WORKLOAD, "cases/net.yaml": case})
    repo.write({"src/pkg/light.py": WORKLOAD.replace("0.5", "0.625")})
    project.run("--fluxperf-against", "HEAD", subprocess=True)
    assert verdict(project)[:2] == (["throughput"], "slower")
