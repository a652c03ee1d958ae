"""pytest's end of a supervisor on the same host."""

import json
import os
import select
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.launch import supervisor
from pytest_fluxperf.launch.executor import Ending, Launch, Run

# Every process of a run inherits this variable, with a value that is the run's alone.
_MARK = "FLUXPERF_RUN"
# Without `site` it starts in a few milliseconds, and nothing that the user has installed can break it.
COMMAND = (sys.executable, "-I", "-S", str(Path(supervisor.__file__).with_name("__main__.py")))


def orders(launch: Launch, mark: str) -> dict[str, Any]:
    """What the supervisor reads as its first line."""
    return {
        "argv": launch.argv,
        "variables": {**launch.variables, _MARK: mark},
        "cwd": str(launch.cwd),
        "log": str(launch.log),
        "steps_file": launch.steps_file and str(launch.steps_file),
        "cores": launch.cores,
        "scratch": launch.scratch and str(launch.scratch),
        "timeout": launch.timeout,
        "stall_timeout": launch.stall_timeout,
        "secrets": dict(launch.secrets),
        "sys_path": [os.path.abspath(folder) for folder in sys.path],
    }


class Supervised:
    def __init__(self, launch: Launch, locks: Sequence[int] = ()) -> None:
        for path, text in launch.files.items():
            write_atomically(path, text)
        self._mark = os.urandom(12).hex()
        self._started = time.time()
        self._run: Run | None = None
        # A session of its own keeps Ctrl-C, and a KILL to pytest's group, away from it.
        self._supervisor = subprocess.Popen(
            COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=locks, start_new_session=True
        )
        assert self._supervisor.stdin
        assert self._supervisor.stdout
        self._lifeline, self._answer = self._supervisor.stdin, self._supervisor.stdout
        self._send(json.dumps({**orders(launch, self._mark), "locks": locks}))

    def wait(self, seconds: float) -> Run | None:
        ready = select.poll()
        ready.register(self._answer, select.POLLIN)
        if self._run is None and ready.poll(seconds * 1000):
            self._run = self._read_answer()
        return self._run

    def stop(self, reason: Ending) -> None:
        self._send(reason)

    def close(self) -> None:
        with suppress(OSError):
            self._lifeline.close()
        try:
            run = self.wait(supervisor.LONGEST_END)
            if run and not run.survivors:
                self._supervisor.wait()
        finally:
            self._answer.close()

    def _send(self, line: str) -> None:
        # If the supervisor has gone, `wait` says so.
        with suppress(BrokenPipeError):
            self._lifeline.write(line.encode() + b"\n")
            self._lifeline.flush()

    def _read_answer(self) -> Run:
        if line := self._answer.readline():
            answer = json.loads(line)
            return Run(**{**answer, "survivors": tuple(answer["survivors"])})
        from pytest_fluxperf.launch.supervisor.tree import kill_marked

        status = self._supervisor.wait()
        kill_marked(_MARK, self._mark)
        detail = f"its supervisor ended with status {status}"
        return Run("lost", None, self._started, time.time() - self._started, detail)
