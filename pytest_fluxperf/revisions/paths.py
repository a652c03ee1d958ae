"""Leads paths from the working tree into a checkout."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from pytest_fluxperf.file_kinds import is_environment

# A path may be a whole word, or a part of one as in `--data=/a`, `/a:/b`, `-I/a`, `file:///a` and `cd /a && ...`.
_START = re.compile(r"(?:(?<![\w./}~*-])|(?<=(?<!\S)-[A-Za-z])|(?<=file://))/(?!/)")
_END = re.compile(r"""[/\s:,;'")\]}&|<>]|$""")


@dataclass(frozen=True)
class Relocation:
    source: Path
    """The top folder of the working tree."""
    target: Path
    """The top folder of the checkout."""
    cache: Path

    def stays(self, path: Path) -> bool:
        """Return whether a path in the working tree is the same for all sides: the cache, and environments."""
        folders = [folder for folder in (path, *path.parents) if self.source in folder.parents]
        return any(folder in (self.cache, self.target) or is_environment(folder) for folder in folders)

    def path(self, path: Path) -> Path:
        return Path(self.text(str(path)))

    def text(self, text: str) -> str:
        """Return the text with each absolute path into the working tree replaced, however links may spell it."""
        parts, position = [], 0
        for start in (match.start() for match in _START.finditer(text)):
            if start >= position and (found := self._leading_folder(text, start)):
                end, folder = found
                parts += [text[position:start], str(self.target / folder.relative_to(self.source))]
                position = end
        return "".join([*parts, text[position:]])

    def back(self, text: str) -> str:
        """Return the text with each path into the checkout replaced by the one into the working tree."""
        return text.replace(str(self.target), str(self.source))

    def _leading_folder(self, text: str, start: int) -> tuple[int, Path] | None:
        """Return where the path at `start` first enters the working tree, and the folder that it has reached there."""
        found = None
        for end in _END.finditer(text, start + 1):
            written = text[start : end.start()]
            if not os.path.lexists(written):
                # Any other sign may be a part of the name, such as a space.
                if end[0] == "/":
                    break
                continue
            real = Path(os.path.realpath(written))
            if found and self.stays(found[1] / text[found[0] : end.start()].lstrip("/")):
                return None
            if real.is_relative_to(self.source):
                if self.stays(real):
                    return None
                found = found or (end.start(), real)
        # In `/project copy/train.py`, the path only seems to end at the space.
        if found and text[found[0] : found[0] + 1] == " " and os.path.lexists(_up_to_slash(text, start, found[0])):
            return None
        return found


def _up_to_slash(text: str, start: int, position: int) -> str:
    return text[start:position] + text[position:].partition("/")[0]
