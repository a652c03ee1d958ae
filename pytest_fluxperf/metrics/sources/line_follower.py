"""Reads a log whose steps are lines. It tells launches apart, and takes each step from one rank."""

import math
import re

from pytest_fluxperf.metrics.parsing.clock import Clock
from pytest_fluxperf.metrics.parsing.launch import Follower, Launch, ReadOptions
from pytest_fluxperf.metrics.parsing.lines import contains
from pytest_fluxperf.metrics.readers import Reader, Step

# These are the prefixes that torchrun, srun and mpirun put before a line.
_RANK = re.compile(r"\[(?:rank|default) ?(\d{1,6})\]|^ *(\d{1,6}): |^\[\d+,(\d{1,6})\]<std")
_NON_NEGATIVE = ("seconds", "samples", "samples_per_device", "peak_memory_bytes")
_EVALUATION = re.compile(
    r"(?<![a-z])(?:eval|evaluat(?:e|ing|ion)|val|validat(?:e|ing|ion)|valid(?=[ _/]loss))(?![a-z])", re.IGNORECASE
)
# If several ranks print the same steps without a prefix, one of them may be this many lines late.
_MOST_LINES_LATE = 3


class LineFollower(Follower):
    """Gives the lines of a log to a `Reader`, and collects the steps that it returns."""

    def __init__(self, reader: Reader, options: ReadOptions) -> None:
        super().__init__(options)
        # Every line contains the empty text.
        self._clues = (reader.clues,) if isinstance(reader.clues, str) else reader.clues or ("",)
        self.example, self._reader = reader.example, reader
        self._ranks: _Ranks | None = None
        self._failure = ""

    @property
    def launch(self) -> Launch | None:
        return self._ranks.launch if self._ranks else None

    def wants(self, data: bytes) -> bool:
        return self._uses_a_clock or any(contains(data, clue.encode()) for clue in self._clues)

    def feed(self, text: str, line: int) -> None:
        lines, after_step = text.split("\n"), 0
        indices = {index for clue in self._clues for index, content in enumerate(lines) if clue in content}
        for index in sorted(indices):
            content = lines[index]
            try:
                if step := content and self._reader.read(content):
                    self._look_for_evaluation(lines[after_step:index])
                    after_step = index + 1
                    self._take(step, content, line + index)
            except Exception as error:
                name = type(self._reader).__name__
                self._failure = self._failure or f"{name} failed with {error!r} at this line: {content[:200]}"
        self._look_for_evaluation(lines[after_step:])

    def finish(self, cut_short: bool) -> None:
        if self._ranks:
            self._ranks.close()
            self._ranks.launch.readings.problems += filter(None, [self._failure])
        elif self._failure:
            self.example += f" ({self._failure})"

    @property
    def _uses_a_clock(self) -> bool:
        return bool(self._ranks and self._ranks.last_clock)

    def _look_for_evaluation(self, lines: list[str]) -> None:
        """Note an evaluation in these lines, which are no steps. A clock runs on during an evaluation."""
        if self._ranks and self._uses_a_clock:
            # Each of the words has "val" in it, and this search is much quicker than the pattern.
            self._ranks.has_evaluated |= any("val" in line.lower() and _EVALUATION.search(line) for line in lines)

    def _take(self, step: Step, content: str, line: int) -> None:
        if not 0 <= step.number < 2**53:
            return
        rank = step.rank
        if rank is None and (mark := _RANK.search(content, 0, 80)):
            rank = int(mark[mark.lastindex or 0])
        ranks = self._ranks
        crashed, self.crashes = bool(self.crashes), 0
        if ranks is None or ranks.is_new_launch(step.number, rank, bool(self.announced), crashed):
            ranks = self._ranks = _Ranks(Launch(self, line), self.options.devices)
            ranks.launch.apply_announcements(self.announced)
        self.announced.clear()
        ranks.take(step, rank)


class _Ranks:
    """Merges the steps that the ranks of one launch print."""

    def __init__(self, launch: Launch, devices: int) -> None:
        self.launch, self._devices = launch, devices
        self._reached: dict[int | None, int] = {}
        """The last step of each rank."""
        self._main_rank = math.inf
        """The lowest rank that gives a loss. Its values are used, whichever rank prints first."""
        self._steps_repeat = False
        self.last_clock: tuple[int, float] | None = None
        """The last step that gave the time of its line, and that time."""
        self.has_evaluated = False
        """Whether the log has mentioned an evaluation since that step."""
        self._clock: Clock | None = None

    def is_new_launch(self, number: int, rank: int | None, was_announced: bool, crashed: bool) -> bool:
        """Return whether a step starts a new launch. The flags say what came since the step before."""
        steps = self.launch.readings.steps
        if number > steps[-1]:
            return False
        if was_announced or (crashed and (number < steps[-1] or len(steps) == 1)):
            return True
        if number >= self._reached.get(rank, 0):
            return False
        return not (rank is None and self._steps_repeat and number != steps[0] and number in steps[-_MOST_LINES_LATE:])

    def take(self, step: Step, rank: int | None) -> None:
        readings, number = self.launch.readings, step.number
        is_new = readings.last_step is None or number > readings.last_step
        self._steps_repeat = self._steps_repeat or not is_new
        self._reached[rank] = max(number, self._reached.get(rank, 0))
        readings.total = step.total or (None if is_new else readings.total)
        readings.world_size = step.world_size or readings.world_size
        values = {
            name: value
            for name, value in step.values.items()
            if name not in _NON_NEGATIVE or (value is not None and 0 <= value < math.inf)
        }
        if each := values.pop("samples_per_device", None):
            values.setdefault("samples", each * (readings.world_size or self._devices))
        if "loss" in values:
            self._main_rank = min(self._main_rank, rank or 0)
        if (rank or 0) > self._main_rank and (loss := values.get("loss")) is not None and not math.isfinite(loss):
            # A loss that is not finite counts on any rank.
            self.launch.put(number, {"loss": loss})
        elif is_new or (rank or 0) <= self._main_rank:
            known = readings.series["loss"].at(number) if not is_new and "loss" in readings.series else None
            self.launch.put(number, values if known is None or math.isfinite(known) else {**values, "loss": known})
        if is_new and step.clock is not None and "seconds" not in values:
            self._time(number, step.clock)
        self.launch.add_announced_samples()

    def close(self) -> None:
        if self._clock:
            self.launch.add_timing(*self._clock.measured())

    def _time(self, number: int, clock: float) -> None:
        """Work out step times from the time at which a step's line was printed."""
        before, self.last_clock = self.last_clock, (number, clock)
        has_evaluated, self.has_evaluated = self.has_evaluated, False
        if has_evaluated and self.launch.options.is_first_release:
            self.launch.warn_of_new_rule("counts the time of evaluations as training")
            has_evaluated = False
        if isinstance(clock, int):
            self._clock = self._clock or Clock(self.launch, number, clock)
            if has_evaluated:
                self._clock.pause(None)
            self._clock.tick(number, clock)
        elif before and 0 <= clock - before[1] < math.inf:
            steps, seconds = number - before[0], clock - before[1]
            if has_evaluated:
                self.launch.left_out.append((number, steps, seconds))
            else:
                self.launch.put(number, {"seconds": seconds / steps})
