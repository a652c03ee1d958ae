"""Follows a log whose steps are lines: tells launches apart, and takes each step from one rank."""

import math
import re
from collections.abc import Iterator

from pytest_fluxperf.metrics.parsing.clock import Clock
from pytest_fluxperf.metrics.parsing.lines import holds
from pytest_fluxperf.metrics.parsing.track import Follower, Setting, Track
from pytest_fluxperf.metrics.readers import Reader, Step

# What torchrun, srun and mpirun put before a line.
_RANK = re.compile(r"\[(?:rank|default) ?(\d{1,6})\]|^ *(\d{1,6}): |^\[\d+,(\d{1,6})\]<std")
_AMOUNTS = ("seconds", "samples", "samples_per_device", "peak_memory_bytes")
# Where ranks that name no rank print the same steps, one may be this many lines late.
_LATE = 3


class LineFollower(Follower):
    def __init__(self, reader: Reader, setting: Setting) -> None:
        super().__init__(setting)
        self._clues = (reader.clues,) if isinstance(reader.clues, str) else reader.clues
        self.example, self._reader = reader.example, reader
        self._launch: _Launch | None = None
        self._failure = ""

    @property
    def track(self) -> Track | None:
        return self._launch.track if self._launch else None

    def wants(self, data: bytes) -> bool:
        return not self._clues or any(holds(data, clue.encode()) for clue in self._clues)

    def feed(self, text: str, line: int) -> None:
        for index, words in self._lines(text):
            try:
                if step := self._reader.read(words):
                    self._take(step, words, line + index)
            except Exception as error:
                name = type(self._reader).__name__
                self._failure = self._failure or f"{name} failed with {error!r} at this line: {words[:200]}"

    def finish(self, cut_short: bool) -> None:
        if self._launch:
            self._launch.close()
            self._launch.track.readings.problems += filter(None, [self._failure])
        elif self._failure:
            self.example += f" ({self._failure})"

    def _lines(self, text: str) -> Iterator[tuple[int, str]]:
        lines = text.split("\n")
        if not self._clues:
            return ((index, words) for index, words in enumerate(lines) if words)
        indices = {index for clue in self._clues for index, words in enumerate(lines) if clue in words}
        return ((index, lines[index]) for index in sorted(indices))

    def _take(self, step: Step, words: str, line: int) -> None:
        if not 0 <= step.number < 2**53:
            return
        rank = step.rank
        if rank is None and (mark := _RANK.search(words, 0, 80)):
            rank = int(mark[mark.lastindex or 0])
        launch = self._launch
        crashed, self.crashes = bool(self.crashes), 0
        if launch is None or launch.is_over_at(step.number, rank, bool(self.heard), crashed):
            launch = self._launch = _Launch(Track(line), self.setting.devices)
            launch.track.announce(self.heard)
        self.heard.clear()
        launch.take(step, rank)


class _Launch:
    def __init__(self, track: Track, devices: int) -> None:
        self.track, self._devices = track, devices
        self._reached: dict[int | None, int] = {}
        """By rank, its last step."""
        self._lead = math.inf
        """The lowest rank that gives a loss. Its values count, so that they do not depend on which rank was first."""
        self._repeats = False
        self._mark: tuple[int, float] | None = None
        self._clock: Clock | None = None

    def is_over_at(self, number: int, rank: int | None, announced: bool, crashed: bool) -> bool:
        steps = self.track.readings.steps
        if number > steps[-1]:
            return False
        if announced or (crashed and (number < steps[-1] or len(steps) == 1)):
            return True
        if number >= self._reached.get(rank, 0):
            return False
        return not (rank is None and self._repeats and number != steps[0] and number in steps[-_LATE:])

    def take(self, step: Step, rank: int | None) -> None:
        readings, number = self.track.readings, step.number
        is_new = readings.last_step is None or number > readings.last_step
        self._repeats = self._repeats or not is_new
        self._reached[rank] = max(number, self._reached.get(rank, 0))
        readings.total = step.total or (None if is_new else readings.total)
        readings.world_size = step.world_size or readings.world_size
        values = {
            name: value
            for name, value in step.values.items()
            if name not in _AMOUNTS or (value is not None and 0 <= value < math.inf)
        }
        if each := values.pop("samples_per_device", None):
            values.setdefault("samples", each * (readings.world_size or self._devices))
        if "loss" in values:
            self._lead = min(self._lead, rank or 0)
        if (rank or 0) > self._lead and (loss := values.get("loss")) is not None and not math.isfinite(loss):
            # On any rank, this is a broken run.
            self.track.put(number, {"loss": loss})
        elif is_new or (rank or 0) <= self._lead:
            known = readings.series["loss"].at(number) if not is_new and "loss" in readings.series else None
            self.track.put(number, values if known is None or math.isfinite(known) else {**values, "loss": known})
        if is_new and step.clock is not None and "seconds" not in values:
            self._time(number, step.clock)
        self.track.settle()

    def close(self) -> None:
        if self._clock:
            self._clock.close()

    def _time(self, number: int, clock: float) -> None:
        mark, self._mark = self._mark, (number, clock)
        if isinstance(clock, int):
            self._clock = self._clock or Clock(self.track, number, clock)
            self._clock.tick(number, clock)
        elif mark and 0 <= clock - mark[1] < math.inf:
            self.track.put(number, {"seconds": (clock - mark[1]) / (number - mark[0])})
