"""A process with the frameworks loaded once, which checks lines with faults planted. Tests talk to it in JSON."""

import json
import sys
from contextlib import closing

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.paddle_api.settings import Orders, Settings
from pytest_fluxperf.workloads.paddle_api.workers.keeper import Keeper


def answer(lines, faults, orders):
    from paddle_api.faults import plant

    undo = [plant(api, fault) for api, fault in faults.items()]
    try:
        with closing(Keeper(Orders(**orders))) as keeper:
            return [vars(keeper.check(line)) for line in lines]
    except FluxperfError as error:
        return str(error)
    finally:
        for step in undo:
            step()


if __name__ == "__main__":
    Keeper(Orders(settings=Settings(), folder=".")).close()
    for request in sys.stdin:
        print(json.dumps(answer(**json.loads(request))), flush=True)
