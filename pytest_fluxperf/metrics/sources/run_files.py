"""The files of one run as one source: its steps file if that has steps, and otherwise its log."""

from dataclasses import replace
from pathlib import Path

from pytest_fluxperf.atomic import writing
from pytest_fluxperf.cases.document import shown
from pytest_fluxperf.cases.schema import Case, ReaderChoice
from pytest_fluxperf.launch.command import STEPS, log_name
from pytest_fluxperf.launch.following import current_status
from pytest_fluxperf.metrics.method import CURRENT, Method
from pytest_fluxperf.metrics.parsing.launch import DEFAULT_RATES, ReadOptions
from pytest_fluxperf.metrics.readings import Readings
from pytest_fluxperf.metrics.sources import FileSource, Source
from pytest_fluxperf.metrics.sources.log import LogParser
from pytest_fluxperf.metrics.sources.steps_file import StepsParser, step_lines


class RunFiles(Source):
    def __init__(self, case: Case, folder: Path, method: Method = CURRENT) -> None:
        self.folder, self._names_a_reader = folder, case.reader != ReaderChoice()
        self._baseline_log_reader = None if method.reader == "steps" else method.reader
        self.steps_file = FileSource(folder / STEPS, StepsParser(shown(folder / STEPS)))
        options = ReadOptions(
            devices=case.devices,
            rates=max((case.measure.window or (0, 0))[1], DEFAULT_RATES),
            method=method,
            grad_accum=case.grad_accum,
            steps=case.steps,
            stop_after=case.stop_after,
        )
        self._logs = [
            FileSource(folder / log_name(rank), LogParser(case.reader, options)) for rank in range(case.nodes)
        ]
        self.log = self._logs[0]
        """The log of the first node that shows steps. Megatron prints them on its last rank."""

    def poll(self) -> Readings:
        self.steps_file.poll()
        if self._uses_the_log or self._baseline_log_reader:
            with_steps = [log for log in self._logs if log.poll().steps]
            self.log = next(iter(with_steps), self.log)
        return self._readings()

    def finish(self, cut_short: bool = False) -> Readings:
        """Read to the end. Steps that came from the log are then saved in the steps file."""
        own = self.steps_file.finish(cut_short)
        if self._uses_the_log or self._baseline_log_reader:
            with_steps = [log for log in self._logs if log.poll(most_pieces=None).steps]
            self.log = next(iter(with_steps), self._logs[0])
            for log in self._logs:
                log.finish(cut_short)
        if not own.steps:
            with writing(self.steps_file.path), self.steps_file.path.open("a") as file:
                file.writelines(step_lines(self.log.parser.readings))
        return self._readings()

    def went_on(self, after_traceback: str) -> bool:
        """Return whether the run carried on after a traceback, given what the log holds after it."""
        if self._uses_the_log and self.log.parser.readings.steps:
            return self.log.parser.went_on(after_traceback)
        steps_file, log = current_status(self.steps_file.path), current_status(self.log.path)
        reported_later = steps_file and log and steps_file.st_mtime > log.st_mtime
        return bool(self.steps_file.bytes_read and (after_traceback.strip() or reported_later))

    @property
    def _uses_the_log(self) -> bool:
        is_baseline_reader = self._baseline_log_reader and self.log.parser.reader == self._baseline_log_reader
        return self._names_a_reader or bool(is_baseline_reader) or not self.steps_file.parser.readings.steps

    def _readings(self) -> Readings:
        own, log = self.steps_file.parser.readings, self.log.parser.readings
        if not self._uses_the_log:
            return own
        # A loss that is not finite counts on any node, and in the steps file.
        for other in (own, *(source.parser.readings for source in self._logs)):
            if other.non_finite_loss:
                log.note_loss(*other.non_finite_loss)
        # Everything that is not a step can come from the steps file too.
        return replace(
            log,
            world_size=own.world_size or log.world_size,
            device=own.device or log.device,
            metrics={**log.metrics, **own.metrics},
            outputs=own.outputs,
            checks=own.checks,
            item_statuses=own.item_statuses,
            problems=own.problems + log.problems,
            warnings=own.warnings + log.warnings,
        )
