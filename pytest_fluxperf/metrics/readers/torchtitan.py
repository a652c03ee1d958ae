"""Reads torchtitan. It prints no step time, so the time is taken from the lines' timestamps."""

import math
import re

from pytest_fluxperf.metrics.parsing.clock import timestamp_in
from pytest_fluxperf.metrics.parsing.fields import fields, series_of
from pytest_fluxperf.metrics.readers import Reader, Step, number

_STEP = re.compile(r"(?<!validate )\bstep: *(\d{1,15})\b(?=.{0,80}loss: )")
# A log that was copied from a web page has colour codes without their escape character.
_COLOUR = re.compile(r"\[\d[\d;]{0,20}m")
_SETTINGS = re.compile(r"global batch size (\d{1,9}),.{0,120}?total steps (\d{1,15})")
_DEGREE = re.compile(r"\b(pp|dp_replicate|dp_shard|cp|tp)=(\d{1,6})\b")


class TorchtitanReader(Reader):
    clues = ("mfu: ", "tps: ", "global batch size ", "device mesh with parallelism")
    example = "2026-05-11 12:49:57,946 - root - INFO - step: 10  loss: 12.17722  memory: 14.76GiB  tps: 8,785"

    def __init__(self) -> None:
        self._samples = self._total = self._world_size = 0

    def read(self, line: str) -> Step | None:
        found = _STEP.search(line := _COLOUR.sub("", line))
        if not found:
            if settings := _SETTINGS.search(line):
                self._samples, self._total = int(settings[1]), int(settings[2])
            elif len(degrees := dict(_DEGREE.findall(line))) == 5:
                self._world_size = math.prod(map(int, degrees.values()))
            return None
        printed = fields(line[found.end() :])
        memory = number(printed.pop("memory", ""))
        values = series_of(printed) | {"samples": self._samples or None, "peak_memory_bytes": memory and memory * 2**30}
        # A pipeline's stages before the last have no loss, and print a negative whole number in its place.
        if (loss := values.get("loss")) and loss < 0 and loss.is_integer():
            del values["loss"]
        clock = timestamp_in(line[: found.start()])
        return Step(int(found[1]), values, total=self._total, clock=clock, world_size=self._world_size)


reader = TorchtitanReader
