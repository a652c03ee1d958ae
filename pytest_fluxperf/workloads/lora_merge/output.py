"""The output folder: never in the base, never replaced unasked, and whole or plainly not."""

import fcntl
import os
import shutil
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_fluxperf.atomic import cannot_write
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.lora_merge.base import DIFFUSERS_STEM
from pytest_fluxperf.workloads.lora_merge.hub import CONFIG, PIPELINE_INDEX, components_of

INFO = "merge_info.txt"

_DRAFT = ".merge-in-progress"
# Without these, nothing takes a folder for a model.
_MARKS = (CONFIG, PIPELINE_INDEX, INFO)


def refuse_overlap(output: Path, base: Sequence[Path], adapter: Path) -> None:
    for place in base:
        if _is_within(output, place):
            raise FluxperfError(f"the output {output} is in the base {place}; choose a folder outside it")
    for what, place in (*(("base", place) for place in base), ("adapter", adapter)):
        if _is_within(place, output):
            raise FluxperfError(f"the output {output} holds the {what} {place}; choose a folder of its own")


def refuse_occupied(output: Path, overwrite: bool) -> None:
    if output.exists() and not output.is_dir():
        raise FluxperfError(f"the output {output} is a file; name a folder")
    if not overwrite and output.exists() and set(os.listdir(output)) - {_DRAFT}:
        raise FluxperfError(f"the output {output} is not empty; choose another, or add --overwrite to replace it")


@contextmanager
def drafting(output: Path, overwrite: bool) -> Iterator[Path]:
    """A folder to write in, which becomes the output if the block ends well."""
    target = output.resolve()
    # A folder that is there already stays, since it may be a mount point, a Git checkout or the current folder.
    home = target / _DRAFT if target.is_dir() else target.with_name(f".{target.name}{_DRAFT}")
    try:
        with _claimed(home, output):
            draft = home / "new"
            draft.mkdir()
            yield draft
            _sync(draft)
            refuse_occupied(output, overwrite)
            with _undisturbed():
                if target.is_dir():
                    _move_in(draft, target, home / "old")
                else:
                    draft.rename(target)
    except OSError as error:
        raise cannot_write(output, error) from error


@contextmanager
def _claimed(home: Path, output: Path) -> Iterator[None]:
    home.mkdir(parents=True, exist_ok=True)
    with (home / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FluxperfError(f"another merge is writing {output}; wait for it, or choose another output") from None
        except OSError:
            pass  # Some cluster file systems have no locks.
        try:
            # What a killed merge left.
            for name in ("new", "old"):
                shutil.rmtree(home / name, ignore_errors=True)
            yield
        finally:
            shutil.rmtree(home, ignore_errors=True)
    # NFS keeps a file that is open, and so its folder.
    with suppress(OSError):
        home.rmdir()


def _move_in(draft: Path, target: Path, attic: Path) -> None:
    """Replaces the model in `target` and nothing else. At no moment could a mix of the two be loaded."""
    new = {path.name for path in draft.iterdir()}
    old = {*new, *_MARKS, *(path.name for path in target.glob(f"{DIFFUSERS_STEM}*"))}
    with suppress(FluxperfError):
        old.update(components_of(target))
    leaving = sorted((name for name in old if os.path.lexists(target / name)), key=lambda name: name not in _MARKS)
    moves = [(target / name, attic / name) for name in leaving]
    moves += [(draft / name, target / name) for name in sorted(new, key=lambda name: (name in _MARKS, name == INFO))]
    attic.mkdir()
    for count, (source, destination) in enumerate(moves):
        try:
            source.rename(destination)
        except OSError:
            for before, after in reversed(moves[:count]):
                after.rename(before)
            raise


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Holds signals back. A mask would not do, since another thread would take them."""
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
    """So that a power cut cannot leave the names without the bytes."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())


def _is_within(path: Path, folder: Path) -> bool:
    """By identity, so that neither a link nor a second mount gets by."""
    path = Path(os.path.realpath(path))
    return os.path.exists(folder) and any(os.path.exists(up) and up.samefile(folder) for up in (path, *path.parents))
