"""A process with the frameworks loaded once, which checks lines with faults planted. Tests talk to it in JSON."""

import json
import os
import runpy
import sys
from contextlib import closing

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.paddle_api.filing.filer import Filer
from pytest_fluxperf.workloads.paddle_api.settings import Settings, WorkerOptions
from pytest_fluxperf.workloads.paddle_api.workers.line_checker import LineChecker


def run_in_this_process(program, command, variables):
    """Stands in for `os.execve`, so that a script meets the planted faults and need not import Paddle again."""
    import paddle

    paddle.set_flags({"FLAGS_check_nan_inf": False})
    runpy.run_path(command[1], run_name="__main__")
    os._exit(0)


def answer(lines, faults, options):
    from paddle_api.faults import plant

    options, undo = WorkerOptions(**options), [plant(api, fault) for api, fault in faults.items()]
    try:
        with closing(Filer(options)) as checker:
            outcomes = [checker.check(line) for line in lines]
    except FluxperfError as error:
        return str(error)
    finally:
        for step in undo:
            step()
    for script in (outcome.script for outcome in outcomes if outcome.script):
        script["status without the fault"] = LineChecker(options).run_script(script["path"], {}, 60)[0].status
    return list(map(vars, outcomes))


if __name__ == "__main__":
    os.execve = run_in_this_process
    LineChecker(WorkerOptions(settings=Settings(), folder=".")).close()
    from paddle_api.faults import FAULTS

    FAULTS["outside scripts"] = lambda f: lambda x: f(x) * ("failed_tests" in sys.argv[0])
    for request in sys.stdin:
        print(json.dumps(answer(**json.loads(request))), flush=True)
