"""The reader of a durations file, which has a line `<id>|<speaker>|<phone> <frames> ...` for each clip."""

import re
import unicodedata
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from pytest_fluxperf.errors import FluxperfError

_SILENCES = ("sil", "sp")
_FORMAT_ADVICE = "write '<id>|<speaker>|<phone> <frames> <phone> <frames> ...'"
_COUNT = re.compile(r"([0-9]{1,9})(?:\.0*)?")


@dataclass(frozen=True)
class Alignment:
    """Where the speech of a clip starts and ends, in the frames of the durations file."""

    start: int
    end: int
    """It equals `start` in a clip that is all silence."""


def read_alignments(path: Path, name: str) -> dict[str, Alignment]:
    """Return the alignment of each clip in a durations file. `name` is what errors call the file."""
    alignments: dict[str, Alignment] = {}
    lines: dict[str, int] = {}
    for number, line in enumerate(re.split(r"\r\n?|\n", _decode(path.read_bytes())), 1):
        # A Chinese input method types full-width bars, digits and spaces.
        line = unicodedata.normalize("NFKC", line).strip("\ufeff\x1a").strip().rstrip("| ")
        if not line or line.startswith("#"):
            continue
        try:
            clip, alignment = _parse_line(line)
            if lines.setdefault(clip, number) != number:
                raise ValueError(f"clip {clip} is also on line {lines[clip]}; remove one")
        except ValueError as error:
            raise FluxperfError(f"{name}:{number}: {error}") from None
        alignments[clip] = alignment
    if not alignments:
        raise FluxperfError(f"{name} lists no clips; for each, {_FORMAT_ADVICE}")
    return alignments


def _decode(data: bytes) -> str:
    """Return the text of a file in UTF-8, UTF-16 or GBK. The second byte of a GBK character may look like a bar."""
    from bs4 import UnicodeDammit

    return UnicodeDammit(data, user_encodings=["utf-8", "gb18030"]).unicode_markup or ""


def _parse_line(line: str) -> tuple[str, Alignment]:
    """Return the clip id and the alignment in one line. Raise ValueError if the line is not valid."""
    fields = [field.strip() for field in line.split("|")]
    words = fields[-1].split()
    if len(fields) not in (2, 3) or not fields[0] or not words:
        raise ValueError(f"cannot read {line[:40]!r}; {_FORMAT_ADVICE}")
    counts = []
    for phone, count in zip(words[::2], [*words[1::2], ""], strict=False):
        if not (match := _COUNT.fullmatch(count)):
            found = f"is followed by {count[:20]!r}" if count else "ends the line"
            raise ValueError(f"the phone {phone[:20]!r} {found}; give each phone a whole number of frames")
        counts.append(int(match[1]))
    edges = [0, *accumulate(counts)]
    spoken = [index for index, phone in enumerate(words[::2]) if phone.lower() not in _SILENCES]
    start, end = (edges[spoken[0]], edges[spoken[-1] + 1]) if spoken else (0, 0)
    return re.sub(r"(?i)\.wav$", "", fields[0]), Alignment(start, end)
