"""Reads what `npu-smi info` and `npu-smi info -m` print."""

import re
from dataclasses import dataclass
from itertools import takewhile

_USAGE = re.compile(r"(\d{1,12}) */ *(\d{1,12})")
_VERSION = re.compile(r"Version: *(\S+)")
_NUMBER = re.compile(r"-?[0-9]{1,9}")

Position = tuple[int, int]
"""A card's id, and a chip's place on that card."""


@dataclass(frozen=True)
class Chip:
    """One chip of the table that `npu-smi info` prints."""

    position: Position
    name: str
    health: str
    used_mb: int | None
    total_mb: int | None
    has_hbm: bool


@dataclass(frozen=True)
class Info:
    """All that `npu-smi info` says."""

    driver: str | None
    chips: tuple[Chip, ...]
    occupied: frozenset[Position]
    """The chips that the process table names. Old drivers print no such table."""


def parse_info(text: str) -> Info:
    """Parse the output of `npu-smi info`.

    The column widths change with the driver, so each row is split at the bars. A chip takes two rows.
    """
    chips: list[Chip] = []
    occupied: set[Position] = set()
    upper: tuple[int, str, str] | None = None
    in_processes = False
    for line in text.splitlines():
        cells = [cell.strip() for cell in line.strip().removeprefix("|").removesuffix("|").split("|")]
        if not line.lstrip().startswith("|") or len(cells) < 3:
            upper = None
            continue
        # The 950 has the name in a cell of its own, and leaves the chip's id out.
        words = " ".join(cells[:-2]).split()
        numbers = _leading_numbers(cells[0].split())
        if "Process id" in cells:
            in_processes = True
        elif in_processes:
            if numbers:
                occupied.add((numbers[0], numbers[1] if len(numbers) > 1 else 0))
        elif upper:
            chips.append(_chip(*upper, numbers[0] if numbers else 0, cells[-1]))
            upper = None
        elif numbers and len(words) > 1:
            upper = numbers[0], " ".join(words[1:]), cells[-2]
    version = _VERSION.search(text)
    return Info(version[1] if version else None, tuple(chips), frozenset(occupied))


def parse_map(text: str) -> dict[Position, int]:
    """Return each chip's logical id from `npu-smi info -m`. The 950 has no such column, and gives nothing."""
    if "Logic ID" not in text:
        return {}
    # A row whose logical id is '-' is a management chip.
    rows = (_leading_numbers(line.split()) for line in text.splitlines())
    return {(row[0], row[1]): row[2] for row in rows if len(row) >= 3}


def _leading_numbers(words: list[str]) -> list[int]:
    return [int(word) for word in takewhile(_NUMBER.fullmatch, words)]


def _chip(card: int, name: str, health: str, chip: int, figures: str) -> Chip:
    # DDR comes first. HBM follows on the chips that have it.
    pairs = _USAGE.findall(figures)
    used, total = map(int, pairs[-1]) if pairs else (None, None)
    return Chip((card, chip), name, health, used, total, has_hbm=len(pairs) > 1)
