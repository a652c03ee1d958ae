"""The repository's own cases and baselines, in a user's project."""

import json
import shutil
import textwrap
from importlib.util import find_spec

import pytest
import yaml

from kit.project import REPOSITORY
from pytest_fluxperf.workloads.pwgan import workload

CASES = REPOSITORY / "cases"


def smoke_params(**changes):
    written = yaml.safe_load((CASES / "_pwgan_smoke.yaml").read_text())["params"]
    return workload.params.model_validate({"data": "unused", **written, **changes})


class Suite:
    def __init__(self, project, common, monkeypatch):
        if missing := [name for name in workload.imports if not find_spec(name)]:
            pytest.skip(f"needs {missing}")
        self.project, self._common, self._monkeypatch = project, common, monkeypatch
        self.dashboards = project.path / "dashboards"
        for name in ("CORPUS", "CORPUS_CHECKSUM", "DURATIONS", "DURATIONS_CHECKSUM"):
            monkeypatch.delenv(f"PWGAN_{name}", raising=False)
        monkeypatch.setenv("LOG_PATH_INDEX_DIR", str(self.dashboards))
        monkeypatch.delenv("TRAIN_LOG_DIR", raising=False)
        monkeypatch.setenv("FLUXPERF_CACHE_DIR", str(common / "cache"))
        monkeypatch.setenv("OMP_NUM_THREADS", "1")
        (project.path / "baselines/cpu").mkdir(parents=True)
        for baseline in REPOSITORY.glob("baselines/cpu/pwgan*"):
            shutil.copy(baseline, project.path / "baselines/cpu")

    def case(self, base="smoke", **keys):
        """All work in one folder, so that they share the stages' cache. All ask for the dashboard."""
        keys = {"marks": ["smoke", "dashboard"], **keys}
        case = {"extends": str(CASES / f"_pwgan_{base}.yaml"), "launcher": "none", "cwd": str(self._common), **keys}
        self.project.write("cases/pwgan.yaml", yaml.safe_dump(case, sort_keys=False))

    def own_cache(self):
        self._monkeypatch.setenv("FLUXPERF_CACHE_DIR", str(cache := self.project.path / "cache"))
        return cache

    def plant(self, module, code):
        """Variables with which the program `module` runs `code` as it starts."""
        condition = f"import sys\nif sys.orig_argv[2:3] == ['pytest_fluxperf.workloads.pwgan.{module}']:\n"
        path = self.project.write("faults/sitecustomize.py", condition + textwrap.indent(textwrap.dedent(code), "    "))
        return {"PYTHONPATH": str(path.parent)}

    def run(self, *arguments, **variables):
        self.project.run(*arguments, **variables)
        return self.project.result

    def file(self, name):
        return self.project.output / self.project.result["folder"] / name

    @property
    def dashboard(self):
        """The name of the one log, its lines, and the result that it ends in."""
        (path,) = self.dashboards.glob("speech_*")
        *lines, last = path.read_text().splitlines()
        return path.name, lines, json.loads(last)
