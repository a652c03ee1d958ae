"""The files of one run as one source. Its steps come from the steps file, or else the instrument, or else the log."""

from dataclasses import replace
from pathlib import Path

from pytest_fluxperf.atomic import writing
from pytest_fluxperf.cases.document import shown
from pytest_fluxperf.cases.reader_choice import ReaderChoice
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.launch.command import STEPS, log_name
from pytest_fluxperf.launch.following import current_status
from pytest_fluxperf.metrics.method import CURRENT, Method
from pytest_fluxperf.metrics.parsing.launch import DEFAULT_RATES, ReadOptions
from pytest_fluxperf.metrics.readings import Readings
from pytest_fluxperf.metrics.sources import FileSource, Source
from pytest_fluxperf.metrics.sources.instrument import READER, InstrumentSource
from pytest_fluxperf.metrics.sources.log import LogParser
from pytest_fluxperf.metrics.sources.steps_file import StepsParser, step_lines

# Added to the instrument's count of rewinds, so that it never equals the log's.
_AFTER_THE_LOG = 1 << 30


class RunFiles(Source):
    def __init__(self, case: Case, folder: Path, method: Method = CURRENT) -> None:
        self.folder, self._names_a_reader = folder, case.reader != ReaderChoice()
        self._baseline_log_reader = None if method.reader in ("steps", READER) else method.reader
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
        self.instrument, self._wants_the_instrument = InstrumentSource(case, folder), case.instrument

    def poll(self) -> Readings:
        self.steps_file.poll()
        inside = self.instrument.poll()
        if self._reads_the_log:
            with_steps = [log for log in self._logs if log.poll().steps]
            self.log = next(iter(with_steps), self.log)
        return self._readings(inside)

    def finish(self, cut_short: bool = False) -> Readings:
        """Read to the end. Steps that came from the log or the instrument are then saved in the steps file."""
        own, inside = self.steps_file.finish(cut_short), self.instrument.finish(cut_short)
        if self._reads_the_log:
            with_steps = [log for log in self._logs if log.poll(most_pieces=None).steps]
            self.log = next(iter(with_steps), self._logs[0])
            for log in self._logs:
                log.finish(cut_short)
        readings = self._readings(inside)
        if not own.steps:
            with writing(self.steps_file.path), self.steps_file.path.open("a") as file:
                file.writelines(step_lines(readings if self._uses_the_instrument else self.log.parser.readings))
        if not self._wants_the_instrument or self.instrument.has_steps:
            return readings
        source = "steps file" if readings.reader == "steps" else "log"
        note = f"its steps are from its {source}. {self.instrument.why_no_steps}"
        return replace(readings, warnings=[*readings.warnings, note]) if readings.steps else readings

    @property
    def looked_for(self) -> str:
        """What to tell a user whose run gave no steps."""
        return self.instrument.why_no_steps if self._wants_the_instrument else self.log.parser.looked_for

    def went_on(self, after_traceback: str) -> bool:
        """Return whether the run carried on after a traceback, given what the log holds after it."""
        steps_file, log = current_status(self.steps_file.path), current_status(self.log.path)
        if self._uses_the_instrument:
            last_step_at = self.instrument.last_step_at
            if log and last_step_at > log.st_mtime:
                return True
            if self.instrument.last_crash_at > last_step_at:
                return False
            if not self.log.parser.readings.steps:
                return bool(after_traceback.strip())
        if self._uses_the_log and self.log.parser.readings.steps:
            return self.log.parser.went_on(after_traceback)
        reported_later = steps_file and log and steps_file.st_mtime > log.st_mtime
        return bool(self.steps_file.bytes_read and (after_traceback.strip() or reported_later))

    @property
    def _needs_the_log(self) -> bool:
        """Whether the case or its baseline asks for the steps of the log, whatever else there is."""
        is_baseline_reader = self._baseline_log_reader and self.log.parser.reader == self._baseline_log_reader
        return self._names_a_reader or bool(is_baseline_reader)

    @property
    def _uses_the_log(self) -> bool:
        """Whether the log gives the figures of the whole run, and the steps too unless the instrument does."""
        return self._needs_the_log or not self.steps_file.parser.readings.steps

    @property
    def _reads_the_log(self) -> bool:
        return self._uses_the_log or bool(self._baseline_log_reader)

    @property
    def _uses_the_instrument(self) -> bool:
        has_steps = self._wants_the_instrument and self.instrument.has_steps
        return has_steps and self._uses_the_log and not self._needs_the_log

    def _readings(self, inside: Readings) -> Readings:
        own = self.steps_file.parser.readings
        readings = self._with_the_log(own, inside) if self._uses_the_log else own
        if not self.instrument.files:
            return readings
        if self._wants_the_instrument and inside.non_finite_loss:
            readings.note_loss(*inside.non_finite_loss)
        facts = inside if self._wants_the_instrument else Readings()
        return replace(
            readings,
            world_size=own.world_size or facts.world_size or readings.world_size,
            device=own.device or facts.device or readings.device,
            uuids=own.uuids or facts.uuids,
            warnings=readings.warnings + inside.warnings,
            versions=inside.versions,
            weight_reports=inside.weight_reports,
        )

    def _with_the_log(self, own: Readings, inside: Readings) -> Readings:
        log = steps = self.log.parser.readings
        if self._uses_the_instrument:
            # The log may have given steps until the instrument had its first, and those are given up.
            steps = replace(inside, rewinds=inside.rewinds + _AFTER_THE_LOG, warnings=[])
        # A loss that is not finite counts on any node, and in the steps file.
        for other in (own, *(source.parser.readings for source in self._logs)):
            if other.non_finite_loss:
                steps.note_loss(*other.non_finite_loss)
        # Everything that is not a step can come from the steps file too.
        return replace(
            steps,
            world_size=own.world_size or steps.world_size,
            device=own.device or steps.device,
            uuids=own.uuids or steps.uuids,
            metrics={**log.metrics, **own.metrics},
            outputs=own.outputs,
            checks=own.checks,
            item_statuses=own.item_statuses,
            problems=own.problems + steps.problems,
            warnings=own.warnings + steps.warnings,
        )
