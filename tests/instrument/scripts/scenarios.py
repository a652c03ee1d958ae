"""Runs each training of a module in a forked process, so that the framework is imported only once.

Each leaves `<name>.json` with what it returned, and `<name>/instrument.jsonl` with what the instrument wrote for it.
"""

import json
import os
import sys
import traceback
from pathlib import Path


def run_all(trainings):
    report = Path(os.environ.get("FLUXPERF_INSTRUMENT", "absent"))
    for training in trainings:
        name, start = training.__name__, report.stat().st_size if report.exists() else 0
        if sys.argv[1:] and name not in sys.argv[1:]:
            continue
        if (pid := os.fork()) == 0:
            try:
                Path(f"{name}.json").write_text(json.dumps(training()))
            except BaseException:
                Path(f"{name}.json").write_text(json.dumps({"error": traceback.format_exc()}))
            os._exit(0)
        os.waitpid(pid, 0)
        if report.exists():
            Path(name).mkdir()
            Path(name, report.name).write_bytes(report.read_bytes()[start:])
