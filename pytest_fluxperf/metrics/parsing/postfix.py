"""The values after a bar's rate, such as `, loss=0.74, lr=5e-5`."""

import math
from array import array
from collections.abc import Sequence

from pytest_fluxperf.metrics.parsing.fields import fields, number, series_names, series_of
from pytest_fluxperf.metrics.parsing.track import Track


def values_of(postfix: str) -> dict[str, float | None]:
    parts = _parts(postfix)
    keys = parts[1::2]
    regular = len(parts) == 2 * postfix.count("=") + 1 == 2 * postfix.count(", ") + 1
    printed = dict(zip(keys, parts[2::2], strict=True)) if regular else fields(postfix)
    return series_of(printed)


def is_non_finite(postfix: str) -> bool:
    return ("nan" in postfix or "inf" in postfix) and not math.isfinite(values_of(postfix).get("loss") or 0)


def record(track: Track, steps: Sequence[int], postfixes: Sequence[str]) -> None:
    """For new steps. Where all have the same keys, as they nearly always do, this goes column by column."""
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
            track.put(step, values_of(postfix))
        return
    column_steps = array("q", steps)
    for key, name in series_names(tuple(keys)).items():
        texts = parts[2 * keys.index(key) + 2 :: width]
        try:
            track.extend(name, column_steps, array("d", map(float, texts)))
        except ValueError:
            for step, text in zip(steps, texts, strict=True):
                track.put(step, {name: number(text)})


def _parts(text: str) -> list[str]:
    return text.replace(", ", "=").split("=")
