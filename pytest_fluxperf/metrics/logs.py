"""Reads steps from a log, piece by piece."""

import re

from pytest_fluxperf.cases.schema import ReaderChoice
from pytest_fluxperf.metrics.readings import Readings


class LogReading:
    def __init__(self, choice: ReaderChoice) -> None:
        self.readings = Readings()
        self.reader = "pattern" if choice.pattern else None
        """The name of the reader that found steps."""
        self._pattern = re.compile(choice.pattern) if choice.pattern else None
        self._rest = b""

    @property
    def looked_for(self) -> str:
        """What to tell a user whose log gave no steps."""
        return "Add a pattern to the case: reader: {pattern: 'step (?P<step>\\d+) loss (?P<loss>\\S+)'}"

    def feed(self, data: bytes) -> None:
        *lines, rest = re.split(b"[\r\n]", self._rest + data)
        self._rest = rest[-65536:]
        for line in lines if self._pattern else ():
            if self._pattern and (found := self._pattern.search(line.decode(errors="replace"))):
                values = {name: float(text) for name, text in found.groupdict().items() if text}
                self.readings.add(int(values.pop("step", (self.readings.last_step or 0) + 1)), values)

    def finish(self) -> None:
        self.feed(b"\n")
