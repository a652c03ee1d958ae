"""Reads a log whose steps are lines."""

import re
from dataclasses import replace

from pytest_fluxperf.metrics.parsing.launch import Follower, Launch, ReadOptions
from pytest_fluxperf.metrics.parsing.lines import contains
from pytest_fluxperf.metrics.readers import Reader, Step
from pytest_fluxperf.metrics.sources.step_collector import StepCollector

# These are the prefixes that torchrun, srun and mpirun put before a line.
_RANK = re.compile(r"\[(?:rank|default) ?(\d{1,6})\]|^ *(\d{1,6}): |^\[\d+,(\d{1,6})\]<std")
_EVALUATION = re.compile(
    r"(?<![a-z])(?:eval|evaluat(?:e|ing|ion)|val|validat(?:e|ing|ion)|valid(?=[ _/]loss))(?![a-z])", re.IGNORECASE
)


class LineFollower(Follower):
    """Gives the lines of a log to a `Reader`, and collects the steps that it returns."""

    def __init__(self, reader: Reader, options: ReadOptions) -> None:
        super().__init__(options)
        # Every line contains the empty text.
        self._clues = (reader.clues,) if isinstance(reader.clues, str) else reader.clues or ("",)
        self.example, self._reader = reader.example, reader
        self._steps = StepCollector(options, self.all_launches)
        self._failure = ""

    @property
    def launch(self) -> Launch | None:
        return self._steps.launch

    def wants(self, data: bytes) -> bool:
        return self._steps.uses_a_clock or any(contains(data, clue.encode()) for clue in self._clues)

    def feed(self, text: str, line: int) -> None:
        lines, after_step = text.split("\n"), 0
        indices = {index for clue in self._clues for index, content in enumerate(lines) if clue in content}
        for index in sorted(indices):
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
        self._steps.close()
        if self.launch:
            self.launch.readings.problems += filter(None, [self._failure])
        elif self._failure:
            self.example += f" ({self._failure})"

    def _look_for_evaluation(self, lines: list[str]) -> None:
        """Note an evaluation in these lines, which are no steps."""
        # Each of the words has "val" in it, and this search is much quicker than the pattern.
        if self._steps.uses_a_clock and any("val" in line.lower() and _EVALUATION.search(line) for line in lines):
            self._steps.note_evaluation()

    def _take(self, step: Step, content: str, line: int) -> None:
        if step.rank is None and (mark := _RANK.search(content, 0, 80)):
            step = replace(step, rank=int(mark[mark.lastindex or 0]))
        self._steps.take(step, line, self.announced, bool(self.crashes))
        self.announced.clear()
        self.crashes = 0
