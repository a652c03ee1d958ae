"""Decides for a run that goes on whether its trainer has stalled, and how long to wait for it once its script is over.

A supervisor sees processes and files, but cannot read steps. So it counts all output as activity, and waits for every
process that might train. Which of them really is the trainer is known only here.
"""

import math
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.workload import required_reports
from pytest_fluxperf.launch.following import current_status
from pytest_fluxperf.launch.outputs.index import Writer
from pytest_fluxperf.metrics.readings import Readings
from pytest_fluxperf.metrics.sources.run_files import RunFiles
from pytest_fluxperf.metrics.sources.run_logs import is_named_like_a_trainer, likely_trainers

# A shell that is left behind gets this long to start a trainer. It may as well be a loop that watches the devices.
_SHELL_SECONDS = 5.0
# Where nothing else tells whether the trainer lives, its next step must come within this time, or three usual pauses.
_SHORTEST_PATIENCE, _USUAL_PAUSES = 2.0, 3


class TrainerWatch:
    def __init__(self, case: Case, files: RunFiles, usual_last_step: int | None) -> None:
        self._case, self._files, self._logs, self._usual_last_step = case, files, files.logs, usual_last_step
        self._sizes: dict[Path, int] = {}
        self._progress: tuple[int | None, int] = (None, 0)
        self._last_activity = self._last_step_at = time.monotonic()
        self._longest_pause = 0.0
        self._returned_at = self._program_seen_at = 0.0
        self._was_done_at_the_return = False
        # The stall timeout comes first, unless a process goes on writing without a step.
        self._longest_wait = 2 * (case.stall_timeout or math.inf)

    def reason_to_end(self, readings: Readings) -> Literal["stall", "exit"] | None:
        index, now = self._logs.index, time.monotonic()
        self._note_progress(readings, now)
        if not (index.files or index.has_returned or self._case.reader.file):
            # All output is the run's own, and the supervisor sees to the stall timeout.
            self._last_activity = now
            return None
        trainers = self._logs.trainers()
        if self._has_grown(self._trainers_outputs(trainers, readings)):
            self._last_activity = now
        if index.has_returned and not self._is_worth_waiting(trainers, readings, now):
            return "exit"
        return "stall" if now - self._last_activity > (self._case.stall_timeout or math.inf) else None

    def _note_progress(self, readings: Readings, now: float) -> None:
        if readings.steps and (progress := (readings.last_step, readings.rewinds)) != self._progress:
            if self._progress[0] is not None:
                self._longest_pause = max(self._longest_pause, now - self._last_step_at)
            self._progress, self._last_step_at, self._last_activity = progress, now, now

    def _trainers_outputs(self, trainers: Sequence[Writer], readings: Readings) -> list[Path]:
        """Return the files whose growth shows that the run is alive."""
        logs = self._logs
        likely = likely_trainers(logs.index.living.values())
        # Before and after the training, the script's other programs count: preparing data, or evaluating.
        sure = [one for one in trainers if one.is_alive] or list(filter(is_named_like_a_trainer, likely))
        names = {name for one in sure or likely for name in one.outputs}
        if not sure or logs.options.is_first_release:
            names |= {log.name for log in logs.own}
        every = (*logs.own, *logs.copies)
        outputs = (log for log in every if log.name in names or log.readings.steps or (log.file and log.file.is_named))
        return [*(log.path for log in outputs), *self._files.reports]

    def _has_grown(self, paths: Iterable[Path]) -> bool:
        sizes = {path: status.st_size for path in paths if (status := current_status(path))}
        has_grown = any(size != self._sizes.get(path, 0) for path, size in sizes.items())
        self._sizes |= sizes
        return has_grown

    def _is_worth_waiting(self, trainers: Sequence[Writer], readings: Readings, now: float) -> bool:
        """Return whether one of the processes that the script has left behind is a trainer at work."""
        last_step = self._case.last_step or readings.total or self._usual_last_step
        is_done = bool(last_step and readings.steps and _reached(readings, last_step))
        if not self._returned_at:
            self._returned_at, self._was_done_at_the_return = now, is_done and not self._has_written_since_the_return()
        if self._was_done_at_the_return:
            return False
        if not readings.steps:
            return self._may_yet_start(readings, bool(last_step), now)
        silence = now - max(self._last_step_at, self._returned_at)
        own = {log.name for log in self._logs.own}
        # Anything may write to the run's own output, so that alone does not show a process to be the trainer.
        sure = [one for one in trainers if one.reports or one.outputs - own or is_named_like_a_trainer(one)]
        has_crashed = self._logs.main.name in self._logs.index.tracebacks
        is_short = last_step and not (is_done or has_crashed)
        candidates = sure or (likely_trainers(self._logs.index.living.values()) if is_short else [])
        if any(one.is_alive for one in candidates):
            return silence < self._longest_wait
        if sure and not is_short:
            return False
        return silence < max(_SHORTEST_PATIENCE, self._longest_pause * _USUAL_PAUSES)

    def _may_yet_start(self, readings: Readings, has_last_step: bool, now: float) -> bool:
        """Return whether a run that has shown no step so far may still do so."""
        case, index = self._case, self._logs.index
        other_work = readings.metrics or readings.outputs or readings.checks or readings.item_statuses
        if not required_reports(case).steps or (other_work and not (has_last_step or case.instrument)):
            return False
        living = likely_trainers(index.living.values())
        ended = [one for one in index.programs if not one.is_alive]
        # If the trainer has come and gone, then what lives on is something else.
        for one in ended if not any(map(is_named_like_a_trainer, living)) else ():
            signs = (is_named_like_a_trainer(one), not one.outputs.isdisjoint(index.tracebacks))
            if all(signs) or (any(signs) and any(one.ran_beside(other) for other in living)):
                return False
        # A summary is printed by the script, which is over.
        if case.reader.is_summary or now - self._returned_at > self._longest_wait:
            return False
        self._program_seen_at = now if living else self._program_seen_at
        return now - max(self._program_seen_at, self._returned_at) < _SHELL_SECONDS

    def _has_written_since_the_return(self) -> bool:
        """Return whether the steps' file has grown since, so that the last step may have come after the return."""
        sizes = {name: size for moment in self._logs.index.returns.values() for name, size in moment.sizes.items()}
        main = self._logs.main
        paths = {path.name: path for path in self._files.reports} | ({main.name: main.path} if main.file else {})
        return any(
            (status := current_status(path)) and status.st_size > sizes.get(name, 0) for name, path in paths.items()
        )


def _reached(readings: Readings, last_step: int) -> bool:
    """Return whether the last step has been reported. A script that counts from 0 ends one short."""
    return readings.steps[-1] + (readings.steps[0] == 0) >= last_step
