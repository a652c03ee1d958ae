"""Turns the named groups of a pattern, or the columns of a table, into the values of a step."""

import math
import re
from collections.abc import Mapping

from pytest_fluxperf.metrics.parsing.clock import seconds_of
from pytest_fluxperf.metrics.parsing.fields import number

_CLOCK = re.compile(r"(?:(\d{1,6}) days?, )?((?:\d{1,6}:){1,2}\d\d)(\.\d+)?")
_SPELLED = re.compile(r"(?:(\d{1,6})d ?)?(?:(\d{1,6})h ?)?(?:(\d{1,6})m ?)?(?:(\d{1,9})s)?")
_IN_MS = re.compile(r"\d ?ms\b")


def values_in(texts: Mapping[str, str]) -> dict[str, float | None]:
    """Return the number in each group. A time in `ms` or a `rate` becomes `seconds`."""
    values = {name: number(text) for name, text in texts.items() if name != "elapsed"}
    if (seconds := values.get("seconds")) and _IN_MS.search(texts["seconds"]):
        values["seconds"] = seconds / 1000
    if (ms := values.pop("ms", None)) is not None:
        values.setdefault("seconds", ms / 1000)
    if rate := values.pop("rate", None):
        values.setdefault("seconds", 1 / rate)
    return values


def whole_number(value: float | None) -> int | None:
    return int(value) if value is not None and value.is_integer() and 0 <= value < 2**53 else None


def clock_seconds(text: str | None) -> float | None:
    """Return the seconds in `12.5`, `2 days, 1:02:03` or `1h 2m 3s`. They are an int if the clock counts whole ones."""
    if not text:
        return None
    if found := _CLOCK.match(text):
        return int(found[1] or 0) * 86400 + seconds_of(found[2]) + (float(found[3]) if found[3] else 0)
    if found := _SPELLED.fullmatch(text):
        return sum(int(part) * unit for part, unit in zip(found.groups("0"), (86400, 3600, 60, 1), strict=True))
    if (value := number(text)) is None or not math.isfinite(value):
        return None
    return value if "." in text else whole_number(value)
