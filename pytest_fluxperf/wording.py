"""Formats numbers, paths and tables for people to read."""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def number(value: float | None) -> str:
    """Format a number with four significant digits. A large number gets no exponent."""
    if value is None:
        return "-"
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def size(count: float | None) -> str:
    """Format a number of bytes in MB or GB."""
    if count is None:
        return "-"
    return f"{count / 1e9:.2f} GB" if count >= 1e9 else f"{count / 1e6:.4g} MB"


def change(new: float | None, old: float | None) -> str:
    """Format the change from `old` to `new` as a signed percentage."""
    if new is None or not old or not math.isfinite(new):
        return "-"
    return f"{(new - old) / abs(old):+.1%}"


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.2g}s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def counted(count: int, noun: str) -> str:
    """Format a count with its noun, such as `1 run` or `2 runs`."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}{'es' if noun.endswith('s') else 's'}"


def first_few(names: Sequence[str]) -> str:
    """Join the first five names, and say how many more there are."""
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def shown(path: Path) -> str:
    """Return a path as the user would type it: relative if it is below the current folder."""
    relative = os.path.relpath(path)
    return str(path) if relative.startswith("..") else relative


def printable(text: str) -> str:
    """Return a child's output without colour codes and control characters."""
    return _CONTROLS.sub("\ufffd", _ESCAPES.sub("", text))


def table(rows: Sequence[Sequence[str]], align: str) -> list[str]:
    """Format rows as aligned lines. `align` has `<` (left) or `>` (right) for each column."""
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    return [
        "   ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, align, widths, strict=True)).rstrip()
        for row in rows
    ]
