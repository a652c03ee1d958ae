"""Starts a supervisor on this host, and talks to it."""

import json
import marshal
import os
import select
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.devices.sampling.sampler import Sampler
from pytest_fluxperf.launch import supervisor
from pytest_fluxperf.launch.executor import Ending, Launch, Run
from pytest_fluxperf.launch.supervisor import orphans
from pytest_fluxperf.launch.supervisor.output import tidy

# Without `site` it starts in a few milliseconds, and nothing that the user has installed can break it.
_COMMAND = (sys.executable, "-I", "-S", str(Path(supervisor.__file__).with_name("__main__.py")))


def _orders(launch: Launch, mark: int, locks: Sequence[int]) -> dict[str, Any]:
    """Return the settings of the run, which the supervisor reads as its first line."""
    own = replace(launch, variables={**launch.variables, orphans.VARIABLE: str(mark)}, files={}, sampling=None)
    orders = {
        **vars(own),
        "locks": locks,
        "outputs": own.outputs and vars(own.outputs),
        "sys_path": [os.path.abspath(folder) for folder in sys.path],
    }
    # `marshal` takes only the built-in types themselves, and a trip through JSON leaves no other.
    return dict(json.loads(json.dumps(orders, default=str)))


class Supervised:
    """A run under a supervisor on this host."""

    def __init__(self, launch: Launch, locks: Sequence[int] = ()) -> None:
        for path, text in launch.files.items():
            write_atomically(path, text)
        self._launch, self._locks, self._mark = launch, locks, orphans.new_mark()
        self._started = time.time()
        self._run: Run | None = None
        # In a session of its own, it gets neither Ctrl-C nor a KILL that is sent to pytest's process group.
        self._supervisor = subprocess.Popen(
            _COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=locks, start_new_session=True
        )
        assert self._supervisor.stdin
        assert self._supervisor.stdout
        self._input, self._answer = self._supervisor.stdin, self._supervisor.stdout
        orphans.set_mark(self._supervisor.pid, self._mark)
        self._send(marshal.dumps(_orders(launch, self._mark, locks)).hex())
        self._sampler = Sampler(launch.sampling, self._supervisor.pid) if launch.sampling else None

    @property
    def pid(self) -> int:
        """The supervisor's process id. Every process of the run is a descendant of it."""
        return self._supervisor.pid

    def wait(self, seconds: float) -> Run | None:
        ready = select.poll()
        ready.register(self._answer, select.POLLIN)
        if self._run is None and ready.poll(seconds * 1000):
            self._run = self._read_answer()
            self._stop_sampling()
        return self._run

    def stop(self, reason: Ending) -> None:
        self._send(reason)

    def close(self) -> None:
        self._stop_sampling()
        with suppress(OSError):
            self._input.close()
        try:
            run = self.wait(supervisor.LONGEST_END)
            if run and not run.survivors:
                self._supervisor.wait()
        finally:
            self._answer.close()

    def _stop_sampling(self) -> None:
        if self._sampler:
            self._sampler.close()

    def _send(self, line: str) -> None:
        # If the supervisor has ended, `wait` reports that.
        with suppress(BrokenPipeError):
            self._input.write(line.encode() + b"\n")
            self._input.flush()

    def _read_answer(self) -> Run:
        if line := self._answer.readline():
            answer = marshal.loads(bytes.fromhex(line.decode()))
            return Run(**{**answer, "survivors": tuple(answer["survivors"])})
        detail, seconds = f"its supervisor ended with status {self._supervisor.wait()}", time.time() - self._started
        return Run("lost", None, self._started, seconds, detail, survivors=self._clean_up())

    def _clean_up(self) -> tuple[int, ...]:
        """Do what the supervisor would have done at the end of the run. Return the processes that have not ended."""
        survivors = orphans.kill_marked(self._mark, supervisor.KILL_WAIT)
        if survivors:
            # This program keeps the devices locked until those processes have ended, even if pytest ends first.
            holder = subprocess.Popen(
                [sys.executable, "-m", orphans.__name__, str(self._mark)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=self._locks,
                start_new_session=True,
            )
            threading.Thread(target=holder.wait, name="fluxperf lock holder", daemon=True).start()
        launch = self._launch
        with suppress(OSError):
            tidy(str(launch.log), str(launch.scratch) if launch.scratch else None, launch.secrets)
        return survivors
