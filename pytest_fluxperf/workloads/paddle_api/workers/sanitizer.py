"""The check of one line under compute-sanitizer, which reports its findings only when its process exits."""

import json
import shlex
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from pytest_fluxperf.workloads.paddle_api.outcome import Outcome
from pytest_fluxperf.workloads.paddle_api.settings import WorkerOptions

# The inner process enforces the line's time limit. This extra time is for imports, which the sanitizer slows down.
_START_SECONDS = 900.0
_PROGRAM = "pytest_fluxperf.workloads.paddle_api.workers.one_line"


def check_sanitized(line: str, options: WorkerOptions) -> Outcome:
    """Check a line in a new process under the sanitizer. A finding gives the verdict `paddle_cuda`."""
    settings = options.settings
    plain = settings.model_copy(update={"use_compute_sanitizer": False})
    request = json.dumps([options.model_copy(update={"settings": plain}).model_dump_json(), line]).encode()
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "outcome.json")
        command = [*shlex.split(settings.sanitizer_command), sys.executable, "-m", _PROGRAM, str(answer)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as run:
            try:
                output = run.communicate(request, settings.timeout + _START_SECONDS)[0][-200_000:].decode(
                    errors="replace"
                )
            except subprocess.TimeoutExpired:
                wrapper = psutil.Process(run.pid)
                for process in (*wrapper.children(recursive=True), wrapper):
                    with suppress(psutil.Error):
                        process.kill()
                return Outcome("timeout", "the sanitizer did not end")
        outcome = Outcome.decode(answer.read_bytes()) if answer.exists() else None
    if run.returncode == settings.sanitizer_error_exitcode:
        findings = (
            text.strip("= ") for text in output.splitlines() if "COMPUTE-SANITIZER" not in text and "==" in text
        )
        return Outcome("paddle_cuda", f"the sanitizer found a fault: {next(findings, 'see the log')}", output=output)
    if outcome is None or run.returncode:
        return Outcome("paddle_crash", f"the sanitizer exited with status {run.returncode}", output=output)
    return replace(outcome, output=outcome.output + output)
