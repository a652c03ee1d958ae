"""Finds what launchers and scripts print about a launch before its first step, in any dialect."""

import re
from collections.abc import Mapping

from pytest_fluxperf.metrics.parsing.lines import Block

CRASH, SAMPLES, TOTAL = "crash", "samples", "total"
_COUNT = r"(\d[\d,]{0,12})"
# Each row has a kind, a text that the line must contain, and a pattern. The kinds that have no constant above give
# the world size. Printed argument lists are not used, since their `world_size` is often a default that the launcher
# then overrides.
_ROWS = (
    (CRASH, b"Traceback (most", r"Traceback \(most recent call last\)()"),
    (SAMPLES, b"Total train batch size", rf"Total train batch size \([^()\n]{{0,60}}\) = {_COUNT}"),
    (TOTAL, b"Total optimization steps", rf"Total optimization steps = {_COUNT}"),
    ("accelerate", b"Num processes: ", r"Num processes: (\d{1,6})\b"),
    ("deepspeed", b"dist_world_size=", r"dist_world_size=(\d{1,6})\b"),
    ("environment", b"GPU number: ", r"GPU number: (\d{1,6})\b"),
    ("collective", b"context nranks: ", r"context nranks: (\d{1,6}) local rank: \d+ \w+ id: \d+ ring id: 0\b"),
    # After another word, "world size" may be the size of one group, as in "data parallel world size".
    ("words", b"orld size", r"(?:[Uu]sing |(?<![\w-])(?<![A-Za-z] ))[Ww]orld size ?[:=] ?(\d{1,6})\b"),
)
_KINDS = [(kind, clue, re.compile(pattern)) for kind, clue, pattern in _ROWS]


def possible_kinds(block: Block) -> list[tuple[str, re.Pattern[str]]]:
    """Return the kinds of announcement that a block may contain, each with its pattern. This check is quick."""
    return [(kind, pattern) for kind, clue, pattern in _KINDS if block.has(clue)]


def announcements(text: str, kinds: list[tuple[str, re.Pattern[str]]]) -> list[tuple[int, str, int]]:
    """Return the announcements in order, each as the position where its line ends, its kind and its value."""
    found = [
        (text.index("\n", match.end()) + 1, kind, int(match[1].replace(",", "") or 0))
        for kind, pattern in kinds
        for match in pattern.finditer(text)
    ]
    return sorted(found, key=lambda announcement: announcement[0])


def world_size(announced: Mapping[str, int]) -> int | None:
    """Return the world size if all announcements agree on it. A wrong world size would fail a good run."""
    sizes = {value for kind, value in announced.items() if kind not in (SAMPLES, TOTAL) and value}
    return sizes.pop() if len(sizes) == 1 else None
