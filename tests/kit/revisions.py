"""A user's repository with a training whose loss tells which code ran, and both sides of a comparison of it."""

import subprocess
import sys
import textwrap
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count

import yaml

from pytest_fluxperf.cases.loader import Loader, parse_overrides
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.revisions.checkout import checkout
from pytest_fluxperf.revisions.packages.environments import Environment
from pytest_fluxperf.revisions.repository import Repository
from pytest_fluxperf.runner.comparing.sides import other_side, own_side, prepare_side, shared_code
from pytest_fluxperf.runner.lease_runner import RunControl, hold_lease

REPORT = """
import json, os
with open(os.environ["FLUXPERF_STEPS"], "a") as steps:
    for step in range(1, 13):
        print(json.dumps({"step": step, "seconds": 0.5, "loss": float(LOSS)}), file=steps, flush=True)
"""


class Repo:
    def __init__(self, path):
        self.path = path
        path.mkdir(parents=True, exist_ok=True)
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments):
        settings = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "protocol.file.allow=always"]
        command = ["git", *settings, *map(str, arguments)]
        return subprocess.run(command, cwd=self.path, check=True, capture_output=True, text=True).stdout.strip()

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(textwrap.dedent(text))

    def commit(self, files=None):
        self.write(files or {})
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "change")
        return self.git("rev-parse", "HEAD")

    def checkout(self, revision="HEAD"):
        return checkout(Repository.at(self.path), revision, self.path / "cache")

    def environment(self):
        """Make an empty virtual environment in the project, and return its interpreter and its site-packages."""
        venv = Venv(self.path / ".venv")
        (venv.path / ".gitignore").write_text("*\n")
        return venv.path / "bin" / "python", venv.site


class Venv:
    def __init__(self, path):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", path], check=True)
        self.path, self.site = path, next(path.glob("lib/*/site-packages"))

    def write(self, files):
        for name, text in files.items():
            (self.site / name).parent.mkdir(parents=True, exist_ok=True)
            (self.site / name).write_text(text)

    def install(self, name, version, *requires, files=None):
        """Install a distribution as pip would. By default it is a package that knows its version."""
        module = name.replace("-", "_")
        files, info = files or {f"{module}/__init__.py": f"V = '{version}'"}, f"{module}-{version}.dist-info"
        metadata = "".join([f"Name: {name}\nVersion: {version}\n", *(f"Requires-Dist: {one}\n" for one in requires)])
        self.write({**files, f"{info}/METADATA": metadata, f"{info}/RECORD": "".join(f"{file},,\n" for file in files)})

    def read(self):
        return Environment.of(str(self.path / "bin/python"))

    def state(self):
        return {path: path.lstat().st_ctime_ns for path in self.path.rglob("*")}


def case_text(**keys):
    return yaml.safe_dump({"network": "net", "command": "python train.py", "cwd": "..", **keys})


def training(first_lines="from model import LOSS"):
    return textwrap.dedent(first_lines) + REPORT


@dataclass
class Compared:
    losses: tuple
    """The loss of our side, and that of the other."""
    fault: object
    theirs: object


class Comparer:
    def __init__(self, executor, output):
        self._executor, self._folders = executor, (output / str(number) for number in count())

    def __call__(self, repo, revision="HEAD", *, ours=None, both=(), other=(), file="cases/net.yaml", stop_at=None):
        loader = Loader("cpu", parse_overrides(both, repo.path))
        case = loader.load(repo.path / file)[0]
        with ExitStack() as stack:

            def side_at(name, overrides=()):
                tree = name and stack.enter_context(repo.checkout(name))
                return other_side(case, loader, tree, parse_overrides(overrides, repo.path), name or "the other")

            sides = [side_at(ours) if ours else own_side(case), side_at(revision, other)]
            runs = [self._run(side, repo.path / "cache", stop_at) for side in sides]
            fault = shared_code(sides[0], runs[0], sides[1], runs[1])
        return Compared(tuple(run.measurement.final_loss for run in runs), fault, sides[1])

    def _run(self, side, cache, stop_at):
        folder = next(self._folders)
        folder.mkdir(parents=True)
        variant = prepare_side(side, "cpu", cache, folder, Observer())
        with hold_lease(self._executor, Observer(), variant.case) as runner:
            run = runner.run(variant, folder, RunControl(window_end=stop_at))
        assert not run.faults, run.faults
        return run
