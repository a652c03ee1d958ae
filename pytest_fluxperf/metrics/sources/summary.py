"""Reads the figures that a launch script works out and prints at its end, as Ascend's ModelZoo scripts do."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from pytest_fluxperf.cases.reader_choice import SUMMARY, ReaderChoice
from pytest_fluxperf.metrics.parsing.fields import number
from pytest_fluxperf.metrics.parsing.figure_names import as_metrics, figure_name
from pytest_fluxperf.metrics.parsing.lines import Lines
from pytest_fluxperf.metrics.parsing.logged_launch import ReadOptions
from pytest_fluxperf.metrics.readings import Readings
from pytest_fluxperf.metrics.sources import Source
from pytest_fluxperf.metrics.sources.written import WrittenFiles

EXAMPLE = "Final Performance images/sec : 14523.870"
# A script runs from the model's folder or from `test/`.
_RESULT_FILES = ("test/output/*/*.log", "test/output/*.log", "output/*/*.log", "output/*.log")
_TAIL = 1 << 16
# For each figure, the printed keys that give it.
_KEYS = {
    "throughput": r"Final Performance(?: [\w ]{1,20}/ ?s(?:ec(?:ond)?)?| FPS)?|ActualFPS",
    "seconds": r"Final Performance s(?:ec)?/(?:step|iter|it)",
    "ms": r"Final Performance ms/(?:step|iter|it)",
    "loss": r"Final (?:Train )?Loss|ActualLoss",
    "final_train_accuracy": r"Final Train(?:ing)? Accuracy[\w ]{0,20}?|TrainAccuracy",
    "samples": r"BatchSize",
}
_LINE = re.compile(
    rf"^ *(?:{'|'.join(f'(?P<{name}>{keys})' for name, keys in _KEYS.items())}) *[:=](?P<value>.*)$",
    re.MULTILINE | re.IGNORECASE,
)
_TOLERANCES = {"seconds": "throughput", "ms": "throughput"}

Summary = dict[str, tuple[str, str]]
"""For each figure, its key and its value as they are printed."""


class SummarySource(Source):
    """Reads the summary in a run's output, and in the result file that it writes. Make it before the run starts."""

    def __init__(self, choice: ReaderChoice, cwd: Path, output: Path, options: ReadOptions) -> None:
        self._files = WrittenFiles(cwd, [choice.file] if choice.file else _RESULT_FILES, "*.log")
        self._output, self._options, self._is_named = output, options, bool(choice.file)
        self.paths: list[Path] = []
        """The result files that the run has written."""
        self.looked_for = (
            f"Looked in the output for a line like '{EXAMPLE}', and for 'ActualFPS = 14523.870' in the files that "
            f"the run wrote as {choice.file or _RESULT_FILES[0]}.\nName another file with "
            "'reader: {name: summary, file: GLOB}'."
        )

    def poll(self) -> Readings:
        # The summary comes only at the end.
        return Readings()

    def finish(self, cut_short: bool = False) -> Readings:
        summary: Summary = {}
        for written in self._files.look():
            found = summary_in(written.path, written.start)
            # A trainer's own log may have a line such as `batchsize = 32`.
            if self._is_named or any(key.lower() == "actualfps" for key, _ in found.values()):
                self.paths.append(written.path)
                summary |= found
        printed = summary_in(self._output)
        # An empty value counts wherever it is.
        summary |= {name: one for name, one in printed.items() if name not in summary or summary[name][1]}
        return summary_readings(summary, self._options)


def summary_in(path: Path, start: int = 0) -> Summary:
    """Return the summary at the end of a file, from the byte `start` on."""
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _TAIL, start))
        return summary_of(Lines().feed(file.read() + b"\n").decode("utf-8-sig", "replace"))
    return {}


def summary_of(text: str) -> Summary:
    found = ((name, line) for line in _LINE.finditer(text) for name in _KEYS if line[name])
    return {name: (line[name], line["value"].strip()) for name, line in found}


def summary_readings(summary: Summary, options: ReadOptions) -> Readings:
    """Return a summary as one step that stands for the whole run. Without a speed, the lines are no summary."""
    if summary.keys().isdisjoint(("throughput", "seconds", "ms")):
        return Readings()
    readings = Readings(reader=SUMMARY, counts="summary")
    values = {name: _value(name, text) for name, (_, text) in summary.items()}
    readings.problems += _problems(summary, values, map(figure_name, options.turned_off))
    samples = values.get("samples") or options.samples_per_step
    seconds = values.get("seconds") or (values.get("ms") or 0) / 1000
    if throughput := values.get("throughput"):
        seconds = samples / throughput
    step = {"seconds": seconds or None, "samples": samples, "loss": values.get("loss")}
    readings.add(options.stop_after or options.steps or 1, {k: v for k, v in step.items() if v is not None})
    readings.metrics |= as_metrics({"final_train_accuracy": values.get("final_train_accuracy")}, options)
    return readings


def _value(name: str, text: str) -> float | None:
    value = number(text)
    if value is None or name == "loss":
        return value
    # awk prints 0, inf or nan for the mean of no steps.
    return value if math.isfinite(value) and (value > 0 or name == "final_train_accuracy") else None


def _problems(summary: Summary, values: Mapping[str, float | None], turned_off: Iterable[str]) -> Iterable[str]:
    excused = {"samples", *turned_off}
    for name, (key, text) in summary.items():
        tolerance = _TOLERANCES.get(name, name)
        if values[name] is None and tolerance not in excused:
            yield (
                f"the script's summary has {repr(text) if 0 < len(text) <= 40 else 'no value'} for '{key}', as it has "
                f"after a crash; see the trainer's log, or set 'tolerance: {{{tolerance}: off}}' if it is never given"
            )
