"""Config files, read a line at a time."""

import glob
import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_fluxperf.decoding import encoding_of
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.paddle_api.lines.parser import MAX_LINE_LENGTH


def files_matching(pattern: str, folder: Path) -> list[Path]:
    """Return the files that a path or a glob names, relative to `folder`. Raise an error if there are none."""
    pattern = os.path.expanduser(pattern)
    if (folder / pattern).exists() and not (folder / pattern).is_dir():
        return [folder / pattern]
    found = [folder / name for name in sorted(glob.glob(pattern, root_dir=folder, recursive=True))]
    if files := [path for path in found if path.is_file()]:
        return files
    fix = f"for a folder's files write {pattern.rstrip('/')}/*.txt" if found else f"it was looked for in {folder}"
    raise FluxperfError(f"no config file matches '{pattern}'; {fix}")


def stripped_lines(path: Path) -> Iterator[str]:
    """Yield the lines that are not blank. A line that is too long is cut to a length that the parser still refuses."""
    try:
        with path.open("rb") as raw, io.TextIOWrapper(raw, encoding_of(raw.peek(4)), errors="replace") as file:
            while line := file.readline(MAX_LINE_LENGTH + 1):
                rest = line
                while len(rest) > MAX_LINE_LENGTH and not rest.endswith("\n"):
                    rest = file.readline(MAX_LINE_LENGTH + 1)
                # Files that were joined with cat have a byte order mark in the middle.
                if line := line.lstrip("\ufeff").strip().replace("\0", "\ufffd"):
                    yield line
    except OSError as error:
        raise FluxperfError(f"cannot read {path}: {error.strerror or error}") from error


class Configs:
    """The config lines of some files. Any other line is treated as a comment, and is counted in `ignored`."""

    def __init__(self, files: Iterable[Path], lines: Iterable[str] = ()) -> None:
        self._files, self._lines = list(files), list(lines)
        self.ignored = 0

    @classmethod
    def of(cls, entries: Iterable[str], folder: Path) -> "Configs":
        """Return the lines that a case's `configs` name. Each entry is config lines, a file or a glob."""
        entries = [entry.strip() for entry in entries]
        blocks = [entry for entry in entries if "\n" in entry or (entry.startswith("paddle.") and "(" in entry)]
        files = [path for entry in entries if entry not in blocks for path in files_matching(entry, folder)]
        lines = [line.strip() for block in blocks for line in block.split("\n")]
        return cls(files, (line for line in lines if line and not line.startswith("#")))

    def __iter__(self) -> Iterator[str]:
        yield from self._lines
        found = bool(self._lines)
        for path in self._files:
            for line in stripped_lines(path):
                if line.startswith("paddle."):
                    found = True
                    yield line
                else:
                    self.ignored += 1
        if not found:
            raise FluxperfError(
                f"no config line in {', '.join(map(str, self._files[:5])) or 'the configs'}; "
                'write one to a line, such as paddle.abs(Tensor([2, 3],"float32"), )'
            )
