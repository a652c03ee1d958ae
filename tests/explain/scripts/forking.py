"""Runs trainings in forked processes, so that the framework is imported only once.

Each argument is a training's name, or `name+fault+fault`. It runs in a folder of that name, and leaves `returned.json`.
"""

import gc
import json
import os
import sys
import traceback
from pathlib import Path


def run_all(trainings):
    # Each child would otherwise copy all the memory that a search through the objects touches.
    gc.freeze()
    for argument in sys.argv[1:]:
        if (pid := os.fork()) == 0:
            os.mkdir(argument)
            os.chdir(argument)
            name, *faults = argument.split("+")
            try:
                returned = trainings[name](*faults)
            except BaseException:
                returned = {"error": traceback.format_exc()}
            Path("returned.json").write_text(json.dumps(returned))
            os._exit(0)
        os.waitpid(pid, 0)
