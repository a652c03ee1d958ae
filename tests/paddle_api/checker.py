"""A process with the frameworks loaded once, which checks lines with faults planted. Tests talk to it in JSON."""

import json
import sys
from contextlib import closing

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.paddle_api.settings import Settings, WorkerOptions
from pytest_fluxperf.workloads.paddle_api.workers.line_checker import LineChecker


def answer(lines, faults, options):
    from paddle_api.faults import plant

    undo = [plant(api, fault) for api, fault in faults.items()]
    try:
        with closing(LineChecker(WorkerOptions(**options))) as checker:
            return [vars(checker.check(line)) for line in lines]
    except FluxperfError as error:
        return str(error)
    finally:
        for step in undo:
            step()


if __name__ == "__main__":
    LineChecker(WorkerOptions(settings=Settings(), folder=".")).close()
    for request in sys.stdin:
        print(json.dumps(answer(**json.loads(request))), flush=True)
