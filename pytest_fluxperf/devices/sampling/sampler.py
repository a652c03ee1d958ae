"""Starts and ends the sampler of one run. Nothing here waits for the driver, and no failure reaches the run."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from pytest_fluxperf.devices.sampling.records import VERSION, End, Header, SampledDevice, line_of

SHORTEST_PAUSE = 1.0


@dataclass(frozen=True)
class Sampling:
    """Which devices of a node to sample, and the file that takes the samples."""

    file: Path
    host: str
    accelerator: str
    devices: tuple[SampledDevice, ...]


class Sampler:
    def __init__(self, sampling: Sampling, supervisor: int) -> None:
        """Start to sample. The descendants of the process `supervisor` are the run's own processes."""
        self._cleanup = ExitStack()
        with suppress(OSError):
            self._start(sampling, supervisor)

    def close(self) -> None:
        """Mark the end of the run in the file, and tell the sampler to end. This does not wait for it."""
        with suppress(OSError):
            self._cleanup.close()

    def _start(self, sampling: Sampling, supervisor: int) -> None:
        file = self._cleanup.enter_context(sampling.file.open("ab", buffering=0))
        # A later command in the same folder is not part of the run that was measured there.
        if file.tell():
            return
        file.write(line_of(Header(VERSION, sampling.host, sampling.accelerator, sampling.devices, time.time())))
        self._cleanup.callback(lambda: file.write(line_of(End(time.time()))))
        orders = json.dumps({**asdict(sampling), "supervisor": supervisor, "pause": SHORTEST_PAUSE}, default=str)
        process = subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.program", orders],
            stdin=subprocess.PIPE,
            stdout=file,
            stderr=subprocess.DEVNULL,
            # Python imports from the working folder first, and no file of the user's may hide a module.
            cwd="/",
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,
        )
        assert process.stdin
        self._cleanup.callback(process.stdin.close)
        threading.Thread(target=process.wait, name="fluxperf sampler", daemon=True).start()
