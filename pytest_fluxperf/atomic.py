"""Writes files so that a reader sees the whole file or none of it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_fluxperf.errors import FluxperfError


def write_atomically(path: Path, text: str, *, durable: bool = False) -> None:
    """Replace `path` with `text`. With `durable`, the text is on the disk before the old file goes."""
    draft = path.with_name(f".{os.urandom(6).hex()}.tmp")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("w", encoding="utf-8", errors="replace") as file:
                file.write(text)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def made_folder(folder: Path) -> Path:
    """Make a folder if it is not there, and return it."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def keep_out_of_git(folder: Path) -> None:
    """Make a folder that git ignores. A `.gitignore` that the user has put there stays as it is."""
    if not os.path.exists(ignore := folder / ".gitignore"):
        write_atomically(ignore, "*\n")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an error of the operating system into one that names `path` and the fix."""
    try:
        yield
    except OSError as error:
        raise cannot_write(path, error) from error


def cannot_write(path: Path, error: OSError) -> FluxperfError:
    """Return the error that tells the user which file could not be written, and what to check."""
    return FluxperfError(
        f"cannot write {path}: {error.strerror or error}; check the free space and the permissions there"
    )
