"""Reads MLPerf's MLLOG events."""

import json
from typing import Any

from pytest_fluxperf.metrics.parsing.fields import series_of
from pytest_fluxperf.metrics.readers import Reader, Step, number

_MARK = ":::MLLOG "


class MllogReader(Reader):
    clues = (_MARK,)
    example = ':::MLLOG {"key": "tracked_stats", "value": {"train_step_time": 10.05}, "metadata": {"step": 31}}'

    def __init__(self) -> None:
        self._batch: float | None = None
        self._counted: tuple[float, float] | None = None
        """The previous step, and the number of samples up to that step."""

    def read(self, line: str) -> Step | None:
        key, value, metadata = map(_event(line.partition(_MARK)[2]).get, ("key", "value", "metadata"))
        if key == "global_batch_size":
            self._batch = number(str(value))
        if key != "tracked_stats" or not isinstance(value, dict) or not isinstance(metadata, dict):
            return None
        printed = {name: str(figure) for name, figure in value.items()}
        seconds, step = number(printed.pop("train_step_time", "")), number(str(metadata.get("step")))
        values = series_of(printed)
        # An event without a step is the mean of a block of them.
        if step is None or not step.is_integer() or (seconds is None and "loss" not in values):
            return None
        samples, count = self._batch, number(str(metadata.get("samples_count")))
        if count is not None:
            if samples is None and self._counted and step > self._counted[0]:
                samples = (count - self._counted[1]) / (step - self._counted[0])
            self._counted = step, count
        return Step(int(step), values | {"seconds": seconds, "samples": samples or None})


def _event(text: str) -> dict[str, Any]:
    try:
        # Other output may follow the JSON on the same line.
        event, _ = json.JSONDecoder().raw_decode(text.lstrip())
    except (ValueError, RecursionError):
        return {}
    return event if isinstance(event, dict) else {}


reader = MllogReader
