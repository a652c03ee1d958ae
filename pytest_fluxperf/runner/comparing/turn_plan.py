"""Decides from one run of each variant whether the two can take turns, and how long a turn is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pytest_fluxperf.gate.comparing.paired import reported_times
from pytest_fluxperf.gate.measured_run import MeasuredRun
from pytest_fluxperf.launch.turns import Schedule
from pytest_fluxperf.metrics.readings import Readings, Series
from pytest_fluxperf.metrics.sources.instrument import InstrumentSource, Trainer
from pytest_fluxperf.metrics.speed import Speed, speed_of
from pytest_fluxperf.wording import counted, first_few, shown, size

# A turn is this many times as long as its part that is left out, if the window allows that.
_TURN_FACTOR = 4
_FEWEST_TURNS = 2
# The allocator holds more than the tensors need, and each process has its own context on the device.
_MEMORY_MARGIN = 1.25


@dataclass(frozen=True)
class SeenRun:
    """A run, with what the instrument saw of it. The run's own figures may come from its log or its steps file."""

    run: MeasuredRun
    readings: Readings
    trainers: Sequence[Trainer]
    """It is empty if the instrument saw no steps."""
    has_one_training: bool

    @classmethod
    def of(cls, run: MeasuredRun) -> "SeenRun":
        source = InstrumentSource(run.case, run.folder)
        readings = source.finish()
        return cls(run, readings, list(source.trainers.values()) if source.has_steps else [], source.has_one_training)

    @property
    def speed(self) -> Speed | None:
        """The speed by the instrument's clock, in steps a second."""
        seconds = self.readings.series.get("seconds") if self.trainers else None
        last = self.run.stop_at or self.reach
        return speed_of(seconds.between(0, last), 1, self.run.case.measure.window) if seconds else None

    @property
    def last_step(self) -> int:
        """The last step that every rank has made."""
        return min((trainer.readings.last_step or 0 for trainer in self.trainers), default=0)

    @property
    def reach(self) -> int:
        """The last step that every rank can be asked for. The ranks of a run that was stopped may lag by chance."""
        return self.last_step if self.run.end.succeeded else self.readings.last_step or 0

    @property
    def peak_memory_bytes(self) -> int:
        """What the run needs on its fullest device. On the CPU, all ranks of a node share the host's memory."""
        series = self.readings.series.get("peak_memory_bytes")
        own = int(max(series.values)) if series else 0
        if self.run.lease.accelerator == "cpu":
            return own * self.trainers_on(0)
        return max(own, (self.run.device_samples and self.run.device_samples.peak_memory_bytes) or 0)

    def trainers_on(self, node: int) -> int:
        return sum(trainer.node == node for trainer in self.trainers)


def with_memory_from_inside(ours: MeasuredRun, theirs: MeasuredRun) -> tuple[MeasuredRun, MeasuredRun]:
    """Give both runs the peak memory that the instrument saw, unless one of them reports its own."""
    if ours.measurement.peak_memory_bytes or theirs.measurement.peak_memory_bytes:
        return ours, theirs
    here, there = (SeenRun.of(run).readings.series.get("peak_memory_bytes") for run in (ours, theirs))
    return (_with_memory(ours, here), _with_memory(theirs, there)) if here and there else (ours, theirs)


def _with_memory(run: MeasuredRun, memory: Series) -> MeasuredRun:
    series, peak = {**run.measurement.series, "peak_memory_bytes": memory}, int(max(memory.values))
    return replace(run, measurement=replace(run.measurement, series=series, peak_memory_bytes=peak))


def plan_turns(ours: SeenRun, theirs: SeenRun) -> Schedule | str:
    """Return the schedule of the turns, or else the reason why the variants must run one after the other."""
    if reason := next(_obstacles(ours, theirs), None):
        return reason
    windows = [side.speed.window for side in (ours, theirs) if side.speed]
    first, last = max(2, *(window[0] for window in windows)), min(ours.reach, theirs.reach)
    steps = min(last, *(window[1] for window in windows)) - first + 1
    # The first step after a wait finds the device idle. And a loader's worker may have been waiting for a file while it
    # was stopped, so that it has one batch ready for nothing.
    background = max(trainer.background for side in (ours, theirs) for trainer in side.trainers)
    left_out = max(background, int(ours.run.lease.accelerator != "cpu"))
    length = max(min(left_out * _TURN_FACTOR, steps // _FEWEST_TURNS), left_out * 2, 1)
    if steps < length * _FEWEST_TURNS:
        return f"its window has {counted(max(steps, 0), 'step')}, and turns need {length * _FEWEST_TURNS}"
    return Schedule(first, steps // length, length, left_out)


def _obstacles(ours: SeenRun, theirs: SeenRun) -> Iterator[str]:
    nodes = range(ours.run.case.nodes)
    if not all(side.speed and all(map(side.trainers_on, nodes)) for side in (ours, theirs)):
        yield "the instrument sees no steps"
    if names := list(reported_times(ours.run)):
        yield f"the case gates {first_few(names)}, which would include the waiting"
    if not (ours.has_one_training and theirs.has_one_training):
        yield "the script runs several trainings"
    if common := set(ours.run.output_files) & set(theirs.run.output_files):
        yield f"both sides write the file {shown(min(common))}"
    needed, held = ours.peak_memory_bytes + theirs.peak_memory_bytes, ours.trainers[0].memory_bytes
    if held and needed * _MEMORY_MARGIN > held:
        yield f"the two sides need {size(needed)} of {size(held)} of memory, which leaves too little"
