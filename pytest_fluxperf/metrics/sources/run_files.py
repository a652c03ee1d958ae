"""The files of one run as one source.

Its steps come from the table or summary that the case names, or else the steps file, the instrument, or the log.
"""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pytest_fluxperf.atomic import writing
from pytest_fluxperf.cases.placeholders import Placeholders
from pytest_fluxperf.cases.reader_choice import ReaderChoice
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.launch.command import LOG, STEPS, placeholders_for
from pytest_fluxperf.launch.following import current_status
from pytest_fluxperf.metrics.method import CURRENT, Method
from pytest_fluxperf.metrics.parsing.logged_launch import ReadOptions
from pytest_fluxperf.metrics.readings import Readings
from pytest_fluxperf.metrics.sources import FileSource, Source
from pytest_fluxperf.metrics.sources.instrument import InstrumentSource
from pytest_fluxperf.metrics.sources.run_logs import Log, RunLogs
from pytest_fluxperf.metrics.sources.steps_file import StepsParser, step_lines
from pytest_fluxperf.metrics.sources.tables import chosen_source
from pytest_fluxperf.wording import shown

# Added to the instrument's count of rewinds, so that it never equals the log's.
_AFTER_THE_LOG = 1 << 30
_MOST_TEXT = 1 << 20


class RunFiles(Source):
    """Make it before the run starts, so that it can tell the run's rows of a table from older ones."""

    def __init__(
        self, case: Case, folder: Path, method: Method = CURRENT, placeholders: Placeholders | None = None
    ) -> None:
        """`placeholders` are the run's. They are needed where the path of a table names a prepare stage."""
        self.case, self.folder = case, folder
        self._names_a_reader = case.reader != ReaderChoice()
        self._baseline_log_reader = None if method.is_reported else method.reader
        self.steps_file = FileSource(folder / STEPS, StepsParser(shown(folder / STEPS)))
        self.logs = RunLogs(case, folder, ReadOptions.for_case(case, method))
        self.instrument, self._wants_the_instrument = InstrumentSource(case, folder), case.instrument
        self.table = None
        """The table or the summary that gives the steps, if the case names one."""
        if not case.reader.reads_the_log:
            fill = (placeholders or placeholders_for(case, "", {}, folder)).text
            choice = case.reader.model_copy(update={"file": case.reader.file and fill(case.reader.file)})
            self.table = chosen_source(choice, Path(fill("{cwd}")), folder / LOG, self.logs.options)

    @property
    def reports(self) -> list[Path]:
        """The files that the run's processes report to."""
        return [self.steps_file.path, *(file.path for file in self.instrument.files)]

    @property
    def output_files(self) -> list[str]:
        """The files outside the run's folder to which it has written its output or its table."""
        paths = [file.path for file in self.logs.index.files.values()]
        paths += [str(path.resolve()) for path in self.table.paths] if self.table else []
        own_folder = f"{self.folder.resolve()}/" if paths else ""
        return sorted({path for path in paths if not path.startswith(own_folder)})

    def depends_on(self, path: str) -> bool:
        """Return whether one of the output files holds the table, or the output of a trainer."""
        log = next((log for log in self.logs.copies if log.file and log.file.path == path), None)
        return not log or log is self.logs.likeliest or self.logs.holds_trainer_output(log, self.logs.trainers())

    def poll(self) -> Readings:
        self.steps_file.poll()
        inside = self.instrument.poll()
        self.logs.poll(with_own=self._reads_the_log)
        return self._readings(inside, self.table.poll() if self.table else None)

    def finish(self, cut_short: bool = False) -> Readings:
        """Read to the end. Steps that came from another source are then saved in the steps file."""
        own, inside = self.steps_file.finish(cut_short), self.instrument.finish(cut_short)
        # The first release judged a run by what it reported, whatever its other files showed.
        from_files = not (self.logs.options.is_first_release and self.steps_file.bytes_read)
        self.logs.finish(self._reads_the_log, cut_short, from_files)
        table = self.table.finish(cut_short) if self.table else None
        readings = self._readings(inside, table)
        if not own.steps:
            steps = table or (readings if self._uses_the_instrument else self.logs.main.readings)
            steps = replace(steps, non_finite_loss=readings.non_finite_loss)
            with writing(self.steps_file.path), self.steps_file.path.open("a") as file:
                file.writelines(step_lines(steps))
        if readings.steps:
            warnings = [*readings.warnings, *self._instrument_note(readings), *self._log_notes()]
            figures = {name: value for name, value in self._evaluations().items() if name not in readings.series}
            readings = replace(readings, metrics={**figures, **readings.metrics}, warnings=warnings)
        return readings

    @property
    def looked_for(self) -> str:
        """What to tell a user whose run gave no steps."""
        if self.table:
            return self.table.looked_for
        return self.instrument.why_no_steps if self._wants_the_instrument else self.logs.looked_for

    @property
    def steps_log(self) -> Path | None:
        """The output file that gives the steps, if one does."""
        return Path(self.logs.main.file.path) if self._steps_are_the_logs and self.logs.main.file else None

    @property
    def prefers_own_output(self) -> bool:
        """Whether the steps are from the run's own output, although one of its files shows other steps."""
        return self._steps_are_the_logs and self.logs.has_other_steps_in_a_file

    def went_on(self, after_traceback: str, log: Log, is_trainer_log: bool = True) -> bool:
        """Return whether the run carried on after a traceback in a log, given what that log holds after it."""
        main, modified = self.logs.main, _modified(log)
        if self._uses_the_instrument:
            last_step_at = self.instrument.last_step_at
            if last_step_at > modified:
                return True
            if self.instrument.last_crash_at > last_step_at:
                return False
            if not log.readings.steps:
                return bool(after_traceback.strip())
        if log.readings.steps and (self._uses_the_log or log.file):
            return log.parser.went_on(after_traceback)
        if self._uses_the_log and main.readings.steps:
            # A helper's file is over with its traceback. A trainer's may be written to while the trainer dies.
            return (not is_trainer_log and _modified(main) > modified) or self._has_steps_since_the_traceback(log)
        reports = [self.steps_file.path] * bool(self.steps_file.bytes_read)
        tables = self.table.paths if self.table and not self.case.reader.is_summary else []
        reported_later = any(
            (status := current_status(path)) and status.st_mtime > modified for path in reports + tables
        )
        if log.file and (moment := self.logs.index.tracebacks.get(log.name)):
            # The script itself may add lines to the file once the trainer has died.
            return reported_later or self.steps_file.bytes_read > moment.sizes.get(STEPS, 0)
        return reported_later or bool(reports and after_traceback.strip())

    def _has_steps_since_the_traceback(self, log: Log) -> bool:
        main, moment = self.logs.main, self.logs.index.tracebacks.get(log.name)
        with suppress(OSError), main.path.open("rb") as file:
            file.seek(max(moment.sizes.get(main.name, 0) if moment else 0, main.bytes_read - _MOST_TEXT))
            return main.parser.went_on(file.read().decode(errors="replace"))
        return False

    @property
    def _needs_the_log(self) -> bool:
        """Whether the case or its baseline asks for the steps of the log or a table, whatever else there is."""
        is_baseline_reader = self._baseline_log_reader and self.logs.main.parser.reader == self._baseline_log_reader
        return self._names_a_reader or bool(is_baseline_reader)

    @property
    def _uses_the_log(self) -> bool:
        """Whether the log gives the figures of the whole run, and the steps too unless another source does."""
        return self._needs_the_log or not self.steps_file.parser.readings.steps

    @property
    def _reads_the_log(self) -> bool:
        return self._uses_the_log or bool(self._baseline_log_reader)

    @property
    def _uses_the_instrument(self) -> bool:
        has_steps = self._wants_the_instrument and self.instrument.has_steps
        return has_steps and self._uses_the_log and not self._needs_the_log

    @property
    def _steps_are_the_logs(self) -> bool:
        return self._uses_the_log and not (self.table or self._uses_the_instrument)

    def _instrument_note(self, readings: Readings) -> list[str]:
        if not self._wants_the_instrument or self.instrument.has_steps:
            return []
        source = "steps file" if readings.reader == "steps" else "reader" if self.table else "log"
        return [f"its steps are from its {source}. {self.instrument.why_no_steps}"]

    def _log_notes(self) -> list[str]:
        return list(self.logs.notes()) if self._steps_are_the_logs else []

    def _evaluations(self) -> dict[str, float]:
        """Return the figures of the evaluations in all logs. The first rank's win."""
        logs, trainers = self.logs, self.logs.trainers()
        # A monitor's or a helper's file has no say in a run that is judged by a baseline of the first release.
        files = [
            log for log in logs.copies if not logs.options.is_first_release or logs.holds_trainer_output(log, trainers)
        ]
        in_order = (*reversed(logs.own), *reversed(files), logs.main)
        return {name: value for log in in_order for name, value in log.parser.evaluations.items()}

    def _readings(self, inside: Readings, table: Readings | None) -> Readings:
        own = self.steps_file.parser.readings
        readings = self._with_the_log(own, inside, table) if self._uses_the_log else own
        if non_finite := self.logs.non_finite_loss(with_own=self._uses_the_log):
            readings = replace(readings)
            readings.note_loss(*non_finite)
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

    def _with_the_log(self, own: Readings, inside: Readings, table: Readings | None) -> Readings:
        log = table or self.logs.main.readings
        steps = table or replace(log, rewinds=self.logs.rewinds)
        if self._uses_the_instrument:
            # The log may have given steps until the instrument had its first, and those are given up.
            steps = replace(inside, rewinds=inside.rewinds + _AFTER_THE_LOG, warnings=[])
        # Everything that is not a step can come from the steps file too.
        readings = replace(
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
        if own.non_finite_loss:
            readings.note_loss(*own.non_finite_loss)
        return readings


def _modified(log: Log) -> float:
    """Return when the run last wrote to a log."""
    if log.file:
        return log.file.modified
    return status.st_mtime if (status := current_status(log.path)) else math.inf
