import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.paddle_api.outcome import Outcome


@pytest.fixture(scope="session")
def frameworks():
    if not (find_spec("paddle") and find_spec("torch")):
        pytest.skip("needs the extra 'paddle'")


@pytest.fixture(scope="session")
def _checker(frameworks):
    variables = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1]), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "paddle_api.checker"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=variables) as process:
        yield process


@pytest.fixture
def check(_checker, tmp_path):
    """The outcome of a line, or of each of a list. A `fault` is planted in the first line's API."""

    def check(lines, fault=None, options=(), **settings):
        several = [lines] if isinstance(lines, str) else lines
        faults = {several[0].partition("(")[0]: fault} if fault else {}
        options = {"settings": {"filing_seconds": 0, **settings}, "folder": str(tmp_path), **dict(options)}
        print(json.dumps({"lines": several, "faults": faults, "options": options}), file=_checker.stdin, flush=True)
        answer = json.loads(_checker.stdout.readline())
        if isinstance(answer, str):
            raise FluxperfError(answer)
        return Outcome(**answer[0]) if isinstance(lines, str) else [Outcome(**fields) for fields in answer]

    return check
