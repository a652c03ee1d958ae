"""A training script that does as it is told. Its times are made up, so no test depends on the host's speed.

The variables SECONDS, LOSS and EXTRA are Python expressions of `step` and `run`, the count of its starts.
EACH is a statement that runs before each step, and BEFORE and AFTER run once.
"""

import json
import math
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

with open(os.environ["STARTS"], "a+") as starts:
    starts.write(".")
    starts.flush()
    run = starts.tell()


def report(**record):
    with open(os.environ["FLUXPERF_STEPS"], "a") as file:
        file.write(json.dumps(record) + "\n")


names = {
    **{module.__name__: module for module in (json, math, os, signal, subprocess, sys, time)},
    "Path": Path,
    "report": report,
    "run": run,
    "nan": math.nan,
    "inf": math.inf,
    "output": Path(os.environ["FLUXPERF_STEPS"]).parent,
}
exec(os.environ.get("BEFORE", ""), names)
for step in eval(os.environ.get("STEPS") or f"range(1, {int(sys.argv[1]) + 1})"):
    names.update(step=step, usual=1 + 2 / (1 + step / 10))
    exec(os.environ.get("EACH", ""), names)
    seconds, loss = eval(os.environ.get("SECONDS", "0.5"), names), eval(os.environ.get("LOSS", "usual"), names)
    report(step=step, seconds=seconds, loss=loss, **eval(os.environ.get("EXTRA", "{}"), names))
exec(os.environ.get("AFTER", ""), names)
