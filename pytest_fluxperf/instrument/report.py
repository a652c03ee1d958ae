"""Writes what one process has measured to the instrument's file, without waiting for the device.

All processes of a node append to one file. Each line is a JSON object with the `pid` of its process.
"""

from __future__ import annotations

import json
import math
import os
import threading
import time
import traceback
from collections import deque
from contextlib import suppress
from typing import Any, Protocol

from . import weights
from .software import describe_software

# At the end of a process, a device that hangs must not keep the process from ending.
_LONGEST_LAST_WAIT = 30.0
# Asking for the peak memory takes about as long as all the rest, so after the first steps it is asked for less often.
_FIRST_STEPS, _MEMORY_INTERVAL = 5, 20


class Number(Protocol):
    """A number that may still be on its way from the device."""

    def is_ready(self) -> bool: ...

    def __float__(self) -> float: ...


class Framework(Protocol):
    """What the instrument asks of a framework."""

    name: str

    def describe(self) -> dict[str, Any]:
        """Return the `rank`, the `world_size`, the `device` and, where they are known, `uuids` and `memory_bytes`."""

    def peak_memory_bytes(self) -> int | None:
        """Return the peak memory of the tensors on the accelerator, or None on the CPU."""

    def wait_for_the_device(self) -> None:
        """Wait until the device has done all its work. Only a comparison that takes turns asks for this."""

    def device_seconds(self) -> Number | None:
        """Return the device's time since the last call, or None if the host's clock is to be used."""


class Step:
    """One training iteration, or a part of one."""

    number = backwards = samples = 0
    has_gradients = False
    seconds = paused_seconds = ended_at = 0.0
    losses: tuple[tuple[Number | float, Number | float | None], ...] = ()
    """Each loss, and the scale that it must be divided by. That is None as long as no scale is known."""
    device_seconds: tuple[Number, ...] = ()
    """The time of each part on the device. It is empty if a part has no such time."""

    def put_after(self, earlier: Step) -> None:
        """Take in the earlier parts of the same iteration."""
        self.samples += earlier.samples
        self.seconds += earlier.seconds
        self.paused_seconds += earlier.paused_seconds
        self.losses = earlier.losses + self.losses
        self.device_seconds = (
            earlier.device_seconds and self.device_seconds and earlier.device_seconds + self.device_seconds
        )

    def is_ready(self) -> bool:
        for numbers in (self.device_seconds, *self.losses):
            for number in numbers:
                if not (number is None or isinstance(number, float) or number.is_ready()):
                    return False
        return True

    def fields(self) -> str:
        """Return the step's members of a JSON object. `json.dumps` would take longer than all the hooks of a step."""
        seconds = self.seconds
        if self.device_seconds:
            seconds = max(sum(map(float, self.device_seconds)) - self.paused_seconds, 0.0)
        # Whole numbers are quicker to print.
        text = f'"step": {self.number}, "seconds": {int(seconds * 1e9)}e-9, "at": {int(self.ended_at * 1e6)}e-6'
        if self.losses:
            total = 0.0
            for loss, scale in self.losses:
                # A scale of 0 has made the gradients useless, and the scaled loss says nothing.
                total += float(loss) / (1.0 if scale is None else float(scale) or math.nan)
            text += f', "loss": {repr(total) if math.isfinite(total) else json.dumps(total)}'
        return f'{text}, "samples": {self.samples}' if self.samples else text


class Report:
    def __init__(self, path: str, framework: Framework) -> None:
        self._path, self._framework = path, framework
        self.pid = os.getpid()
        self._file: int | None = None
        self._waiting: deque[Step] = deque()
        self._last_step = 0
        self._tracker: Any = None
        self.has_started = False

    def write(self, **record: Any) -> None:
        self._write_fields(json.dumps(record)[1:-1])

    def write_error(self, error: Exception) -> None:
        self.write(error=_described(error))

    def start(self) -> None:
        """Describe the process, and start the tracker of the weights. Call it before the first update."""
        self.has_started = True
        facts = self._framework.describe()
        if facts["device"] == "cpu":
            facts["memory_bytes"] = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self.write(**facts)
        if facts["rank"] == 0:
            self.write(software=describe_software())
        try:
            self._tracker = weights.tracker_for(self._framework.name, self._write_weights, facts["rank"])
        except Exception as error:
            self._turn_off_tracker(error)

    def track_weights(self, method: str, *args: Any) -> None:
        """Call a method of the tracker of the weights. An error in it turns off the tracker alone."""
        if self._tracker is not None:
            try:
                getattr(self._tracker, method)(*args)
            except Exception as error:
                self._turn_off_tracker(error)

    def add(self, step: Step) -> None:
        self._waiting.append(step)
        self._last_step = step.number
        self._write_arrived_steps()
        self.track_weights("after_step", step.number)

    def flush(self) -> None:
        """Write the steps and the reports of the weights whose numbers have arrived from the device."""
        self._write_arrived_steps()
        self.track_weights("poll")

    def finish(self) -> None:
        """Wait for the last steps, and write them."""
        deadline = time.monotonic() + _LONGEST_LAST_WAIT
        self.flush()
        while self._waiting and time.monotonic() < deadline:
            time.sleep(0.005)
            self.flush()
        if self._last_step and not self._waiting:
            self.write(step=self._last_step, peak_memory_bytes=self._peak_memory_bytes())
            self.track_weights("finish", self._last_step)

    def _write_arrived_steps(self) -> None:
        while self._waiting and self._waiting[0].is_ready():
            step = self._waiting.popleft()
            fields = step.fields()
            if step.number <= _FIRST_STEPS:
                fields += f', "background": {_background_workers()}'
            if step.number <= _FIRST_STEPS or step.number % _MEMORY_INTERVAL == 0:
                fields += f', "peak_memory_bytes": {self._peak_memory_bytes() or "null"}'
            self._write_fields(fields)

    def _write_fields(self, fields: str) -> None:
        if self._file is None:
            self._file = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        os.write(self._file, f'{{"pid": {self.pid}, {fields}}}\n'.encode())

    def _peak_memory_bytes(self) -> int | None:
        if (peak := self._framework.peak_memory_bytes()) is not None:
            return peak
        # getrusage would count the peak of the launcher that this process was forked from.
        with open("/proc/self/status", "rb", buffering=0) as status:
            kilobytes = status.read(1 << 16).partition(b"VmHWM:")[2].partition(b"kB")[0]
        return int(kilobytes) * 1024 if kilobytes else None

    def _write_weights(self, report: dict[str, Any]) -> None:
        self.write(weights=report)

    def _turn_off_tracker(self, error: Exception) -> None:
        self._tracker = None
        self.write(warning=f"the instrument stopped following the weights after an error: {_described(error)}")


def _background_workers() -> int:
    """Return how many processes or threads may be working ahead of the steps, as those of a data loader do."""
    children = 0
    # A kernel may be built without this file. A loader with worker processes also has a thread for each.
    with suppress(OSError), open(f"/proc/self/task/{os.getpid()}/children") as file:
        children = len(file.read().split())
    # tqdm keeps a thread that only watches its bars.
    return max(children, sum(type(thread).__name__ != "TMonitor" for thread in threading.enumerate()) - 1)


def _described(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if os.path.dirname(frame.filename) == os.path.dirname(__file__)]
    return repr(error) + "".join(f" in {os.path.basename(frame.filename)}, line {frame.lineno}" for frame in own[-1:])
