"""Traces the trainings of a script in tests/explain/scripts, all in one process."""

import json
import os
from pathlib import Path
from unittest import mock

from kit.instrumented import run_python
from pytest_fluxperf.explain.collecting import records_of, trace_of

SCRIPTS = Path(__file__).parents[1] / "explain" / "scripts"


class Traces:
    """Without a `plan`, the trainings run without the instrument."""

    def __init__(self, script, folder, names, plan=None):
        self.folder = folder
        with mock.patch.dict(os.environ, FLUXPERF_TRACE=json.dumps({"folder": ".", **(plan or {})})):
            done = run_python(folder, SCRIPTS / script, *dict.fromkeys(names), instrumented=plan is not None)
        assert done.returncode == 0, done.stderr

    def returned(self, name):
        returned = json.loads((self.folder / name / "returned.json").read_text())
        assert not isinstance(returned, dict), returned["error"]
        return returned

    def __getitem__(self, name):
        self.returned(name)
        ranks = [records_of(path.read_bytes()) for path in sorted((self.folder / name).glob("rank*.jsonl"))]
        return trace_of(ranks, platform="cpu", precision="fp32")
