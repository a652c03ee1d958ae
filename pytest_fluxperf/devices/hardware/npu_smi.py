"""Reads what `npu-smi info` prints, by itself and with `-m` or `-t common`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile

_USAGE = re.compile(r"(\d{1,12}) */ *(\d{1,12})")
_VERSION = re.compile(r"Version: *(\S+)")
_NUMBER = re.compile(r"-?[0-9]{1,9}")
_READING = re.compile(r"-?[0-9]{1,9}(\.[0-9]{1,9})?")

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
    use_percent: float | None
    temperature_c: float | None


@dataclass(frozen=True)
class Clock:
    """The clock of one chip's AI Cores, and how busy they were at that moment."""

    current_mhz: int
    rated_mhz: int
    use_percent: int | None


@dataclass(frozen=True)
class Info:
    """All that `npu-smi info` says."""

    driver: str | None
    chips: tuple[Chip, ...]
    processes: Mapping[Position, list[int]]
    """The process ids on each chip that the process table names. Old drivers print no such table."""


def key_of(position: Position) -> str:
    return "npu-{}-{}".format(*position)


def position_of(key: str) -> Position:
    _, card, chip = key.split("-")
    return int(card), int(chip)


def parse_info(text: str) -> Info:
    """Parse the output of `npu-smi info`.

    The column widths change with the driver, so each row is split at the bars. A chip takes two rows.
    """
    chips: list[Chip] = []
    processes: dict[Position, list[int]] = {}
    upper: tuple[int, str, str, str] | None = None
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
                position = numbers[0], numbers[1] if len(numbers) > 1 else 0
                processes.setdefault(position, []).extend(_leading_numbers([cells[1]]))
        elif upper:
            chips.append(_chip(*upper, numbers[0] if numbers else 0, cells[-1]))
            upper = None
        elif numbers and len(words) > 1:
            upper = numbers[0], " ".join(words[1:]), cells[-2], cells[-1]
    version = _VERSION.search(text)
    return Info(version[1] if version else None, tuple(chips), processes)


def parse_map(text: str) -> dict[Position, int]:
    """Return each chip's logical id from `npu-smi info -m`. The 950 has no such column, and gives nothing."""
    if "Logic ID" not in text:
        return {}
    # A row whose logical id is '-' is a management chip.
    rows = (_leading_numbers(line.split()) for line in text.splitlines())
    return {(row[0], row[1]): row[2] for row in rows if len(row) >= 3}


def parse_clocks(text: str, card: int) -> dict[Position, Clock]:
    """Return each chip's clock from `npu-smi info -t common -i CARD`. A chip's lines follow its `Chip ID`, if any."""
    chips: dict[int, dict[str, int]] = {}
    chip = 0
    for line in text.splitlines():
        name, _, value = (part.strip() for part in line.lower().partition(":"))
        if not _NUMBER.fullmatch(value):
            continue
        if name == "chip id":
            chip = int(value)
        chips.setdefault(chip, {})[name] = int(value)
    return {
        (card, chip): Clock(current, rated, fields.get("aicore usage rate(%)"))
        for chip, fields in chips.items()
        if (current := fields.get("aicore curfreq(mhz)", 0)) > 0 and (rated := fields.get("aicore freq(mhz)", 0)) > 0
    }


def _leading_numbers(words: list[str]) -> list[int]:
    return [int(word) for word in takewhile(_NUMBER.fullmatch, words)]


def _chip(card: int, name: str, health: str, upper_figures: str, chip: int, figures: str) -> Chip:
    # DDR comes first. HBM follows on the chips that have it.
    pairs = _USAGE.findall(figures)
    used, total = map(int, pairs[-1]) if pairs else (None, None)
    # The upper row starts with the power and the temperature, and the lower row with the use.
    return Chip(
        (card, chip), name, health, used, total, len(pairs) > 1, _reading(figures, 0), _reading(upper_figures, 1)
    )


def _reading(figures: str, place: int) -> float | None:
    """Return the number at this place in a cell, or None where npu-smi prints `-` or `NA`."""
    words = _USAGE.sub("", figures).split()
    return float(words[place]) if place < len(words) and _READING.fullmatch(words[place]) else None
