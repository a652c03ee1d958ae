"""Writes the output folder safely: never inside the base, never over a model unless asked, and never in part."""

import fcntl
import os
import shutil
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_fluxperf.atomic import cannot_write
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.lora_merge.files.base import DIFFUSERS_STEM
from pytest_fluxperf.workloads.lora_merge.files.hub import CONFIG, PIPELINE_INDEX, components_of

INFO = "merge_info.txt"

_DRAFT = ".merge-in-progress"
# A folder is recognised as a model only if it has one of these files.
_MARKER_FILES = (CONFIG, PIPELINE_INDEX, INFO)


def refuse_overlap(output: Path, base: Sequence[Path], adapter: Path) -> None:
    for path in base:
        if _is_within(output, path):
            raise FluxperfError(f"the output {output} is in the base {path}; choose a folder outside it")
    for what, path in (*(("base", path) for path in base), ("adapter", adapter)):
        if _is_within(path, output):
            raise FluxperfError(f"the output {output} holds the {what} {path}; choose a folder of its own")


def refuse_occupied(output: Path, overwrite: bool) -> None:
    if output.exists() and not output.is_dir():
        raise FluxperfError(f"the output {output} is a file; name a folder")
    if not overwrite and output.exists() and set(os.listdir(output)) - {_DRAFT}:
        raise FluxperfError(f"the output {output} is not empty; choose another, or add --overwrite to replace it")


@contextmanager
def drafting(output: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a folder to write in. Its contents become the output if the block ends without an error."""
    target = output.resolve()
    # A folder that is there already stays, since it may be a mount point, a Git checkout or the current folder.
    work = target / _DRAFT if target.is_dir() else target.with_name(f".{target.name}{_DRAFT}")
    try:
        with _locked_folder(work, output):
            draft = work / "new"
            draft.mkdir()
            yield draft
            _sync(draft)
            refuse_occupied(output, overwrite)
            with _signals_deferred():
                if target.is_dir():
                    _move_in(draft, target, work / "old")
                else:
                    draft.rename(target)
    except OSError as error:
        raise cannot_write(output, error) from error


@contextmanager
def _locked_folder(work: Path, output: Path) -> Iterator[None]:
    work.mkdir(parents=True, exist_ok=True)
    with (work / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FluxperfError(f"another merge is writing {output}; wait for it, or choose another output") from None
        except OSError:
            pass  # Some cluster file systems have no locks.
        try:
            # Remove what a killed merge has left behind.
            for name in ("new", "old"):
                shutil.rmtree(work / name, ignore_errors=True)
            yield
        finally:
            shutil.rmtree(work, ignore_errors=True)
    # NFS cannot remove a folder that holds an open file, so try again now that the lock is closed.
    with suppress(OSError):
        work.rmdir()


def _move_in(draft: Path, target: Path, backup: Path) -> None:
    """Replace the model in `target`, and keep its other files. At no moment can a mix of the two models be loaded."""
    new = {path.name for path in draft.iterdir()}
    old = {*new, *_MARKER_FILES, *(path.name for path in target.glob(f"{DIFFUSERS_STEM}*"))}
    with suppress(FluxperfError):
        old.update(components_of(target))
    leaving = sorted(
        (name for name in old if os.path.lexists(target / name)), key=lambda name: name not in _MARKER_FILES
    )
    moves = [(target / name, backup / name) for name in leaving]
    moves += [
        (draft / name, target / name) for name in sorted(new, key=lambda name: (name in _MARKER_FILES, name == INFO))
    ]
    backup.mkdir()
    for count, (source, destination) in enumerate(moves):
        try:
            source.rename(destination)
        except OSError:
            for before, after in reversed(moves[:count]):
                after.rename(before)
            raise


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """Delay signals until the block ends. A signal mask would not work, since another thread would receive them."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handlers = {number: signal.signal(number, lambda got, frame: received.append(got)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for got in received:
            signal.raise_signal(got)


def _sync(folder: Path) -> None:
    """Flush the files to the disk, so that a power cut cannot leave files that have names but no contents."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())


def _is_within(path: Path, folder: Path) -> bool:
    """Return whether the path is in the folder. It compares inodes, so it sees through links and second mounts."""
    path = Path(os.path.realpath(path))
    return os.path.exists(folder) and any(os.path.exists(up) and up.samefile(folder) for up in (path, *path.parents))
