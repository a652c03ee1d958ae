"""A user's project, in which tests run real pytest sessions."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import yaml

TRAINER = Path(__file__).with_name("trainer.py")
REPOSITORY = Path(__file__).parents[2]


class Project:
    def __init__(self, pytester, monkeypatch):
        self.pytester, self.path, self._monkeypatch = pytester, pytester.path, monkeypatch
        self.output = self.path / "out"
        self.started = []
        self.ini()

    def ini(self, **options):
        lines = "".join(f"{name} = {value}\n" for name, value in {"fluxperf_cases": "cases", **options}.items())
        self.write("pytest.ini", f"[pytest]\n{lines}")

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def case(self, name="net", **keys):
        """A case of 50 steps that runs the kit's trainer. A key that is None is left out."""
        case = {"network": name, "command": ["python", str(TRAINER), str(keys.get("steps") or 50)], "steps": 50, **keys}
        kept = {key: value for key, value in case.items() if value is not None}
        return self.write(f"cases/{name}.yaml", yaml.safe_dump(kept, sort_keys=False))

    def run(self, *arguments, subprocess=False, **variables):
        """Keywords are variables for this one run."""
        (self.path / "starts").unlink(missing_ok=True)
        with self._monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, str(value))
            run = self.pytester.runpytest_subprocess if subprocess else self.pytester.runpytest_inprocess
            return run(f"--fluxperf-output={self.output}", *arguments)

    def record(self, *arguments, **variables):
        done = self.run("--update-baselines", *arguments, **variables)
        assert done.ret == 0, done.stdout.str()
        return done

    def start(self, *arguments, output=None, **variables):
        """A pytest in the background, in a session of its own. What it prints goes to `<output>.txt`."""
        output = self.path / (output or self.output)
        with open(f"{output}.txt", "wb") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "pytest", f"--fluxperf-output={output}", *arguments],
                cwd=self.path,
                env={**os.environ, **{name: str(value) for name, value in variables.items()}},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self.started.append(process)
        return process

    def fluxperf(self, *arguments):
        return self.pytester.run(sys.executable, "-m", "pytest_fluxperf.cli", *map(str, arguments))

    def results(self, output=None):
        cases = json.loads((self.path / (output or self.output) / "results.json").read_text())["cases"]
        return {case["id"]: case for case in cases}

    @property
    def result(self):
        (result,) = self.results().values()
        return result

    @property
    def starts(self):
        """How often the kit's trainer was started in the last run."""
        path = self.path / "starts"
        return len(path.read_text()) if path.exists() else 0

    @property
    def baselines(self):
        return sorted(self.path.glob("baselines/*/*.yaml"))

    @property
    def baseline(self):
        (path,) = self.baselines
        return yaml.safe_load(path.read_text(encoding="utf-8"))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return value
