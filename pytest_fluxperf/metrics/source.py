"""Follows the files of a run as they grow: the steps file if it is written, else the log."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pytest_fluxperf.atomic import cannot_write
from pytest_fluxperf.cases.document import shown
from pytest_fluxperf.cases.schema import ReaderChoice
from pytest_fluxperf.metrics.logs import LogReading
from pytest_fluxperf.metrics.readings import Readings
from pytest_fluxperf.metrics.steps_file import StepsReading, step_lines

_PIECE = 1 << 20
# While the run lasts, a flood of output must not keep the watcher from its other duties.
_PIECES_A_LOOK = 8


class Source:
    def __init__(self, choice: ReaderChoice, steps_file: Path, log: Path, devices: int = 1, rates: int = 0) -> None:
        """`devices` is for logs that count samples per device. `rates` is how many printed rates are needed."""
        self._choice, self._steps_file, self._log_file = choice, steps_file, log
        self._steps, self._log = StepsReading(shown(steps_file)), LogReading(choice, devices, rates)
        self._offsets = {steps_file: 0, log: 0}

    @property
    def from_log(self) -> bool:
        return self._choice != ReaderChoice() or not self._steps.readings.steps

    @property
    def reader(self) -> str | None:
        return self._log.reader if self.from_log else "steps"

    @property
    def looked_for(self) -> str:
        return self._log.looked_for

    @property
    def done(self) -> bool:
        return self._steps.done

    @property
    def readings(self) -> Readings:
        own, log = self._steps.readings, self._log.readings
        if not self.from_log:
            return own
        # What is no step can come from the steps file alone.
        return replace(
            log,
            world_size=own.world_size or log.world_size,
            device=own.device or log.device,
            metrics={**log.metrics, **own.metrics},
            outputs=own.outputs,
            checks=own.checks,
            verdicts=own.verdicts,
            problems=own.problems + log.problems,
        )

    def look(self, most: int | None = _PIECES_A_LOOK) -> Readings:
        self._read(self._steps_file, self._steps.feed, most)
        if self.from_log:
            self._read(self._log_file, self._log.feed, most)
        return self.readings

    def finish(self, cut_short: bool) -> Readings:
        """Reads to the end. Steps that came from the log are saved in the steps file."""
        self._read(self._steps_file, self._steps.feed, None)
        self._steps.finish(cut_short)
        if self.from_log:
            self._read(self._log_file, self._log.feed, None)
            self._log.finish(cut_short)
        if not self._steps.readings.steps:
            try:
                with self._steps_file.open("a") as file:
                    file.writelines(step_lines(self._log.readings))
            except OSError as error:
                raise cannot_write(self._steps_file, error) from error
        return self.readings

    def went_on(self, after_traceback: str) -> bool:
        """Whether the run carried on after a traceback, given what the log holds after it."""
        if self.from_log and self._log.readings.steps:
            return self._log.went_on(after_traceback)
        if after_traceback.strip():
            return bool(self._offsets[self._steps_file])
        with suppress(OSError):
            return bool(self._offsets[self._steps_file]) and (
                self._steps_file.stat().st_mtime > self._log_file.stat().st_mtime
            )
        return False

    def _read(self, path: Path, feed: Callable[[bytes], None], most: int | None) -> None:
        with suppress(FileNotFoundError), path.open("rb") as file:
            file.seek(self._offsets[path])
            pieces = 0
            while pieces != most and (data := file.read(_PIECE)):
                self._offsets[path] += len(data)
                pieces += 1
                feed(data)
