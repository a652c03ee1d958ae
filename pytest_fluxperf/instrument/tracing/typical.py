"""Makes the table of a typical step from several steps, in a way that a busy host disturbs little.

The n-th piece of its name in a module is the same piece in every step, so each piece has one time for each step.
Other processes interrupt a different piece each time, and a piece's lower quartile is free of that.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import median
from typing import Any

from .timeline import COMMUNICATION, Piece

# A piece that runs for this long is interrupted in every step, if it has to share its core.
_TIME_SLICE = 0.002
_SPIKE = 0.001


def table_of(steps: Sequence[Sequence[Piece]], waiting: float) -> dict[str, Any]:
    """Return the table. `waiting` is how many seconds a step the training waited for a core.

    A row is `[name, phase, module, is on the device, seconds, calls, doubt]`, for one step. The doubt is how many of
    the seconds may be noise.
    """
    times: dict[tuple[Any, ...], list[float]] = defaultdict(list)
    for step in steps:
        seen: Counter[tuple[Any, ...]] = Counter()
        for name, phase, module, host, device, calls in step:
            site = name, phase, module
            seen[site] += 1
            times[(*site, False, calls, seen[site])].append(host / 1e9)
            if device:
                times[(*site, True, calls, seen[site])].append(device / 1e9)
    totals = [sum(piece.host for piece in step) / 1e9 for step in steps]
    seconds = median(totals)
    # An evaluation or a checkpoint that falls into one step is no part of a typical one.
    typical = {key: _typical(values, len(steps), waiting) for key, values in times.items() if len(values) > 1}
    undisturbed = sum(value for key, (value, _) in typical.items() if not key[3])
    waiting_share = min(waiting * len(steps) / sum(totals), 1.0)
    lost = max(waiting_share, 1 - undisturbed / seconds)
    rows: dict[tuple[Any, ...], list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
    for key, (value, doubt) in typical.items():
        row, is_on_device, calls = rows[key[:4]], key[3], key[4]
        row[0] += value
        row[1] += calls * len(times[key]) / len(steps)
        # A wait for other ranks also holds the time for which they had no core.
        exposure = 3.0 if key[1] == COMMUNICATION else min(1.0, value / _TIME_SLICE)
        row[2] += doubt if is_on_device else max(doubt, min(lost * exposure, 1.0) * value)
    return {
        "steps": len(steps),
        "seconds": seconds,
        "waiting": waiting_share,
        "communication": median(map(_communication, steps)),
        "rows": [[*key, *values] for key, values in rows.items()],
    }


def _typical(values: list[float], steps: int, waiting: float) -> tuple[float, float]:
    """Return a piece's seconds a step, and how many of them may be noise."""
    values = sorted(values)
    low, share = values[(len(values) - 1) // 4], len(values) / steps
    # A piece may be slow in some steps only, as the fetch from a loader with several workers is. That counts if it
    # happens more than once, and is more than the training has waited for a core.
    spikes = [value - low for value in values if value > 3 * low + _SPIKE]
    repeated = max(sum(spikes[:-1]) + spikes[-2] - waiting * steps, 0.0) / steps if len(spikes) > 1 else 0.0
    return low * share + repeated, (low - values[0]) * share + repeated / 3


def _communication(step: Sequence[Piece]) -> float:
    pieces = [piece for piece in step if piece.phase == COMMUNICATION]
    return (sum(piece.device for piece in pieces) or sum(piece.host for piece in pieces)) / 1e9
