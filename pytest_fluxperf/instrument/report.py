"""Writes what one process has measured to the instrument's file, without waiting for the device.

All processes of a node append to one file. Each line is a JSON object with the `pid` of its process.
"""

from __future__ import annotations

import json
import math
import os
import struct
import threading
import time
import traceback
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol

from . import weights
from .software import describe_software

# At the end of a process, a device that hangs must not keep the process from ending.
_LONGEST_LAST_WAIT = 30.0
# Asking for the peak memory takes about as long as all the rest, so it is asked for less and less often.
_FIRST_STEPS, _EARLY_MEMORY_INTERVAL, _MEMORY_INTERVAL = 5, 20, 100
# A write takes as long as two hooks, so quick steps are gathered. A run that breaks early still shows its last step.
_STEPS_WRITTEN_AT_ONCE, _SECONDS_BETWEEN_WRITES = 100, 0.25
PACKED_STEP = struct.Struct("<qddq?d")
"""A step's number, seconds, time of day and samples, whether it has a loss, and that loss.

A line holds these bytes in hexadecimal, as `packed`. Printing the numbers would take longer than a hook does.
"""


class Number(Protocol):
    """A number that may still be on its way from the device."""

    def is_ready(self) -> bool: ...

    def __float__(self) -> float: ...


if TYPE_CHECKING:
    Losses = tuple[tuple[Number | float, Number | float | None], ...]
    """Each loss, and the scale that it must be divided by. That is None as long as no scale is known."""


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
    losses: Losses = ()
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

    def packed(self) -> bytes | None:
        """Return the step's figures, or None if one of them is still on the device."""
        seconds, total = self.seconds, 0.0
        for loss, scale in self.losses:
            if type(loss) is float and scale is None:
                total += loss
            elif _have_arrived(loss, scale):
                # A scale of 0 has made the gradients useless, and the scaled loss says nothing.
                total += float(loss) / (1.0 if scale is None else float(scale) or math.nan)
            else:
                return None
        if self.device_seconds:
            if not _have_arrived(*self.device_seconds):
                return None
            seconds = max(sum(map(float, self.device_seconds)) - self.paused_seconds, 0.0)
        return PACKED_STEP.pack(self.number, seconds, self.ended_at, self.samples, self.losses, total)


def _have_arrived(*numbers: Number | float | None) -> bool:
    return all(number is None or isinstance(number, float) or number.is_ready() for number in numbers)


class Report:
    def __init__(self, path: str, framework: Framework) -> None:
        self._path, self._framework = path, framework
        self.pid = os.getpid()
        self._file: int | None = None
        self._status: int | None = None
        self._flushed_at = 0.0
        self._waiting: deque[Step] = deque()
        self._last_step = 0
        self.tracker: weights.WeightTracker | None = None
        self.has_started = False

    def write(self, **record: Any) -> None:
        self._write_lines(json.dumps({"pid": self.pid, **record}) + "\n")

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
        self.tracker = weights.tracker_for(self._framework.name, self._write_weights, facts["rank"])

    def add(self, step: Step) -> None:
        self._waiting.append(step)
        self._last_step = number = step.number
        if number <= _STEPS_WRITTEN_AT_ONCE or not 0 <= step.ended_at - self._flushed_at < _SECONDS_BETWEEN_WRITES:
            self.flush()
        if self.tracker and number >= self.tracker.next_step:
            self.tracker.after_step(number)

    def flush(self) -> None:
        """Write the steps and the reports of the weights whose numbers have arrived from the device."""
        self._flushed_at, waiting, lines = time.time(), self._waiting, ""
        while waiting and (packed := waiting[0].packed()):
            number = waiting.popleft().number
            lines += f'{{"pid": {self.pid}, "packed": "{packed.hex()}"}}\n'
            interval = _EARLY_MEMORY_INTERVAL if number < _MEMORY_INTERVAL else _MEMORY_INTERVAL
            if number <= _FIRST_STEPS or number % interval == 0:
                lines += self._memory_line(number)
        if lines:
            self._write_lines(lines)
        if self.tracker:
            self.tracker.poll()

    def finish(self) -> None:
        """Wait for the last steps, and write them."""
        deadline = time.monotonic() + _LONGEST_LAST_WAIT
        self.flush()
        while self._waiting and time.monotonic() < deadline:
            time.sleep(0.005)
            self.flush()
        if self._last_step and not self._waiting:
            self._write_lines(self._memory_line(self._last_step))
            if self.tracker:
                self.tracker.finish(self._last_step)

    def _memory_line(self, step: int) -> str:
        peak, others = self._peak_memory_bytes() or "null", _background_workers() if step <= _FIRST_STEPS else 0
        return f'{{"pid": {self.pid}, "step": {step}, "peak_memory_bytes": {peak}, "background": {others}}}\n'

    def _write_lines(self, lines: str) -> None:
        if self._file is None:
            self._file = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        os.write(self._file, lines.encode())

    def _peak_memory_bytes(self) -> int | None:
        if (peak := self._framework.peak_memory_bytes()) is not None:
            return peak
        # getrusage would count the peak of the launcher that this process was forked from.
        self._status = self._status or os.open("/proc/self/status", os.O_RDONLY)
        kilobytes = os.pread(self._status, 1 << 14, 0).partition(b"VmHWM:")[2].partition(b"kB")[0]
        return int(kilobytes) * 1024 if kilobytes else None

    def _write_weights(self, report: dict[str, Any]) -> None:
        self.write(weights=report)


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
