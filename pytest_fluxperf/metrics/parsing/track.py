"""The steps of one launch, and the base of what follows a log to find them."""

from abc import ABC, abstractmethod
from array import array
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pytest_fluxperf.metrics.parsing.announcements import CRASH, SAMPLES, world_size
from pytest_fluxperf.metrics.readings import Readings, Series

RATES = 400
_MOST_SERIES = 64
_BUILT_IN = ("loss", "seconds", "samples", "peak_memory_bytes")
# Where the clock's tick could account for more than this share of the time, the run has no speed.
_MOST_ROUNDING = 1 / 8


@dataclass(frozen=True)
class Setting:
    devices: int = 1
    """For a log that counts samples per device and names no world size."""
    rates: int = RATES
    """How many printed rates to keep."""
    named: bool = False
    """The user chose the reader, so the log is known to be of its kind."""


class Track:
    def __init__(self, began: int, sure: bool = True) -> None:
        self.readings = Readings()
        self.began = began
        """The number of the line where it began."""
        self.sure = sure
        """It is known to be training."""
        self.timed = self.rounding = 0.0
        """The seconds that a coarse clock has measured, and by how many they may be off."""
        self._samples = 0

    @property
    def has_loss(self) -> bool:
        return bool(self.readings.series.get("loss")) or self.readings.unreadable_loss is not None

    def announce(self, heard: Mapping[str, int]) -> None:
        self.readings.world_size = world_size(heard)
        self._samples = heard.get(SAMPLES, 0)

    def reach(self, step: int) -> None:
        steps = self.readings.steps
        if not steps or step > steps[-1]:
            steps.append(step)
        elif steps[index := bisect_left(steps, step)] != step:
            steps.insert(index, step)

    def put(self, step: int, values: Mapping[str, float | None]) -> None:
        """Later steps stay as they are. None is a value that was printed and is no number."""
        self.reach(step)
        for name, value in values.items():
            if value is None:
                if name == "loss":
                    self.readings.unreadable_loss = max(step, self.readings.unreadable_loss or 0)
            elif (series := self._series(name)) is not None:
                index = bisect_left(series.steps, step)
                self.readings.rewinds += name == "loss" and index < len(series) - 1
                if index < len(series) and series.steps[index] == step:
                    series.values[index] = value
                else:
                    series.steps.insert(index, step)
                    series.values.insert(index, value)

    def extend(self, name: str, steps: Sequence[int], values: "array[float]") -> None:
        """For steps that are reached, and later than all that the series has."""
        if (series := self._series(name)) is not None:
            series.steps.extend(steps)
            series.values.extend(values)

    def settle(self) -> None:
        if self._samples and self.readings.steps and "samples" not in self.readings.series:
            self.put(self.readings.steps[0], {"samples": self._samples})

    def finish(self) -> None:
        readings = self.readings
        self.settle()
        if self.rounding > self.timed * _MOST_ROUNDING or not readings.series.get("seconds"):
            readings.series.pop("seconds", None)
        if readings.unreadable_loss is not None and not readings.series.get("loss"):
            readings.problems.append(
                f"no loss in the log is a number, up to step {readings.unreadable_loss}; "
                "print it as one, or give the case a 'reader' with a pattern that captures the number alone"
            )

    def _series(self, name: str) -> Series | None:
        known = self.readings.series
        return self.readings.of(name) if name in known or name in _BUILT_IN or len(known) < _MOST_SERIES else None


class Follower(ABC):
    """Follows a log in one dialect."""

    example = ""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.heard: dict[str, int] = {}
        """What has been announced, and no launch has taken yet."""
        self.crashes = 0

    def hear(self, kind: str, value: int) -> None:
        if kind == CRASH:
            self.crashes += 1
        else:
            self.heard[kind] = value

    @property
    @abstractmethod
    def track(self) -> Track | None:
        """The last launch that has steps."""

    @abstractmethod
    def wants(self, data: bytes) -> bool:
        """False only if feeding it these lines would change nothing. Most output is never decoded."""

    @abstractmethod
    def feed(self, text: str, line: int) -> None:
        """Whole lines, and the number of the first."""

    @abstractmethod
    def finish(self, cut_short: bool) -> None: ...
