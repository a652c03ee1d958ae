"""Finds the frames of progress bars, and reads their labels."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

Frame = tuple[str, ...]
"""One drawing of a bar: its label, count, total, elapsed time, rate, postfix and the rest of its line, as printed."""

_CLOCK = re.compile(rb" \[[0-9]{1,5}:[0-9][0-9]")
_RATE = r"(?:\d{1,12}\.?\d{0,6}|\?) ?(?:[a-z]{1,12}/s|s/[a-z]{1,12})"
# This gives one tuple for every line. Nearly all frames have this plain form, so one `findall` call finds them.
_LINE = re.compile(
    r"(?:([^|\n]*)[ 0-9]{3}%\|(?:.{10}|[^|\n]*)\| ([0-9]{1,15})/([0-9]{1,15}) "
    r"\[([0-9]{1,5}:[0-9][0-9](?::[0-9][0-9]|))<[0-9:?]*, +([0-9.?]+[its/]{4})([^\[\]\n]*)\] *|)(.*)\n"
)
# This finds the other frames: past the total, in another unit, with brackets in the postfix, or cut off at the end.
_FRAME = re.compile(
    r"(?<![\d.])(\d{1,15})(?:/(\d{1,15})|[a-z]{1,12}) \[((?:\d{1,5}:)?\d\d:\d\d)(?:<[\d:?]*)?, +"
    rf"({_RATE})([^\[\]]*(?:\[[^\[\]]*\][^\[\]]*)*)(\]?)",
    re.ASCII,
)
_PERCENT = re.compile(r"\d{1,3}%(?:\||\s*$)")
_CURSOR_UP = "\x1b[A"
_PREFIX = re.compile(r"(?:\s*(?:\[[^\]]*\](?:<\w+>)?:?|\([^)]*pid=[^)]*\)|(?!(?i:ep))(?=\S*\d)\S+(?=\s|$)))*")
_LOSS = re.compile(r"([\w/]*loss\w*) ?[:=]? ?([-+]?(?:[\d.]+(?:e[-+]?\d+)?|nan|inf))", re.IGNORECASE)
_NORM = re.compile(r"\b(grad[ _]?norm) ?[:=]? ?([-+]?(?:[\d.]+(?:e[-+]?\d+)?|nan|inf))", re.IGNORECASE)
_EPOCH = re.compile(r"epoch\W{0,3}(\d{1,9})(?: ?/ ?(\d{1,9}))?", re.IGNORECASE)


class Label(NamedTuple):
    """The text before a bar, such as `Epoch 2/10:`."""

    words: tuple[str, ...]
    """The first three words in lower case, without numbers and without the prefix that a launcher adds."""
    epoch: int | None = None
    epochs: int | None = None
    postfix: str = ""
    """The losses and the gradient norm that the label shows, written as a postfix."""
    text: str = ""
    """All the words, joined by spaces."""


class FrameGroup(NamedTuple):
    """Frames that follow each other and have the same label and total."""

    label: Label
    total: int | None
    nested: bool
    frames: list[Frame]

    @property
    def opens_a_bar(self) -> bool:
        # The first test is much quicker, and nearly always enough.
        return "00:00" in map(itemgetter(3), self.frames) and any(map(is_opening, self.frames))


def may_hold_frames(data: bytes) -> bool:
    return bool(_CLOCK.search(data))


def is_opening(frame: Frame) -> bool:
    """Return whether this is the frame that a new bar draws, which has no rate yet."""
    return frame[3] == "00:00" and frame[4][0] == "?"


Items = list[tuple[int, FrameGroup | str]]
_last: tuple[str, Items] = ("", [])


def parse(text: str) -> Items:
    """Return the groups of frames and the text between them, each with its line number, counted from 0.

    The last result is kept, since several readers read the same bars. `lru_cache` would take long to hash the text.
    """
    global _last
    last = _last
    if last[0] != text:
        last = _last = text, _parse(text)
    return last[1]


def _parse(text: str) -> Items:
    items: Items = []
    line = 0
    for (label, total, rest), group in groupby(_LINE.findall(text), itemgetter(0, 2, 6)):
        frames = list(group)
        if total and not rest:
            items.append((line, _frame_group(label, total, False, frames)))
        elif total or rest:
            for index, frame in enumerate(frames, line):
                if total:
                    items.append((index, _frame_group(label, total, rest.startswith(_CURSOR_UP), [frame])))
                items += ((index, item) for item in _parse_irregular(rest))
        line += len(frames)
    return items


def _parse_irregular(text: str) -> Iterator[FrameGroup | str]:
    """Yield the frames that do not have the plain form, and the text around them."""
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
        yield _frame_group(label, total, text[start:].lstrip(" ").startswith(_CURSOR_UP), [frame])
    if text[start:]:
        yield text[start:]


def _frame_group(printed: str, total: str, nested: bool, frames: list[Frame]) -> FrameGroup:
    label = _label(printed[-200:])
    if label.postfix:
        frames = [(*frame[:5], label.postfix + frame[5], "") for frame in frames]
    return FrameGroup(label, int(total) if total else None, nested, frames)


@lru_cache(maxsize=64)
def _label(printed: str) -> Label:
    text = printed.replace(_CURSOR_UP, "").strip()
    # A label ends with a colon. Any other text before the bar is output that had no line end.
    if not text.endswith(":"):
        return Label(())
    if text.rstrip(": ").endswith("Steps"):
        return Label(("steps",), text="steps")
    losses = _LOSS.findall(text)
    postfix = "".join(f", {name}={value}" for name, value in losses + (_NORM.findall(text) if losses else []))
    words = re.findall(r"[^\W\d_]+", _PREFIX.sub("", _LOSS.sub("", text), count=1).lower())
    found = _EPOCH.search(text)
    epoch, epochs = (int(found[1]), int(found[2] or 0) or None) if found else (None, None)
    return Label(tuple(words[:3]), epoch, epochs, postfix, " ".join(words))
