"""Reports a stage's steps, and its speed in tokens a second."""

import time
from typing import Any

import torch

from pytest_fluxperf.metrics.readings import Series
from pytest_fluxperf.metrics.speed import speed_of
from pytest_fluxperf.probe import Probe
from pytest_fluxperf.workloads import torch_device


class Meter:
    def __init__(self, world_size: int, device: torch.device) -> None:
        self.probe = Probe(world_size, device)
        self._device = device
        self._seconds, self._tokens = Series(), Series()
        self.restart()

    def restart(self) -> None:
        """Restart the clock, so that the work since the last step, such as a save, is not part of the next step."""
        self._clock = time.perf_counter()

    def step(self, step: int, samples: int, tokens: float, **figures: Any) -> float:
        """Report a step, and return how many seconds it took."""
        torch_device.synchronize(self._device)
        seconds = time.perf_counter() - self._clock
        self._seconds.put(step, seconds)
        self._tokens.put(step, tokens)
        memory = torch_device.peak_memory_bytes(self._device)
        self.probe.step(step, seconds=seconds, samples=samples, tokens=int(tokens), peak_memory_bytes=memory, **figures)
        self.restart()
        return seconds

    def finish(self) -> None:
        """Report tokens a second over all steps but the warm-up and the stalls, whatever the case's window."""
        if speed := speed_of(self._seconds, 0, samples=self._tokens):
            self.figure("tokens_per_second", speed.throughput)

    def figure(self, name: str, value: float) -> None:
        self.probe.metric(name, value)
        print(f"{name} {value:.6g}")
