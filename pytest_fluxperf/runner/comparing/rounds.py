"""Plays rounds between two variants on one lease. A round launches both afresh, and compares their speeds."""

import math
import os
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_fluxperf.atomic import made_folder, writing
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.errors import CaseError, Fault
from pytest_fluxperf.gate.comparing.paired import log_speed_ratio, reported_time, reported_times
from pytest_fluxperf.gate.measured_run import MeasuredRun
from pytest_fluxperf.launch.crashes.diagnosis import last_words
from pytest_fluxperf.launch.executor import Launch, Run
from pytest_fluxperf.launch.following import create_for_nodes
from pytest_fluxperf.launch.turns import Orders, Outcome, Schedule, SideOrders
from pytest_fluxperf.launch.turns.outcome import read_outcome
from pytest_fluxperf.metrics.measurement import mean
from pytest_fluxperf.node_files import name_on_node
from pytest_fluxperf.report.comparison import Mode
from pytest_fluxperf.runner.comparing.turn_plan import SeenRun, plan_turns
from pytest_fluxperf.runner.lease_runner import LeaseRunner, RunControl
from pytest_fluxperf.runner.variant import Variant

_HASH_SEED = "PYTHONHASHSEED"
_FOLDERS = ("ours", "theirs")
# A side whose turns take this many times as long as its run alone, and a minute more, hangs.
_HANG_FACTOR, _HANG_SECONDS = 10, 60.0


@dataclass(frozen=True)
class Round:
    ours: MeasuredRun
    theirs: MeasuredRun
    values: Mapping[str, float]
    """For `throughput` and each time that the script reports, the logarithm of our speed over theirs."""
    clock_error: float = 0.0
    """How far a coarse clock may have put the value of `throughput` off."""


class SideFailed(Exception):
    """A run of one side broke. `run.faults` says how."""

    def __init__(self, is_ours: bool, run: MeasuredRun) -> None:
        super().__init__(run.faults[0].headline)
        self.is_ours, self.run = is_ours, run


class Rounds:
    """The rounds between two instrumented variants. They take turns if they can, and otherwise run one after the other.

    `first` is a sound run of ours, alone on the lease, and `other` one of theirs. They show how the rounds can be
    played. Without `other`, theirs is taken to be like ours, with files of its own.
    """

    def __init__(
        self,
        runner: LeaseRunner,
        ours: Variant,
        theirs: Variant,
        folder: Path,
        first: MeasuredRun,
        other: MeasuredRun | None = None,
    ) -> None:
        self._runner, self._variants, self._folder = runner, (ours, theirs), folder
        self._alone = SeenRun.of(first), SeenRun.of(other or replace(first, output_files=()))
        self._plan = plan_turns(*self._alone)
        self._played = 0
        self._have_taken_turns = False
        self._ours_starts = True

    @property
    def schedule(self) -> Schedule | None:
        return self._plan if isinstance(self._plan, Schedule) else None

    @property
    def mode(self) -> Mode:
        return "turns" if self.schedule else "runs"

    @property
    def why(self) -> str:
        """Why the sides cannot take turns. It is empty if they can."""
        return "" if isinstance(self._plan, Schedule) else self._plan

    def play(self, title: str = "") -> Round:
        """Play one round, or raise SideFailed. The progress line starts with the title."""
        # In each two rounds, each side starts once.
        self._ours_starts = not self._ours_starts if self._played % 2 else random.SystemRandom().random() < 0.5
        self._played += 1
        # Python's hash seed decides the order of sets and the layout of dictionaries, so both sides get the same.
        has_own = _HASH_SEED in os.environ or any(_HASH_SEED in variant.case.env for variant in self._variants)
        seed = {} if has_own else {_HASH_SEED: str(random.SystemRandom().randrange(1, 1 << 32))}
        self._variants = self._variants[0].instrumented(**seed), self._variants[1].instrumented(**seed)
        order, folder = (0, 1) if self._ours_starts else (1, 0), self._folder / f"round-{self._played}"
        if schedule := self.schedule:
            played = self._try_turns(schedule, order, folder, title)
            if isinstance(played, Round):
                return played
            self._plan = played
            with writing(folder):
                folder.rename(folder.with_name(f"{folder.name}-given-up"))
        runs = {side: self._run_alone(side, folder / _FOLDERS[side], title) for side in order}
        return self.of_runs(runs[0], runs[1])

    def of_runs(self, ours: MeasuredRun, theirs: MeasuredRun) -> Round:
        """Return the round that two runs make, each of which had the lease to itself."""
        runs, values, clock_error = (ours, theirs), {}, 0.0
        own = [run.measurement.speed for run in runs]
        # A log gives the times of some steps only, and rounds them.
        is_exact = all(own) and all(run.measurement.method.is_reported for run in runs)
        inside = [] if is_exact else [SeenRun.of(run).speed for run in runs]
        if inside and inside[0] and inside[1]:
            values["throughput"] = math.log(inside[0].throughput / inside[1].throughput * self._ratio_of_samples)
        elif own[0] and own[1]:
            values["throughput"] = math.log(own[0].throughput / own[1].throughput)
            clock_error = ours.measurement.resolution / (
                own[0].step_seconds * (own[0].window[1] - own[0].window[0] + 1)
            )
        for name, rule in reported_times(ours).items():
            here, there = (reported_time(run, name) or 0.0 for run in runs)
            if here > 0 and there > 0:
                values[name] = math.log(here / there) * (1 if rule.metric.better == "higher" else -1)
        return Round(ours, theirs, values, clock_error)

    def _run_alone(self, side: int, folder: Path, title: str) -> MeasuredRun:
        variant, goes_to_its_end = self._variants[side], bool(reported_times(self._alone[0].run))
        control = control_for_a_round(variant.case, goes_to_its_end, f"{title}{_FOLDERS[side]}: ")
        run = self._runner.run(variant, made_folder(folder), control)
        if run.faults or run.gaps:
            raise SideFailed(side == 0, replace(run, faults=run.faults or run.gaps))
        return run

    def _try_turns(self, schedule: Schedule, order: Sequence[int], folder: Path, title: str) -> Round | str:
        """Play a round in turns. If the sides get in each other's way, return how."""
        try:
            return self._take_turns(schedule, order, folder, title)
        except SideFailed as error:
            failure = error
        fault = failure.run.faults[0]
        if fault.failure == "out-of-memory":
            return "two sides do not fit in the devices' memory"
        if fault.transient:
            return f"beside the other, a side {fault.headline}"
        if self._have_taken_turns:
            raise failure
        # A clash happens again. A failure that does not is the side's own.
        try:
            again = self._take_turns(schedule, order, folder / "again", title)
        except SideFailed:
            return f"beside the other, a side {fault.headline}"
        if isinstance(again, Round):
            raise failure
        return again

    def _take_turns(self, schedule: Schedule, order: Sequence[int], folder: Path, title: str) -> Round | str:
        lease, cases = self._runner.lease, [variant.case for variant in self._variants]
        leases = lease, replace(lease, ports=lease.ports.of_the_second_run)
        launches = [
            self._variants[side].launches(leases[side], made_folder(folder / _FOLDERS[side])) for side in (0, 1)
        ]
        files = [self._runner.files_of(self._variants[side], folder / _FOLDERS[side]) for side in (0, 1)]
        addresses, programs = tuple(node.address for node in lease.nodes), []
        for rank in range(len(addresses)):
            first, second = (self._orders_of(side, launches[side][rank], rank) for side in order)
            orders = Orders((first, second), schedule, lease.ports, rank, addresses)
            programs.append(orders.launch(folder / name_on_node("turns.log", rank)))
        end = self._runner.run_program(programs, f"{title}taking turns", max(case.cooldown for case in cases))
        outcomes = _outcomes(end, programs)
        if clash := next((outcome.clash for outcome in outcomes if outcome.clash), None):
            return f"both sides would use {clash}"

        def measured(side: int) -> SeenRun:
            ends = [outcome.runs[order.index(side)] or end for outcome in outcomes]
            crashes = tuple(
                (rank, one.exit_code) for rank, one in enumerate(ends) if one.ended_by == "exit" and one.exit_code
            )
            its_end = replace(next((one for one in ends if one.ended_by != "window"), ends[0]), crashes=crashes)
            versions, control = [self._alone[side].run.versions], RunControl(steps_only=True)
            return SeenRun.of(self._runner.measure(cases[side], its_end, files[side], versions, control))

        seen = [measured(side) for side in (0, 1)]
        # A side that fails cuts the other short. On several nodes, only its own run shows which it was.
        stuck = [order[outcome.failed] for outcome in outcomes if outcome.failed is not None]
        short = [side for side in (0, 1) if seen[side].last_step < schedule.last]
        for side in (*(side for side in (0, 1) if seen[side].run.faults), *stuck, *short):
            run, last = seen[side].run, seen[side].last_step
            fault = Fault("incomplete", f"ended at step {last} of {schedule.last}", run.log_tail)
            raise SideFailed(side == 0, replace(run, faults=run.faults or (fault,)))
        self._have_taken_turns = True
        times = [step_times(run, schedule) for run in (*seen, *self._alone)]
        value = log_speed_ratio(*times) + math.log(self._ratio_of_samples)
        return Round(seen[0].run, seen[1].run, {"throughput": value})

    def _orders_of(self, side: int, launch: Launch, node: int) -> SideOrders:
        for path in (launch.log, *launch.watched, *([launch.outputs.index] if launch.outputs else [])):
            create_for_nodes(path)
        alone = self._alone[side]
        longest = min(alone.run.end.seconds * _HANG_FACTOR + _HANG_SECONDS, launch.timeout or math.inf)
        return SideOrders(launch, alone.trainers_on(node), longest, self._variants[side].case.stall_timeout)

    @property
    def _ratio_of_samples(self) -> float:
        """Our samples a step over theirs. Both counts are taken from the same source."""
        last = min(side.reach for side in self._alone)
        for series in ([s.run.measurement.series for s in self._alone], [s.readings.series for s in self._alone]):
            ours, theirs = (one["samples"].between(0, last).values if "samples" in one else () for one in series)
            if ours and theirs and any(ours) and any(theirs):
                return mean(ours) / mean(theirs)
        return self._variants[0].case.samples_per_step / self._variants[1].case.samples_per_step


def control_for_a_round(case: Case, goes_to_its_end: bool, title: str) -> RunControl:
    """Return the control of a run that stops at the end of its window, unless what comes at its end is needed."""
    window = None if goes_to_its_end else case.measure.window
    return RunControl(window_end=window[1] if window else None, steps_only=not goes_to_its_end, title=title)


def step_times(seen: SeenRun, schedule: Schedule) -> list[float]:
    """Return the seconds of the steps that count in a round of turns."""
    seconds = seen.readings.series["seconds"]
    return [seconds.at(step) or 0.0 for step in schedule.timed_steps]


def _outcomes(end: Run, programs: Sequence[Launch]) -> list[Outcome]:
    """Return how the round ended on each node, or raise an error if something other than a side has ended it."""
    outcomes = [outcome for program in programs if (outcome := read_outcome(program.log))]
    if end.ended_by == "interrupted":
        raise CaseError("interrupted", end.detail or "was interrupted")
    if end.displaced:
        raise CaseError("no-devices", f"{end.detail}\nThat says nothing about the case; run it again.")
    if not end.succeeded or len(outcomes) < len(programs):
        raise CaseError(
            "undecided", f"its round broke off: {end.detail or end.ended_by}\n{last_words(programs[0].log)}"
        )
    return outcomes
