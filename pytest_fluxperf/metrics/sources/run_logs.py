"""The logs of one run: each node's own output, and the copies of the files that output was redirected to."""

import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.launch.command import log_name
from pytest_fluxperf.launch.crashes.diagnosis import last_words
from pytest_fluxperf.launch.outputs.index import OutputFile, OutputIndex, Writer
from pytest_fluxperf.metrics.parsing.logged_launch import ReadOptions
from pytest_fluxperf.metrics.readings import Readings, Series
from pytest_fluxperf.metrics.sources import FileSource
from pytest_fluxperf.metrics.sources.log import LogParser
from pytest_fluxperf.wording import first_few, shown

_LIKE_A_TRAINER = re.compile(r"train|tune", re.IGNORECASE)
_LIKE_A_MONITOR = re.compile(r"monitor|watch|tensorboard|smi(?![a-z])|heartbeat", re.IGNORECASE)


class Log(FileSource[LogParser]):
    def __init__(self, folder: Path, name: str, parser: LogParser, file: OutputFile | None = None) -> None:
        super().__init__(folder / name, parser)
        self.name, self.file = name, file
        """`file` is what the log is a copy of. The run's own output has none."""

    @property
    def readings(self) -> Readings:
        return self.parser.readings

    @property
    def label(self) -> str:
        return shown(Path(self.file.path)) if self.file else self.name

    @property
    def shape(self) -> str:
        """The path without its numbers. The files of several ranks have the same."""
        return re.sub(r"\d+", "0", self.file.path) if self.file else self.name


class RunLogs:
    """Chooses the log that gives the steps, and knows which processes are trainers."""

    def __init__(self, case: Case, folder: Path, options: ReadOptions) -> None:
        self._case, self._folder, self.options = case, folder, options
        self.index = OutputIndex(folder, case.nodes)
        self.own = [self._log(log_name(rank)) for rank in range(case.nodes)]
        self._copies: dict[str, Log] = {}
        self._nothing = self._log(log_name(0))
        """Stands in where the own output's steps do not count. It is never read."""
        self.main = self.own[0]
        """The log that gives the steps. Of several nodes or ranks, it is the first that shows any."""
        self._switches = 0
        self._stale: str | None = None

    @property
    def copies(self) -> list[Log]:
        """The copies in the order of their paths. Of a file that several nodes have found by name, there is one."""
        best: dict[tuple[str, int], Log] = {}
        for log in sorted(self._copies.values(), key=lambda log: (bool(self.writers(log)), log.bytes_read)):
            assert log.file
            best[log.file.path, log.file.inode] = log
        return sorted(best.values(), key=_in_natural_order)

    @property
    def rewinds(self) -> int:
        """A count that changes whenever steps that were read are given up, also for those of another log."""
        return self.main.readings.rewinds + (self._switches << 16)

    def poll(self, with_own: bool) -> None:
        self._find_copies()
        for log in (*(self.own if with_own else ()), *self._copies.values()):
            log.poll()
        # The own output may yet show the steps that the baseline was recorded from.
        method = self.options.method
        has_other_source = self.options.is_first_release or method.own_output or method.is_reported
        self._choose(from_files=not has_other_source)

    def finish(self, with_own: bool, cut_short: bool, from_files: bool) -> None:
        self._find_copies()
        for name, log in self._copies.items():
            if log.file and log.file.final:
                # The copy that was made live lacks what was written over the text that it already had.
                self._copies[name] = final = Log(self._folder, log.file.final, self._parser(), log.file)
                final.name = name
        for log in (*(self.own if with_own else ()), *self._copies.values()):
            log.finish(cut_short)
        self._stale = next((path for path, text in self.index.old_text.items() if self._has_steps(text)), None)
        self._choose(from_files)

    def non_finite_loss(self, with_own: bool) -> tuple[int, float] | None:
        """Return the earliest loss that is not finite, of any node and any rank."""
        found = [log for log in self.copies if log.readings.non_finite_loss]
        if found and self.options.is_first_release:
            trainers, own = self.trainers(), {log.name for log in self.own}
            # What `tee` has copied from the own output counts only as far as that did.
            found = [log for log in found if not any(one.outputs & own for one in self.writers(log))]
            found = [log for log in found if self.holds_trainer_output(log, trainers)]
        losses = (log.readings.non_finite_loss for log in (*(self.own if with_own else ()), *found))
        return min(filter(None, losses), key=lambda loss: loss[0], default=None)

    def writers(self, log: Log) -> list[Writer]:
        return self.index.writers_of.get(log.name, [])

    def trainers(self) -> list[Writer]:
        """Return the processes that are known to train, ended ones too: by their steps, or as ranks beside those."""
        known = list(self.index.reporters)
        for log in (self.main,) if self.options.is_first_release else (self.main, *self.copies):
            writers = self.writers(log) if log.readings.steps else []
            # A program that sends only its errors there has not written the steps.
            known += likely_trainers([one for one in writers if log.file or len(one.outputs) == 1] or writers)
        programs, shapes = {one.program for one in known}, {log.shape for log in self.copies if log.readings.steps}
        for log in (*self.own, *self.copies):
            known += [one for one in self.writers(log) if one.program in programs or log.shape in shapes]
        return list(dict.fromkeys(known))

    def holds_trainer_output(self, log: Log, trainers: Sequence[Writer]) -> bool:
        """Return whether a copy holds a trainer's output."""
        if log is self.main or (log.file and log.file.is_named) or any(log.name in one.outputs for one in trainers):
            return True
        others = (other for other in self.copies if other is not log and other.shape == log.shape)
        is_rank = any(other is self.main or any(other.name in one.outputs for one in trainers) for other in others)
        return is_rank or (bool(log.readings.steps) and not self.options.is_first_release)

    @property
    def likeliest(self) -> Log:
        """The log to show to the user. If none has steps, it is the one that is most likely the trainer's."""
        if self.main.readings.steps:
            return self.main
        written = [log for log in self.copies if log.bytes_read]
        likely = self.trainers() or likely_trainers(one for log in written for one in self.writers(log))
        fitting = (log for log in written if not self.writers(log) or any(log.name in one.outputs for one in likely))
        return min(fitting, key=lambda log: not (log.file and log.file.is_named), default=self.own[0])

    @property
    def looked_for(self) -> str:
        """What to tell a user whose logs gave no steps."""
        log = self.likeliest
        if self._case.logs and not (log.file and log.file.is_named):
            others = f"\nIt wrote its output to {first_few([one.label for one in self.copies])}." * bool(self.copies)
            where = first_few([f"'{pattern}'" for pattern in self._case.logs])
            return f"The run wrote to no file that matches its 'logs': {where}. Older text does not count.{others}"
        if self._stale:
            return f"The steps in its output were in {shown(Path(self._stale))} before the run, so they do not count."
        if not log.file:
            return log.parser.looked_for
        read = first_few([one.label for one in self.copies])
        ending = f"{log.label} ends with:\n{last_words(log.path)}"
        return f"Read its own output and {read}. To name another file, use 'logs'.\n{ending}\n\n{log.parser.looked_for}"

    def notes(self) -> Iterator[str]:
        """Yield a warning for each file that the user might expect to be gated, and that is not."""
        ranks = self._beside(self.main, self.copies) if self.main.file else []
        for log in self.copies:
            if log.file and log.file.is_cut:
                yield f"only the start of {log.label} was read, as it may be data; if it is a log, name it in 'logs'"
            elif ranks and log.readings.steps and log not in ranks and not self._case.logs:
                yield f"its steps are from {self.main.label}, and {log.label} shows steps too; choose one with 'logs'"

    def _choose(self, from_files: bool) -> None:
        copies = [log for log in self.copies if log.readings.steps]
        own = next((log for log in self.own if log.readings.steps), None)
        if self._case.logs:
            named = [log for log in copies if log.file and log.file.is_named]
            chosen = self._first_rank(named) or self._nothing
        elif self._stale:
            chosen = self._first_rank(copies) or self._nothing
        else:
            copy = self._first_rank(copies) if from_files else None
            chosen = copy if copy and (not own or self._is_excerpt(own, copy)) else own or self.own[0]
        self._switches += chosen is not self.main and bool(self.main.readings.steps)
        self.main = chosen

    def _is_excerpt(self, own: Log, copy: Log) -> bool:
        """Return whether the own output shows only a stretch of the file, as `tail` does."""
        is_shorter = len(own.readings.steps) < len(copy.readings.steps)
        return is_shorter and not self.options.is_first_release and _is_a_stretch(own.readings, copy.readings)

    @property
    def has_other_steps_in_a_file(self) -> bool:
        """Whether the own output gives the steps, and a file shows those of another training."""
        copy = None if self.main.file else self._first_rank([log for log in self.copies if log.readings.steps])
        return bool(copy and self.main.readings.steps and not _is_a_stretch(self.main.readings, copy.readings))

    def _first_rank(self, logs: Sequence[Log]) -> Log | None:
        """Return the first rank's log of the first training. The choice must not depend on which rank is quicker."""
        logs = [log for log in logs if "loss" in log.readings.series] or logs
        if not logs:
            return None
        first = min(logs, key=lambda log: log.file.found_at if log.file else 0)
        return min(self._beside(first, logs), key=lambda log: not _LIKE_A_TRAINER.search(os.path.basename(log.name)))

    def _beside(self, log: Log, logs: Sequence[Log]) -> list[Log]:
        """Return the logs that belong to the same training as this one."""
        ours = self.writers(log)
        return [
            other
            for other in logs
            if other.shape == log.shape
            or any(a.ran_beside(b) or a is b for a in ours for b in self.writers(other))
            or not (ours and self.writers(other))
        ]

    def _find_copies(self) -> None:
        self.index.poll()
        for name, file in self.index.files.items():
            if name not in self._copies:
                self._copies[name] = Log(self._folder, name, self._parser(), file)

    def _has_steps(self, text: str) -> bool:
        parser = self._parser()
        parser.feed(text.encode())
        parser.finish()
        return bool(parser.readings.steps)

    def _log(self, name: str) -> Log:
        return Log(self._folder, name, self._parser())

    def _parser(self) -> LogParser:
        return LogParser(self._case.reader, self.options)


def likely_trainers(writers: Iterable[Writer]) -> list[Writer]:
    """Return the writers that may be trainers, by the names of their programs."""
    programs = [one for one in writers if one.is_program and not is_monitor(one)]
    in_python = [one for one in programs if one.kind == "python"]
    return [one for one in programs if is_named_like_a_trainer(one)] or in_python or programs


def is_named_like_a_trainer(writer: Writer) -> bool:
    return writer.is_program and bool(_LIKE_A_TRAINER.search(writer.program)) and not is_monitor(writer)


def is_monitor(writer: Writer) -> bool:
    return bool(_LIKE_A_MONITOR.search(writer.program))


def _is_a_stretch(part: Readings, whole: Readings) -> bool:
    """Return whether the first readings have the very steps and losses that the second have between the same steps."""
    first, last = part.steps[0], part.steps[-1]
    steps = whole.steps[bisect_left(whole.steps, first) : bisect_right(whole.steps, last)]
    ours, theirs = (one.series.get("loss", Series()) for one in (part, whole))
    return part.reader == whole.reader and len(steps) == len(part.steps) and ours.at(last) == theirs.at(last)


def _in_natural_order(log: Log) -> list[tuple[int, str]]:
    """Return a key by which `train_2.log` comes before `train_10.log`."""
    path = log.file.path if log.file else ""
    return [(len(piece) if piece.isdecimal() else 0, piece) for piece in (*re.split(r"(\d+)", path), log.name)]
