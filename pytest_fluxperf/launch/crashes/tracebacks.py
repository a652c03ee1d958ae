"""Finds Python's tracebacks in a log that several ranks wrote at once."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

_START = re.compile(r"(?<!C\+\+ )Traceback \(most recent call last\)|^FatalError: |Fatal Python error: ")
# torch, torchrun's tee and pdsh put this before each line.
_RANK = re.compile(r"\[(?:rank|default)\d+\]: ?")
_HARMLESS = re.compile(r"Exception ignored|Error in atexit|--- Logging error ---")
CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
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
        mark = _RANK.search(line)
        rank, text = (mark[0].strip(), line[mark.end() :]) if mark else ("", line)
        current, is_open = latest.get(rank, (None, False))
        if start := _START.search(text):
            if not (current and current.lines[-1].startswith(CHAINED)):
                before = " ".join(lines[max(number - 1, 0) : number + 1])
                current = Traceback(number, number, harmless=bool(_HARMLESS.search(before)))
                current.prefix = text[: start.start()]
                found.append(current)
            text, is_open = text[start.start() :], True
            current.error = text if text.startswith("Fatal") else ""
        elif current is None or not (text := text.removeprefix(current.prefix)).strip():
            continue
        elif text.startswith(CHAINED):
            pass
        elif not is_open:
            continue
        elif not (text[0] in " \t│╭╰" or _STACK_TITLE.match(text)):
            is_open = False
            if current.error:
                latest[rank] = current, False
                continue
            current.error = text
        current.lines.append(text)
        current.last = number
        latest[rank] = current, is_open
    return found
