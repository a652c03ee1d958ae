"""The program that `api-check` starts on a lease. It reads lines from the command's socket, and answers each."""

import json
import os
import socket
import sys
from contextlib import closing

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.paddle_api.filing.filer import Filer
from pytest_fluxperf.workloads.paddle_api.settings import WorkerOptions


def serve(address: str) -> None:
    with socket.socket(socket.AF_UNIX) as channel:
        channel.connect(address)
        requests = channel.makefile("rb")
        with closing(Filer(WorkerOptions.model_validate_json(requests.readline()))) as checker:
            for request in requests:
                channel.sendall(checker.check(json.loads(request)).encode())


if __name__ == "__main__":
    try:
        serve(sys.argv[1])
    except FluxperfError as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    # Exit at once, because the frameworks take a second to unload and have nothing to save.
    os._exit(0)
