"""Reads and writes the steps file: one JSON object a line."""

import json
import math
from collections.abc import Iterator
from typing import Any

from pytest_fluxperf.metrics.readings import BUILT_IN_SERIES, ItemStatus, Readings, SelfCheck, Series

_LONGEST_LINE = 16 << 20
_MOST_PROBLEMS = 5
_MOST_SERIES = 200
_MOST_STEPS_APART = 3
_FORMS = "'step', 'world_size', 'device', 'metric', 'output', 'check' or 'verdict'"


class StepsParser:
    def __init__(self, label: str) -> None:
        self.readings = Readings()
        self.done = False
        """The program has said that its part is complete."""
        self._label = label
        self._rest = b""
        self._line = 0

    def feed(self, data: bytes) -> None:
        *lines, rest = (self._rest + data).split(b"\n")
        self._rest = rest[:_LONGEST_LINE]
        for line in lines:
            self._take(line)

    def finish(self, cut_short: bool) -> None:
        """Read the last line. It is no problem if a run that was cut short wrote only half of it."""
        problems = len(self.readings.problems)
        self._take(self._rest)
        self._rest = b""
        if cut_short:
            del self.readings.problems[problems:]

    def _take(self, line: bytes) -> None:
        self._line += 1
        if not line.strip():
            return
        try:
            self._record(_parsed(line))
        except (ValueError, OverflowError) as error:
            if len(self.readings.problems) < _MOST_PROBLEMS:
                self.readings.problems.append(f"{self._label}:{self._line}: {error}")

    def _record(self, record: dict[str, Any]) -> None:
        readings, detail = self.readings, _text(record.get("detail") or "")
        if "metric" in record:
            readings.metrics[_text(record["metric"])] = _number(record.get("value"), "value")
        elif "output" in record and "value" in record:
            readings.outputs[_text(record["output"])] = _text(record["value"])
        elif "check" in record:
            if not isinstance(record.get("passed"), bool):
                raise ValueError("a check needs 'passed'; write true or false")
            # A check that failed once has failed, whatever follows under its name.
            if readings.checks.get(name := _text(record["check"]), SelfCheck(True)).passed:
                readings.checks[name] = SelfCheck(record["passed"], detail)
        elif "verdict" in record and "value" in record:
            value = _text(record["value"])
            failed = value != "pass" if record.get("failed") is None else bool(record["failed"])
            # An item that failed once has failed, whatever follows under its name.
            if not ((known := readings.item_statuses.get(name := _text(record["verdict"]))) and known.failed):
                readings.item_statuses[name] = ItemStatus(value, failed, detail)
        elif "step" in record:
            self._step(record)
        elif "world_size" in record or "device" in record:
            size, device = record.get("world_size"), record.get("device")
            readings.world_size = readings.world_size if size is None else _whole(size, "world_size")
            readings.device = readings.device if device is None else _text(device)
            if isinstance(uuids := record.get("uuids"), list):
                readings.uuids = tuple(map(_text, uuids))
        elif record.get("done") is True:
            self.done = True
        else:
            raise ValueError(f"the line reports nothing; give it {_FORMS}, the last four with a value")

    def _step(self, record: dict[str, Any]) -> None:
        step = _whole(record.pop("step"), "step")
        values, known = {}, self.readings.series
        for name, value in record.items():
            if name in BUILT_IN_SERIES:
                if value is None:
                    continue
                values[name] = number = _number(value, name)
                if name != "loss" and not 0 <= number < math.inf:
                    raise ValueError(f"'{name}' cannot be {value}; write a number of 0 or more")
            elif type(value) in (int, float) and (name in known or len(known) < _MOST_SERIES):
                values[name] = float(value)
        steps = self.readings.steps
        # Ranks that all write may be a few steps apart, which is no restart.
        if len(steps) > _MOST_STEPS_APART and step <= steps[-_MOST_STEPS_APART - 1] and not self.readings.warnings:
            self.readings.warnings.append(
                f"it went back from step {steps[-1]} to step {step}, and is judged on the steps that it did again"
            )
        self.readings.reader = "steps"
        self.readings.add(step, values)


def step_lines(readings: Readings) -> Iterator[str]:
    """Yield the steps that were read from a log, as lines of a steps file."""
    if readings.world_size is not None:
        yield json.dumps({"world_size": readings.world_size}) + "\n"
    if readings.non_finite_loss and math.isfinite(
        readings.series.get("loss", Series()).at(readings.non_finite_loss[0]) or 0
    ):
        # It came from another rank or an earlier launch, so the series does not have it.
        yield json.dumps(dict(zip(("step", "loss"), readings.non_finite_loss, strict=True))) + "\n"
    positions = dict.fromkeys(readings.series, 0)
    for step in readings.steps:
        record: dict[str, float] = {"step": step}
        for name, series in readings.series.items():
            index = positions[name]
            while index < len(series) and series.steps[index] < step:
                index += 1
            if index < len(series) and series.steps[index] == step:
                record[name] = series.values[index]
            positions[name] = index
        yield json.dumps(record) + "\n"


def _parsed(line: bytes) -> dict[str, Any]:
    try:
        record = json.loads(line.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise ValueError("the line is no JSON object; write one a line, from one rank, as the probe does")
    return record


def _number(value: Any, name: str) -> float:
    try:
        # Text too, since strict JSON can only say "nan" and "inf" that way.
        if not isinstance(value, bool):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    # A text that was cut short could hold the start of a secret, which would then not be recognised.
    shown = repr(_text(value)) if len(_text(value)) <= 40 else "a long text"
    raise ValueError(f"'{name}' cannot be {shown}; write a number")


def _whole(value: Any, name: str) -> int:
    number = _number(value, name)
    if not (0 <= number < 2**53 and number.is_integer()):
        raise ValueError(f"'{name}' cannot be {value}; write a whole number of 0 or more")
    return int(number)


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)
    return text.encode(errors="replace").decode()
