"""The steps of one launch of a training, and the base class of the objects that find launches in a log."""

import math
import re
from abc import ABC, abstractmethod
from array import array
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.metrics.method import CURRENT, FIRST_RELEASE, Method
from pytest_fluxperf.metrics.parsing.announcements import CRASH, SAMPLES, world_size
from pytest_fluxperf.metrics.parsing.lines import Block
from pytest_fluxperf.metrics.readings import BUILT_IN_SERIES, Readings, Series

DEFAULT_RATES = 400
_MOST_SERIES = 64
_ALWAYS_KEPT = (*BUILT_IN_SERIES, "grad_norm", "loss_scale")
# The gate finds a dead run by these two series, so a series that goes by another usual name gets theirs as well.
_OTHER_NAMES = {
    "grad_norm": re.compile(r"(?!.*(?:max|clip))(?:.*[/_.])?(?:grad(?:ient)?s?_?norm|g_?norm|total_norm)(?:_step)?"),
    "loss_scale": re.compile(r"(?!.*(?:min|max|init))(?:.*[/_.])?(?:loss_?scal(?:e|er|ing)|(?:amp|grad)_scaler?)"),
}
# If rounding to whole seconds could make the time wrong by more than this share, the run has no speed.
MOST_ROUNDING = 1 / 8


@dataclass(frozen=True)
class ReadOptions:
    """What a follower needs to know apart from the log itself."""

    devices: int = 1
    """The number of devices, for a log that counts samples per device and does not give the world size."""
    rates: int = DEFAULT_RATES
    """How many printed rates to keep."""
    is_named: bool = False
    """Whether the user chose the reader, so that the log is known to be of its kind."""
    method: Method = CURRENT
    grad_accum: int = 1
    steps: int | None = None
    stop_after: int | None = None
    samples_per_step: float = 1
    gated: tuple[str, ...] = ()
    """The names that the case gives a tolerance, as it spells them."""
    turned_off: tuple[str, ...] = ()
    """The names whose tolerance the case sets to `off`."""

    @classmethod
    def for_case(cls, case: Case, method: Method = CURRENT) -> "ReadOptions":
        return cls(
            devices=case.devices,
            rates=max((case.measure.window or (0, 0))[1], DEFAULT_RATES),
            method=method,
            grad_accum=case.grad_accum,
            steps=case.steps,
            stop_after=case.stop_after,
            samples_per_step=case.samples_per_step,
            gated=tuple(name for name, tolerance in case.tolerance.items() if tolerance),
            turned_off=tuple(name for name, tolerance in case.tolerance.items() if not tolerance),
        )

    @cached_property
    def is_first_release(self) -> bool:
        """Return whether steps and their times must be read as the first release read them."""
        return self.method.version <= FIRST_RELEASE.version


class LoggedLaunch:
    """The readings of one start of the training. A log has several launches if the script was started again."""

    def __init__(self, options: ReadOptions, all_launches: Readings, first_line: int, is_training: bool = True) -> None:
        self.readings, self.options = Readings(), options
        self.note_loss = all_launches.note_loss
        self.first_line = first_line
        """The number of the log's line at which the launch began."""
        self.is_training = is_training
        """Whether these steps are known to be training, and not evaluation or other work."""
        self.timed_seconds = self.rounding = 0.0
        """The seconds that a coarse clock has measured, and by how many they may be off."""
        self.left_out: list[tuple[int, int, float]] = []
        """The intervals that had an evaluation of unknown length, each as its last step, its steps and its seconds.
        They are used only if too little time is left without them."""
        self.includes_evaluation = False
        self._samples = 0

    @property
    def has_loss(self) -> bool:
        return bool(self.readings.series.get("loss")) or self.readings.unreadable_loss is not None

    def apply_announcements(self, announced: Mapping[str, int]) -> None:
        self.readings.world_size = world_size(announced)
        self._samples = announced.get(SAMPLES, 0)

    def add_step(self, step: int) -> None:
        steps = self.readings.steps
        if not steps or step > steps[-1]:
            steps.append(step)
        elif steps[index := bisect_left(steps, step)] != step:
            steps.insert(index, step)

    def put(self, step: int, values: Mapping[str, float | None]) -> None:
        """Set the values of one step, and leave later steps as they are. None is a printed value that is no number."""
        self.add_step(step)
        for name, value in values.items():
            if value is None:
                if name == "loss":
                    self.readings.unreadable_loss = max(step, self.readings.unreadable_loss or 0)
            elif (series := self._series(name)) is not None:
                if name == "loss":
                    self.note_loss(step, value)
                index = bisect_left(series.steps, step)
                self.readings.rewinds += name == "loss" and index < len(series) - 1
                if index < len(series) and series.steps[index] == step:
                    series.values[index] = value
                else:
                    series.steps.insert(index, step)
                    series.values.insert(index, value)

    def extend(self, name: str, steps: Sequence[int], values: "array[float]") -> None:
        """Append many values to a series. The steps must be known already, and later than all that it has."""
        if (series := self._series(name)) is not None:
            series.steps.extend(steps)
            series.values.extend(values)
        if name == "loss" and not math.isfinite(sum(values)):
            for step, loss in zip(steps, values, strict=True):
                self.note_loss(step, loss)

    def add_timing(self, seconds: float, rounding: float) -> None:
        """Count seconds that a coarse clock has measured, and by how many they may be wrong."""
        self.timed_seconds += seconds
        self.rounding += rounding

    def forget_times_from(self, step: int) -> None:
        self.readings.of("seconds").forget_from(step)
        while self.left_out and self.left_out[-1][0] >= step:
            self.left_out.pop()

    def warn(self, warning: str) -> None:
        if warning not in self.readings.warnings:
            self.readings.warnings.append(warning)

    def warn_of_new_rule(self, old_way: str) -> None:
        """Tell the user that this log is read in a way that a new baseline would correct."""
        self.warn(
            f"the log is read as it was for its baseline, by an older method that {old_way}; "
            "record the baseline again with --update-baselines"
        )

    def add_announced_samples(self) -> None:
        """Use the announced batch size as the samples of a step, unless the steps give their own."""
        if self._samples and self.readings.steps and "samples" not in self.readings.series:
            self.put(self.readings.steps[0], {"samples": self._samples})

    def finish(self) -> None:
        """Drop step times that are too coarse to use, and report a loss that was never a number."""
        readings = self.readings
        self.add_announced_samples()
        for name, pattern in _OTHER_NAMES.items():
            if other := next(filter(pattern.fullmatch, readings.series), None):
                readings.series.setdefault(name, readings.series[other])
        # The first entry is warm-up, so a speed needs a second one.
        if self.left_out and (self._is_too_coarse or len(readings.of("seconds")) < 2):
            self._restore_left_out()
        if self._is_too_coarse or not readings.series.get("seconds"):
            readings.series.pop("seconds", None)
        elif self.includes_evaluation:
            self.warn(
                "the speed may include evaluation, since the log shows too little training time without it; "
                "evaluate less often, print the steps more often, or report them with the probe"
            )
        if readings.unreadable_loss is not None and not readings.series.get("loss"):
            readings.problems.append(
                f"no loss in the log is a number, up to step {readings.unreadable_loss}; "
                "print it as one, or give the case a 'reader' with a pattern that captures the number alone"
            )

    @property
    def _is_too_coarse(self) -> bool:
        return self.rounding > self.timed_seconds * MOST_ROUNDING

    def _restore_left_out(self) -> None:
        for step, steps, seconds in self.left_out:
            self.put(step, {"seconds": seconds / steps})
            self.timed_seconds += seconds
        self.includes_evaluation = True

    def _series(self, name: str) -> Series | None:
        """Return the series of this name, or None if there are too many series to add another."""
        known = self.readings.series
        is_kept = name in known or name in _ALWAYS_KEPT or len(known) < _MOST_SERIES or name in self.options.gated
        return self.readings.of(name) if is_kept else None


class Follower(ABC):
    """Reads a log in one dialect while it grows, and finds its launches."""

    example = ""
    refusal = ""
    """Why the log is not read although it is in this dialect, and the fix."""
    is_last_resort = False

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.announced: dict[str, int] = {}
        """The announcements that have not been applied to a launch yet, by kind."""
        self.crashes = 0
        self.all_launches = Readings()
        """This keeps the earliest loss that was not finite, in any launch."""
        self.line_count: int | None = None
        """The number of the log's lines, once it has been read to its end."""

    def new_launch(self, first_line: int, is_training: bool) -> LoggedLaunch:
        return LoggedLaunch(self.options, self.all_launches, first_line, is_training)

    def note_announcement(self, kind: str, value: int) -> None:
        if kind == CRASH:
            self.crashes += 1
        else:
            self.announced[kind] = value

    @property
    @abstractmethod
    def launch(self) -> LoggedLaunch | None:
        """Return the last launch that has steps."""

    @abstractmethod
    def wants(self, block: Block) -> bool:
        """Return False only if these lines would change nothing. This saves decoding most of the output."""

    @abstractmethod
    def feed(self, text: str, line: int) -> None:
        """Read whole lines. `line` is the number of the first of them."""

    @abstractmethod
    def finish(self, cut_short: bool) -> None:
        """Read what was held back. `cut_short` says that the run may have been ended in the middle of a step."""
