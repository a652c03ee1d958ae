"""Finds a crash in the files that a run's output was redirected to. A script seldom passes on its trainer's status."""

import re
import signal
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

from pytest_fluxperf.errors import Fault
from pytest_fluxperf.launch.crashes.diagnosis import (
    EXITED_WITH_0,
    count_in,
    diagnose,
    hidden_crash,
    last_error,
    last_words,
)
from pytest_fluxperf.launch.crashes.failed_node import lost_its_peer
from pytest_fluxperf.launch.executor import Run
from pytest_fluxperf.launch.outputs.index import Writer
from pytest_fluxperf.metrics.readings import Readings
from pytest_fluxperf.metrics.sources.run_files import RunFiles
from pytest_fluxperf.metrics.sources.run_logs import Log, is_monitor, is_named_like_a_trainer, likely_trainers

# A process that has crashed may take this long to end.
_SECONDS_TO_DIE = 5.0
# The last line of a program that ended without a traceback.
_FAILED_START = re.compile(
    r"can't open file|failed to (?:run command|execute|set pid)|command not found|: No such file or directory$"
    r"|: No module named |^\S+: error: |^(?:Syntax|Indentation)Error: "
)
# This is how bash reports a child that a signal has ended, in English and in Chinese.
_KILLED = re.compile(
    r": +(?P<pid>\d+) (?P<how>Killed|Segmentation fault|Aborted|Bus error|Illegal instruction|Floating.point exception"
    r"|已杀死|段错误|已放弃|总线错误)(?P<command>.*)"
)


class OutputCrashes:
    """Looks at the logs of a run that has ended."""

    def __init__(self, files: RunFiles, readings: Readings, end: Run, stop_at: int | None) -> None:
        self._files, self._logs, self._end = files, files.logs, end
        self._has_steps = bool(readings.steps)
        self._stop_at = stop_at if stop_at and (readings.last_step or 0) >= stop_at else None
        self._sure_trainers = self._logs.trainers()
        # Steps in a table or a summary do not show which process has made them.
        guessed = likely_trainers(self._logs.index.programs) if self._has_steps else []
        self._trainers = self._sure_trainers or ([] if self._logs.options.is_first_release else guessed)
        self._programs = {one.program for one in self._trainers}
        self.warnings: list[str] = []

    def find(self) -> Fault | None:
        """Return the crash that came first. The other ranks then crash too, since they have lost their peer."""
        if self._end.ended_by in ("interrupted", "error", "lost"):
            return None
        found = [crash for log in self._to_search() if (crash := self._crash_in(log))]
        crash = min(found, key=lost_its_peer, default=None)
        return crash or self._killed_trainer() or next(chain(self._failed_trainers(), self._short_ranks()), None)

    def _to_search(self) -> Iterator[Log]:
        logs = self._logs
        for log in logs.copies:
            yield log
            if log.file and log.file.final:
                yield Log(self._files.folder, log.name, log.parser, log.file)
        if logs.main.file or (logs.index.tracebacks and not logs.options.is_first_release):
            yield from (log for log in logs.own if logs.main.file or len(self._ranks_in(log)) > 1)

    def _crash_in(self, log: Log) -> Fault | None:
        writers, moment = self._logs.writers(log), self._logs.index.tracebacks.get(log.name)
        if self._end.ended_by != "exit" and (not moment or moment.is_after_the_stop):
            # Ending a run makes its launcher and its ranks raise.
            return None
        crash = hidden_crash(log.path, lambda after: False) or self._failed_start(log)
        if crash is None:
            return None
        is_trainer_log = (
            not log.file or self._logs.holds_trainer_output(log, self._trainers) or self._names_a_trainer(crash)
        )
        if not is_trainer_log and writers and all(is_monitor(one) or one.is_alive for one in writers):
            return None
        went_on = not hidden_crash(log.path, partial(self._files.went_on, log=log, is_trainer_log=is_trainer_log))
        if not is_trainer_log and (self._logs.options.is_first_release or (went_on and self._has_steps)):
            self.warnings.append(f"{log.label} ends in an error, but is not a trainer's: {last_error(log.path)}")
            return None
        if self._has_steps and self._is_harmless(log, crash, went_on):
            return None
        if self._end.exit_code and self._end.ended_by == "exit":
            crash = diagnose(log.path, self._end.exit_code)
        elif self._end.ended_by != "exit":
            crash = replace(crash, headline=crash.headline.replace(f"{EXITED_WITH_0}its log ends", "a trainer ended"))
        return replace(crash, headline=f"{crash.headline} (in {log.label})") if log.file else crash

    def _is_harmless(self, log: Log, crash: Fault, went_on: bool) -> bool:
        """Return whether the process that printed the traceback carried on, and not only the other ranks."""
        ranks, own_steps = self._ranks_in(log), log.readings.steps
        if self._stop_at and len(ranks) < 2 and (own_steps[-1] >= self._stop_at if own_steps else not went_on):
            # It came after the step at which the run was to be stopped.
            return True
        error = last_error(log.path)
        if not (error and went_on):
            return False
        if len(ranks) > 1:
            return count_in(log.path, error) >= len(ranks) or self._lived_on(log, ranks)
        if own_steps or not self._is_another_rank(log, crash):
            return True
        main = self._logs.likeliest
        return (main is not log and bool(count_in(main.path, error))) or self._lived_on(log, self._logs.writers(log))

    def _is_another_rank(self, log: Log, crash: Fault) -> bool:
        """Return whether the steps that followed may have come from another process than the one that wrote here."""
        logs, writers = self._logs, self._logs.writers(log)
        if not log.file:
            return any(self._siblings(copy) for copy in logs.copies if logs.holds_trainer_output(copy, self._trainers))
        if any(one in logs.writers(logs.main) for one in writers if logs.main.readings.steps):
            return False
        is_beside = any(one.ran_beside(other) for one in writers for other in self._trainers)
        return bool(self._siblings(log)) or is_beside or (not writers and self._names_a_trainer(crash))

    def _lived_on(self, log: Log, writers: list[Writer]) -> bool:
        """Return whether the writers outlived the traceback by half of the training that was left."""
        if not (writers and (moment := self._logs.index.tracebacks.get(log.name))):
            return False
        last_end = min(max(one.ended for one in self._trainers or writers), self._end.started + self._end.seconds)
        needed = max(_SECONDS_TO_DIE, (last_end - moment.at) / 2)
        return all(one.ended - moment.at > needed for one in writers)

    def _ranks_in(self, log: Log) -> list[Writer]:
        """Return the trainers that wrote to the log at the same time."""
        ranks = [one for one in self._logs.writers(log) if one in self._trainers]
        return [one for one in ranks if any(one.ran_beside(other) and one.program == other.program for other in ranks)]

    def _siblings(self, log: Log) -> list[Log]:
        return [other for other in self._logs.copies if other.shape == log.shape and other.name != log.name]

    def _names_a_trainer(self, crash: Fault) -> bool:
        return any(re.search(rf'["/]{re.escape(program)}", line', crash.detail) for program in self._programs)

    def _failed_start(self, log: Log) -> Fault | None:
        is_rank = self._siblings(log) and self._logs.holds_trainer_output(log, self._trainers)
        if not log.file or log.readings.steps or (self._has_steps and not is_rank):
            return None
        ending = last_words(log.path)
        line = ending.rpartition("\n")[2]
        return Fault("crash", f"could not start its trainer: {line}", ending) if _FAILED_START.search(line) else None

    def _killed_trainer(self) -> Fault | None:
        """Return a fault if the script's shell has reported that a signal ended a trainer."""
        logs = self._logs
        if not (logs.copies and self._end.succeeded) or self._stop_at:
            return None
        writers = self._trainers or [one for log in logs.copies for one in logs.writers(log) if not is_monitor(one)]
        for found in (
            found for log in (*logs.own, *logs.copies) for found in _KILLED.finditer(last_words(log.path, 60))
        ):
            if any(one.pid == int(found["pid"]) or f"{one.program} " in f"{found['command']} " for one in writers):
                return Fault("crash", f"{EXITED_WITH_0}a signal ended a trainer: {found['how']}", found.string)
        return None

    def _failed_trainers(self) -> Iterator[Fault]:
        """Yield a fault for each trainer that is known to have ended with a failing status."""
        logs = self._logs
        if logs.options.is_first_release or self._stop_at or not self._end.succeeded:
            return
        for trainer in self._sure_trainers:
            own = [log for log in (*logs.copies, *logs.own) if log.name in trainer.outputs]
            later = {one.program for one in self._sure_trainers if one.since >= trainer.ended}
            # A check before the training may import the framework too.
            is_a_check = later and not (
                is_named_like_a_trainer(trainer) or (own and own[0].file and own[0].readings.steps)
            )
            # The script may have ended the trainer on purpose, or started it again.
            is_meant = trainer.status in (None, 0, -signal.SIGTERM, -signal.SIGPIPE) or trainer.program in later
            if own and not (is_meant or is_a_check):
                crash = diagnose(own[0].path, trainer.status or 1)
                yield replace(crash, headline=f"its trainer {crash.headline} (in {own[0].label})")

    def _short_ranks(self) -> Iterator[Fault]:
        """Yield a fault for each rank that has ended without a word, well before the others."""
        main = self._logs.main
        if not (main.file and self._end.succeeded) or self._stop_at:
            return
        ranks = [log for log in (main, *self._siblings(main)) if log.readings.steps and self._ran_beside(log, main)]
        longest = max(ranks, key=lambda log: log.readings.steps[-1])
        for log in ranks:
            steps, most = log.readings.steps, longest.readings.steps
            # A rank may have one batch less, and may log less often.
            interval = steps[-1] - steps[-2] if len(steps) > 1 else steps[-1]
            if steps[-1] + max(interval, 1) < most[-1]:
                headline = f"a rank ended at step {steps[-1]} (in {log.label}), and another at step {most[-1]}"
                yield Fault("incomplete", headline, last_words(log.path))

    def _ran_beside(self, log: Log, other: Log) -> bool:
        ours, theirs = self._logs.writers(log), self._logs.writers(other)
        if log is other or not (ours and theirs) or any(a.ran_beside(b) for a in ours for b in theirs):
            return True
        # A rank may have ended before the next one started. The stages of one script have the same names too.
        return self._files.case.devices > 1
