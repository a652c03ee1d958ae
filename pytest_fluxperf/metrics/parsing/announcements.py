"""What launchers and scripts say of a launch before its first step, whatever their steps look like."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from pytest_fluxperf.metrics.parsing.lines import holds

CRASH, SAMPLES, TOTAL = "crash", "samples", "total"
_COUNT = r"(\d[\d,]{0,12})"
# A kind, a text that its line must hold, and its pattern. The kinds that are not named above give the world size.
# Dumps of arguments are left out: their `world_size` is often a default that the launcher then overrides.
_ROWS = (
    (CRASH, b"Traceback (most", r"Traceback \(most recent call last\)()"),
    (SAMPLES, b"Total train batch size", rf"Total train batch size \([^()\n]{{0,60}}\) = {_COUNT}"),
    (TOTAL, b"Total optimization steps", rf"Total optimization steps = {_COUNT}"),
    ("accelerate", b"Num processes: ", r"Num processes: (\d{1,6})\b"),
    ("deepspeed", b"dist_world_size=", r"dist_world_size=(\d{1,6})\b"),
    ("environment", b"GPU number: ", r"GPU number: (\d{1,6})\b"),
    ("collective", b"context nranks: ", r"context nranks: (\d{1,6}) local rank: \d+ \w+ id: \d+ ring id: 0\b"),
    # After another word it may be the size of one group, as in "data parallel world size".
    ("words", b"orld size", r"(?:[Uu]sing |(?<![\w-])(?<![A-Za-z] ))[Ww]orld size ?[:=] ?(\d{1,6})\b"),
)
_KINDS = [(kind, clue, re.compile(pattern)) for kind, clue, pattern in _ROWS]


class Announcement(NamedTuple):
    end: int
    """Where its line ends."""
    kind: str
    value: int


def may_announce(data: bytes) -> list[tuple[str, re.Pattern[str]]]:
    return [(kind, pattern) for kind, clue, pattern in _KINDS if holds(data, clue)]


def announcements(text: str, kinds: list[tuple[str, re.Pattern[str]]]) -> list[Announcement]:
    found = [
        Announcement(text.index("\n", match.end()) + 1, kind, int(match[1].replace(",", "") or 0))
        for kind, pattern in kinds
        for match in pattern.finditer(text)
    ]
    return sorted(found, key=lambda announcement: announcement.end)


def world_size(heard: Mapping[str, int]) -> int | None:
    """None unless all who name one agree: a wrong world size would fail a good run."""
    sizes = {value for kind, value in heard.items() if kind not in (SAMPLES, TOTAL) and value}
    return sizes.pop() if len(sizes) == 1 else None
