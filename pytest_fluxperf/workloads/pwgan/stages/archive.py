"""The unpacking of RAR, zip and tar. It creates no links, so no entry can redirect a later one out of the folder."""

import os
from pathlib import Path, PureWindowsPath
from typing import Any

from pytest_fluxperf.errors import FluxperfError

_ADVICE = "get it again, or unpack it yourself and give the folder"


def unpack(archive: Path, name: str, folder: Path) -> None:
    """Unpack an archive into a folder. `name` is what errors call the archive."""
    try:
        import libarchive
    # The binding raises OSError or AttributeError when the C library is missing.
    except (ImportError, OSError, AttributeError) as error:
        raise FluxperfError(
            f"unpacking {name} needs libarchive; install libarchive-c with pip and the system's library "
            "(Debian: libarchive13), or unpack it yourself and give the folder"
        ) from error
    count = 0
    try:
        with archive.open("rb") as file, libarchive.fd_reader(file.fileno()) as entries:
            for entry in entries:
                path = folder.joinpath(*_safe_path_parts(entry, name))
                if not entry.isdir:
                    _write(entry, name, path)
                    count += 1
                    if count % 500 == 0:
                        print(f"unpacked {count} files")
    except libarchive.ArchiveError as error:
        raise FluxperfError(f"{name} cannot be read as a RAR, zip or tar archive: {error.msg}; {_ADVICE}") from error
    print(f"unpacked all {count} files")


def _safe_path_parts(entry: Any, name: str) -> tuple[str, ...]:
    """Return the parts of an entry's path. Refuse a link, a device, or a path that leaves the folder."""
    written = os.fsdecode(entry.pathname or "")
    # Parse it as a Windows path, so that both kinds of slash and a drive letter are recognised.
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
            # For a wrong CRC, the binding only logs a warning and returns a block of invalid data.
            if entry.size is not None and file.tell() > entry.size:
                break
        if entry.size not in (None, file.tell()):
            raise FluxperfError(f"{name}: the entry {path.name!r} is damaged; {_ADVICE}")
