"""Finds the frames of progress bars, and what their labels say."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

Frame = tuple[str, ...]
"""Label, count, total, elapsed, rate, postfix, and the rest of the line, all as printed."""

_CLOCK = re.compile(rb" \[[0-9]{1,5}:[0-9][0-9]")
_RATE = r"(?:\d{1,12}\.?\d{0,6}|\?) ?(?:[a-z]{1,12}/s|s/[a-z]{1,12})"
# Gives one tuple for every line. Nearly all frames have this plain form, and are found without a line of Python.
_LINE = re.compile(
    r"(?:([^|\n]*)[ 0-9]{3}%\|(?:.{10}|[^|\n]*)\| ([0-9]{1,15})/([0-9]{1,15}) "
    r"\[([0-9]{1,5}:[0-9][0-9](?::[0-9][0-9]|))<[0-9:?]*, +([0-9.?]+[its/]{4})([^\[\]\n]*)\] *|)(.*)\n"
)
# Any other: past its total, in another unit, with brackets in its postfix, or cut at the terminal's edge.
_FRAME = re.compile(
    r"(?<![\d.])(\d{1,15})(?:/(\d{1,15})|[a-z]{1,12}) \[((?:\d{1,5}:)?\d\d:\d\d)(?:<[\d:?]*)?, +"
    rf"({_RATE})([^\[\]]*(?:\[[^\[\]]*\][^\[\]]*)*)(\]?)",
    re.ASCII,
)
_PERCENT = re.compile(r"\d{1,3}%(?:\||\s*$)")
_UP = "\x1b[A"
_PREFIX = re.compile(r"(?:\s*(?:\[[^\]]*\](?:<\w+>)?:?|\([^)]*pid=[^)]*\)|(?!(?i:ep))(?=\S*\d)\S+(?=\s|$)))*")
_LOSS = re.compile(r"([\w/]*loss\w*) ?[:=]? ?([-+]?(?:[\d.]+(?:e[-+]?\d+)?|nan|inf))", re.IGNORECASE)
_EPOCH = re.compile(r"epoch\W{0,3}(\d{1,9})(?: ?/ ?(\d{1,9}))?", re.IGNORECASE)


class Label(NamedTuple):
    words: tuple[str, ...]
    """In lower case, without numbers and without what a launcher put before them."""
    epoch: int | None = None
    epochs: int | None = None
    postfix: str = ""
    """Losses in the label, as a postfix would give them."""


class Stretch(NamedTuple):
    """Frames of one bar that follow each other."""

    label: Label
    total: int | None
    nested: bool
    frames: list[Frame]


def may_hold_frames(data: bytes) -> bool:
    return bool(_CLOCK.search(data))


def is_opening(frame: Frame) -> bool:
    return frame[3] == "00:00" and frame[4][0] == "?"


@lru_cache(maxsize=1)
def parse(text: str) -> list[tuple[int, Stretch | str]]:
    """Stretches, and the text between them, by line from 0. Cached, since several readers follow bars."""
    items: list[tuple[int, Stretch | str]] = []
    line = 0
    for (label, total, rest), group in groupby(_LINE.findall(text), itemgetter(0, 2, 6)):
        frames = list(group)
        if total and not rest:
            items.append((line, _stretch(label, total, False, frames)))
        elif total or rest:
            for index, frame in enumerate(frames, line):
                if total:
                    items.append((index, _stretch(label, total, rest.startswith(_UP), [frame])))
                items += ((index, item) for item in _irregular(rest))
        line += len(frames)
    return items


def _irregular(text: str) -> Iterator[Stretch | str]:
    start = 0
    for found in _FRAME.finditer(text) if ":" in text and " [" in text else ():
        count, total, elapsed, rate, postfix, closed = found.groups("")
        label = text[start : found.start()]
        if percent := _PERCENT.search(label, max(label.rfind("%") - 3, 0)):
            label = label[: percent.start()]
        if "{" in label:
            yield label
        # The last field of a frame that was cut may have lost digits.
        frame = (label, count, total, elapsed, rate, postfix if closed else postfix.rpartition(",")[0], "")
        start = found.end()
        yield _stretch(label, total, text[start:].lstrip(" ").startswith(_UP), [frame])
    if text[start:]:
        yield text[start:]


def _stretch(printed: str, total: str, nested: bool, frames: list[Frame]) -> Stretch:
    label = _label(printed[-200:])
    if label.postfix:
        frames = [(*frame[:5], label.postfix + frame[5], "") for frame in frames]
    return Stretch(label, int(total) if total else None, nested, frames)


@lru_cache(maxsize=64)
def _label(printed: str) -> Label:
    text = printed.replace(_UP, "").strip()
    # A bar ends its label with a colon, so other text was only glued on.
    if not text.endswith(":"):
        return Label(())
    if text.rstrip(": ").endswith("Steps"):
        return Label(("steps",))
    postfix = "".join(f", {name}={value}" for name, value in _LOSS.findall(text))
    words = re.findall(r"[^\W\d_]+", _PREFIX.sub("", _LOSS.sub("", text), count=1).lower())
    found = _EPOCH.search(text)
    epoch, epochs = (int(found[1]), int(found[2] or 0) or None) if found else (None, None)
    return Label(tuple(words[:3]), epoch, epochs, postfix)
