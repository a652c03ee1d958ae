"""Finds Python's tracebacks in a log that several ranks wrote at once."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

_START = re.compile(r"(?<!C\+\+ )Traceback \(most recent call last\)|^FatalError: |Fatal Python error: ")
# torch, torchrun's tee and pdsh put this before each line.
_RANK = re.compile(r"\[(?:rank|default)\d+\]: ?")
_HARMLESS = re.compile(r"Exception ignored|Error in atexit|--- Logging error ---")
DIRECT_CAUSE = "The above exception was the direct cause"
_CHAINED = ("During handling of the above exception", DIRECT_CAUSE)
# Another process may have written the indent or the markers of its own frame on the same line.
_EXCEPTION = re.compile(r"[ ^~]*(?P<error>[\w.]*(?:Error|Exception|Interrupt|Exit)(?:: .*|:?$))")
# An exception's class may have any name, but so may the first word of a line such as "Epoch: 3".
_ANY_EXCEPTION = re.compile(r"[\w.<>]+(?:: |:?$)")
_FRAME = re.compile(r'File "[^"]*", line \d')
# After a line from another process, a traceback goes on within this many lines.
_LOOK_AHEAD = 12
_STACK_TITLE = re.compile(r"(?:Current thread|Thread) 0x|Stack \(most|Python runtime state")


@dataclass
class Traceback:
    first: int
    """The number of its first line, from 0."""
    last: int
    lines: list[str] = field(default_factory=list)
    error: str = ""
    """The line that names the exception."""
    harmless: bool = False
    """Whether Python only printed it and carried on."""
    prefix: str = ""
    """The text that a logger has put before each of its lines."""


def find_tracebacks(lines: Sequence[str]) -> list[Traceback]:
    """Return the tracebacks in the order in which they start. Chained exceptions count as one traceback."""
    found: list[Traceback] = []
    # For each rank: its latest traceback, and whether more of its frames may follow.
    latest: dict[str, tuple[Traceback, bool]] = {}
    for number, line in enumerate(lines):
        rank, text = _split_rank(line)
        current, is_open = latest.get(rank, (None, False))
        if start := _START.search(text):
            # Ranks that have no prefix and fail at the same time write into each other's tracebacks.
            overlaps = current and is_open and not current.error and not current.harmless
            if not (current and (overlaps or current.lines[-1].startswith(_CHAINED))):
                before = " ".join(lines[max(number - 1, 0) : number + 1])
                current = Traceback(number, number, harmless=bool(_HARMLESS.search(before)))
                current.prefix = text[: start.start()]
                found.append(current)
            text, is_open = text[start.start() :], True
            current.error = text if text.startswith("Fatal") else ""
        elif current is None or not (text := text.removeprefix(current.prefix)).strip():
            continue
        elif text.startswith(_CHAINED):
            pass
        elif not is_open:
            continue
        elif not current.error and (exception := _EXCEPTION.match(text)):
            is_open = False
            text = current.error = exception["error"]
        elif not (text[0] in " \t│╭╰" or _STACK_TITLE.match(text)):
            if not current.error and _is_foreign(text, rank, lines[number + 1 : number + 1 + _LOOK_AHEAD]):
                continue
            is_open = False
            if current.error:
                latest[rank] = current, False
                continue
            current.error = text
        current.lines.append(text)
        current.last = number
        latest[rank] = current, is_open
    return found


def _split_rank(line: str) -> tuple[str, str]:
    mark = _RANK.search(line)
    return (mark[0].strip(), line[mark.end() :]) if mark else ("", line)


def _is_foreign(line: str, rank: str, following: Sequence[str]) -> bool:
    """Return whether a line that seems to end the rank's traceback was written into it by another process."""
    for own_rank, text in map(_split_rank, following):
        if own_rank != rank:
            continue
        if _START.search(text) or text.startswith(_CHAINED):
            return not _ANY_EXCEPTION.match(line)
        if _FRAME.search(text) or _EXCEPTION.match(text):
            return True
    return False
