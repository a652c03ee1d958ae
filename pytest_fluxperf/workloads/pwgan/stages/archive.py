"""Unpacks RAR, zip and tar. Only plain files are made, so no entry can lead a later one out of the folder."""

import os
from pathlib import Path, PureWindowsPath
from typing import Any

from pytest_fluxperf.errors import FluxperfError

_BY_HAND = "get it again, or unpack it yourself and give the folder"


def unpack(archive: Path, name: str, folder: Path) -> None:
    try:
        import libarchive
    # The last two are how the binding says that the C library is absent.
    except (ImportError, OSError, AttributeError) as error:
        raise FluxperfError(
            f"unpacking {name} needs libarchive; install libarchive-c with pip and the system's library "
            "(Debian: libarchive13), or unpack it yourself and give the folder"
        ) from error
    count = 0
    try:
        with archive.open("rb") as file, libarchive.fd_reader(file.fileno()) as entries:
            for entry in entries:
                path = folder.joinpath(*_parts(entry, name))
                if not entry.isdir:
                    _write(entry, name, path)
                    count += 1
                    if count % 500 == 0:
                        print(f"unpacked {count} files")
    except libarchive.ArchiveError as error:
        raise FluxperfError(f"{name} cannot be read as a RAR, zip or tar archive: {error.msg}; {_BY_HAND}") from error
    print(f"unpacked all {count} files")


def _parts(entry: Any, name: str) -> tuple[str, ...]:
    written = os.fsdecode(entry.pathname or "")
    # Read as Windows would, a path has both kinds of slash and may have a drive.
    path = PureWindowsPath(written)
    if path.anchor or ".." in path.parts or not (path.parts or entry.isdir):
        raise FluxperfError(f"{name}: the entry {written!r} would be written outside the corpus; use another archive")
    if entry.islnk or not (entry.isreg or entry.isdir):
        raise FluxperfError(f"{name}: the entry {written!r} is a link or a device; pack plain files alone")
    return path.parts


def _write(entry: Any, name: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for block in entry.get_blocks(1 << 16):
            file.write(block)
            # For a wrong CRC the binding only logs a warning, and gives a block of rubbish.
            if entry.size is not None and file.tell() > entry.size:
                break
        if entry.size not in (None, file.tell()):
            raise FluxperfError(f"{name}: the entry {path.name!r} is damaged; {_BY_HAND}")
