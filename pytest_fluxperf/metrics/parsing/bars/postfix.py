"""Reads a bar's postfix: the values after its rate, such as `, loss=0.74, lr=5e-5`."""

import math
from array import array
from collections.abc import Sequence

from pytest_fluxperf.metrics.parsing.fields import fields, number, series_names, series_of
from pytest_fluxperf.metrics.parsing.logged_launch import LoggedLaunch


def values_of(postfix: str) -> dict[str, float | None]:
    """Return the values in a postfix, under the names of their series."""
    parts = _parts(postfix)
    regular = len(parts) == 2 * postfix.count("=") + 1 == 2 * postfix.count(", ") + 1
    return series_of(dict(zip(parts[1::2], parts[2::2], strict=True)) if regular else fields(postfix))


def is_non_finite(postfix: str) -> bool:
    """Return whether the postfix shows a loss that is NaN or infinite."""
    lower = postfix.lower()
    return ("nan" in lower or "inf" in lower) and not math.isfinite(values_of(postfix).get("loss") or 0)


def record(launch: LoggedLaunch, steps: Sequence[int], postfixes: Sequence[str]) -> None:
    """Write the postfixes of new steps to the launch.

    They nearly always have the same keys. Then they are parsed column by column, which is much quicker.
    """
    if not any(postfixes):
        return
    first, parts = _parts(postfixes[0]), _parts("=".join(postfixes))
    width, keys = len(first), first[1::2]
    if not (
        width == 2 * postfixes[0].count("=") + 1 == 2 * len(set(keys)) + 1
        and len(parts) == width * len(steps)
        and all(parts[index::width].count(first[index]) == len(steps) for index in (0, *range(1, width, 2)))
    ):
        for step, postfix in zip(steps, postfixes, strict=True):
            launch.put(step, values_of(postfix))
        return
    column_steps = array("q", steps)
    for key, name in series_names(tuple(keys)).items():
        texts = parts[2 * keys.index(key) + 2 :: width]
        try:
            launch.extend(name, column_steps, array("d", map(float, texts)))
        except ValueError:
            for step, text in zip(steps, texts, strict=True):
                launch.put(step, {name: number(text)})


def _parts(text: str) -> list[str]:
    return text.replace(", ", "=").split("=")
