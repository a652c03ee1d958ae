"""Reads a log whose steps are lines."""

import re
from collections.abc import Iterator
from dataclasses import replace

from pytest_fluxperf.metrics.parsing.figure_names import mentions_evaluation
from pytest_fluxperf.metrics.parsing.lines import Block
from pytest_fluxperf.metrics.parsing.logged_launch import Follower, LoggedLaunch, ReadOptions
from pytest_fluxperf.metrics.readers import Reader, Step
from pytest_fluxperf.metrics.readers._built_in import BuiltInReader
from pytest_fluxperf.metrics.sources.step_collector import StepCollector

# These are the prefixes that torchrun, srun and mpirun put before a line.
_RANK = re.compile(r"\[(?:rank|default) ?(\d{1,6})\]|^ *(\d{1,6}): |^\[\d+,(\d{1,6})\]<std")


class _NoTraits(BuiltInReader):
    """Has the defaults for a reader from another package."""

    def read(self, line: str) -> None:
        return None


class LineFollower(Follower):
    """Gives the lines of a log to a `Reader`, and collects the steps that it returns."""

    def __init__(self, reader: Reader, options: ReadOptions) -> None:
        super().__init__(options)
        # Every line contains the empty text.
        self._clues = (reader.clues,) if isinstance(reader.clues, str) else reader.clues or ("",)
        self._encoded_clues = [clue.encode() for clue in self._clues]
        self.example, self._reader = reader.example, reader
        self._traits = reader if isinstance(reader, BuiltInReader) else _NoTraits()
        self.is_last_resort = self._traits.is_last_resort
        self.steps = StepCollector(options, self.all_launches, self._traits.times_run_on)
        self._failure = ""

    @property
    def launch(self) -> LoggedLaunch | None:
        self.refusal = self._traits.refusal
        return None if self.refusal else self.steps.launch

    def wants(self, block: Block) -> bool:
        needs_all = self.steps.is_timed_through_evaluations or self._traits.reads_every_line
        return needs_all or any(map(block.has, self._encoded_clues))

    def feed(self, text: str, line: int) -> None:
        lines, after_step = text.split("\n"), 0
        for index in self._lines_to_read(text, lines):
            content = lines[index]
            try:
                if step := content and self._reader.read(content):
                    self._look_for_evaluation(lines[after_step:index])
                    after_step = index + 1
                    self._take(step, content, line + index)
            except Exception as error:
                name = type(self._reader).__name__
                self._failure = self._failure or f"{name} failed with {error!r} at this line: {content[:200]}"
        self._look_for_evaluation(lines[after_step:])

    def finish(self, cut_short: bool) -> None:
        if step := self._traits.finish(cut_short):
            self.steps.take(step, self.line_count or 0, {})
        self.steps.close()
        if launch := self.steps.launch:
            launch.readings.problems += filter(None, [self._failure])
            launch.readings.warnings += filter(None, [self._traits.warning])
            launch.readings.counts = "batches" if self._traits.shows_batches else "steps"
        elif self._failure:
            self.example += f" ({self._failure})"

    def _lines_to_read(self, text: str, lines: list[str]) -> Iterator[int]:
        clues, start = [clue for clue in self._clues if clue in text], 0
        for index in sorted({index for clue in clues for index, content in enumerate(lines) if clue in content}):
            if self._traits.reads_every_line:
                break
            yield index
            start = index + 1
        yield from range(start, len(lines)) if self._traits.reads_every_line else ()

    def _look_for_evaluation(self, lines: list[str]) -> None:
        """Note an evaluation in these lines, which are no steps."""
        if self.steps.is_timed_through_evaluations and any(map(mentions_evaluation, lines)):
            self.steps.note_evaluation()

    def _take(self, step: Step, content: str, line: int) -> None:
        if step.rank is None and (mark := _RANK.search(content, 0, 80)):
            step = replace(step, rank=int(mark[mark.lastindex or 0]))
        self.steps.take(step, line, self.announced, bool(self.crashes))
        self.announced.clear()
        self.crashes = 0
        if self._traits.has_gaps_by_design and self.steps.launch:
            self.steps.launch.readings.has_gaps_by_design = True
