"""Collects steps into launches. It tells launches apart, and takes each step from one rank."""

import math
from collections.abc import Mapping
from dataclasses import replace

from pytest_fluxperf.metrics.parsing.clock import Clock
from pytest_fluxperf.metrics.parsing.logged_launch import LoggedLaunch, ReadOptions
from pytest_fluxperf.metrics.readers import Step
from pytest_fluxperf.metrics.readings import Readings

_NON_NEGATIVE = ("seconds", "samples", "samples_per_device", "peak_memory_bytes")
# If several ranks print the same steps without a prefix, one of them may be this many lines late.
_MOST_LINES_LATE = 3


class StepCollector:
    """Takes the steps of a log's lines or of a table's rows, in the order in which they were written."""

    def __init__(self, options: ReadOptions, all_launches: Readings, times_run_on: bool = False) -> None:
        """`times_run_on` says that the `seconds` of a step include an evaluation that came before it."""
        self._options, self._all_launches, self._times_run_on = options, all_launches, times_run_on
        self._ranks: _Ranks | None = None
        self.restarts = 0
        """How often the steps went back with no crash or announcement to explain it."""

    @property
    def launch(self) -> LoggedLaunch | None:
        return self._ranks.launch if self._ranks else None

    @property
    def is_timed_through_evaluations(self) -> bool:
        return bool(self._ranks and (self._ranks.last_clock or self._times_run_on))

    def take(self, step: Step, line: int, announced: Mapping[str, int], crashed: bool = False) -> None:
        """Add a step. `announced` and `crashed` say what the log has shown since the step before."""
        if not 0 <= step.number < 2**53:
            return
        ranks = self._ranks
        if ranks is None or ranks.is_new_launch(step.number, step.rank, bool(announced), crashed):
            self.restarts += bool(ranks) and not (announced or crashed)
            ranks = self._ranks = _Ranks(LoggedLaunch(self._options, self._all_launches, line), self._options.devices)
            ranks.launch.apply_announcements(announced)
        last = ranks.launch.readings.last_step or 0
        if (
            self._times_run_on
            and ranks.has_evaluated
            and step.number > last
            and (seconds := step.values.get("seconds"))
        ):
            if 0 < seconds < math.inf:
                ranks.launch.left_out.append((step.number, step.number - last, seconds * (step.number - last)))
            step, ranks.has_evaluated = replace(step, values={**step.values, "seconds": None}, clock=None), False
        ranks.take(step)

    def note_evaluation(self) -> None:
        """Leave the time until the next step out of the speed, since a clock runs on during an evaluation."""
        if self._ranks and self.is_timed_through_evaluations:
            self._ranks.has_evaluated = True

    def close(self) -> None:
        if self._ranks:
            self._ranks.close()


class _Ranks:
    """Merges the steps that the ranks of one launch print."""

    def __init__(self, launch: LoggedLaunch, devices: int) -> None:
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

    def take(self, step: Step) -> None:
        readings, number, rank = self.launch.readings, step.number, step.rank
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
            # A clock may start again with each epoch, or at midnight.
            if before and clock < before[1] and not self.launch.options.is_first_release:
                self.close()
                self._clock = None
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
