"""The program that runs under the sanitizer. It checks the line on its input, and writes the outcome to a file."""

import json
import sys
from contextlib import closing
from pathlib import Path

from pytest_fluxperf.workloads.paddle_api.settings import WorkerOptions
from pytest_fluxperf.workloads.paddle_api.workers.line_checker import LineChecker

if __name__ == "__main__":
    options, line = json.load(sys.stdin)
    with closing(LineChecker(WorkerOptions.model_validate_json(options))) as checker:
        Path(sys.argv[1]).write_bytes(checker.check(line).encode())
