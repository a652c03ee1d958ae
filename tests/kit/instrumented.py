"""Runs Python with and without the instrument, and reads what the instrument reported."""

import json
import os
import subprocess
import sys
from pathlib import Path

from pytest_fluxperf import instrument
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.metrics.sources.instrument import InstrumentSource

SCRIPTS = Path(__file__).parents[1] / "instrument" / "scripts"
STARTUP = Path(instrument.__file__).with_name("startup")


def run_python(folder, *arguments, instrumented=True, path=()):
    folder.mkdir(exist_ok=True)
    variables = {"PYTHONPATH": os.pathsep.join(map(str, [STARTUP] * instrumented + list(path))), "OMP_NUM_THREADS": "1"}
    variables |= {"FLUXPERF_INSTRUMENT": str(folder / "instrument.jsonl")} if instrumented else {}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, check=False)


def source_of(folder, **keys):
    return InstrumentSource(Case.model_construct(network="net", instrument=True, **keys), folder)


class Trainings:
    """The trainings of one script. All run with the instrument, and those named in `compared` without it too."""

    def __init__(self, script, folder, compared):
        self._folder = folder
        for name, arguments in (("with", ()), ("without", compared)):
            done = run_python(folder / name, SCRIPTS / script, *arguments, instrumented=name == "with")
            assert done.returncode == 0, done.stderr

    def returned(self, name, side="with"):
        result = json.loads((self._folder / side / f"{name}.json").read_text())
        assert "error" not in result, result["error"]
        return result

    def source(self, name):
        self.returned(name)
        return source_of(self._folder / "with" / name)

    def series(self, name, series):
        source = self.source(name)
        readings = source.finish()
        assert source.error is None
        return list(readings.of(series).values)
