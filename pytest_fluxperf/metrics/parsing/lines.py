"""Turns the pieces of a log into whole lines. Where the pieces were split makes no difference."""

import re
from functools import cache

# Longer lines are cut, which bounds both the memory and what a pattern can spend on one line.
LONGEST_LINE = 8192
# Most clues have one of these bytes and a plain bar has none, so the last ones are looked for first.
_TELLING = b"\"'@G_Emhcna"
# The code for "cursor up" stays, since it is the only sign that a bar is nested in another.
_COLOURS = re.compile(rb"\x1b\[[0-9;?]{0,40}[mKJGhl]")


class Lines:
    def __init__(self) -> None:
        self._rest = b""

    def feed(self, data: bytes) -> bytes:
        """Return the lines that are complete now, without colour codes, each ending in a newline."""
        data = self._rest + data.replace(b"\r", b"\n")
        parts, start, line = [], 0, 0
        while len(data) - line > LONGEST_LINE:
            limit = line + LONGEST_LINE
            if (end := data.rfind(b"\n", line, limit + 1)) >= 0:
                line = end + 1
                continue
            # Cut after a frame or a word if possible, so that no number is cut in two.
            half = limit - LONGEST_LINE // 2
            line = data.rfind(b"]", half, limit) + 1 or data.rfind(b" ", half, limit) + 1 or limit
            parts.append(data[start:line])
            start = line
        end = max(data.rfind(b"\n") + 1, start)
        self._rest = data[end:]
        whole = b"\n".join([*parts, data[start:end]])
        # A log that was copied from a web page has no-break spaces.
        whole = whole.replace(b"\xc2\xa0", b" ") if b"\xa0" in whole else whole
        return _COLOURS.sub(b"", whole) if b"\x1b" in whole else whole


class Block:
    """Whole lines of a log, in which many readers look for their clues."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._absent: set[int] = set()

    @property
    def line_count(self) -> int:
        # This is several times quicker than `count`.
        return len(self.data) - len(self.data.replace(b"\n", b""))

    def has(self, clue: bytes) -> bool:
        if not self._absent.isdisjoint(clue):
            return False
        # The search for one byte is many times quicker than that for a word, and a bar uses few letters.
        for byte in _bytes_to_try(clue):
            if byte not in self.data:
                self._absent.add(byte)
                return False
        return clue in self.data


@cache
def _bytes_to_try(clue: bytes) -> list[int]:
    return sorted(set(clue), key=_TELLING.find, reverse=True)
