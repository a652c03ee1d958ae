"""The program that runs under the sanitizer: it checks the line on its input, and writes the outcome to a file."""

import json
import sys
from contextlib import closing
from pathlib import Path

from pytest_fluxperf.workloads.paddle_api.settings import Orders
from pytest_fluxperf.workloads.paddle_api.workers.keeper import Keeper

if __name__ == "__main__":
    orders, line = json.load(sys.stdin)
    with closing(Keeper(Orders.model_validate_json(orders))) as keeper:
        Path(sys.argv[1]).write_bytes(keeper.check(line).encode())
