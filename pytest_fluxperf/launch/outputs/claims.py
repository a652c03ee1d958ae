"""Keeps two cases that write to one path from running at the same time.

Before it takes devices, a case claims the paths that it is known to write to, and waits for the earlier claims that
overlap with its own. A path that shows only during the run is locked then, so that a clash is at least noticed. It is
also remembered, and claimed from the next run on.
"""

import hashlib
import json
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.devices import locks
from pytest_fluxperf.devices.tickets import take_ticket, tickets_before
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.wording import shown

_QUEUE = "claim"
_POLL_SECONDS = 0.1
_WILDCARD = re.compile(r"[*?]|\[.[^]]*\]")


class PathLocks:
    """The locks on the files that one run has been seen to write to."""

    def __init__(self) -> None:
        self._held: dict[str, int] = {}
        self._refused: set[str] = set()

    def take(self, paths: Iterable[str]) -> None:
        """Lock the paths. If another case holds one, leave it a mark, since its file is spoilt too."""
        for path in set(paths) - {*self._held, *self._refused}:
            if (lock := locks.try_lock(_lock_of(path))) is not None:
                os.ftruncate(lock, 0)
                self._held[path] = lock
            else:
                self._refused.add(path)
                with suppress(OSError), open(os.open(_lock_of(path), os.O_WRONLY | os.O_NOFOLLOW), "w") as mark:
                    mark.write("clash")

    @property
    def clashes(self) -> list[str]:
        """The paths to which another case has written too."""
        return sorted({*self._refused, *(path for path, lock in self._held.items() if os.fstat(lock).st_size)})

    def close(self) -> None:
        for path, lock in self._held.items():
            with suppress(OSError):
                _lock_of(path).unlink()
            os.close(lock)


@contextmanager
def claim(globs: Sequence[str], observer: Observer) -> Iterator[None]:
    """Wait until no earlier claim overlaps with these globs, and keep later ones waiting for the block."""
    with ExitStack() as stack:
        ticket = None
        while globs:
            folder = locks.host_folder()
            with locks.locked(folder / "claims.lock"):
                ticket = ticket or stack.enter_context(take_ticket(folder, _QUEUE, json.dumps(globs)))
                ahead = {other for text in tickets_before(folder, _QUEUE, ticket) for other in _paths_in(text)}
            if not (shared := next((one for one in globs if any(overlap(one, other) for other in ahead)), None)):
                break
            observer.wait_for(f"another case that writes to {shown(Path(shared))}")
            time.sleep(_POLL_SECONDS)
        yield


def overlap(one: str, other: str) -> bool:
    """Return whether some path could match both globs. In doubt, the answer is yes."""
    ours, theirs = one.split("/"), other.split("/")
    for at, (a, b) in enumerate(zip(ours, theirs, strict=False)):
        if "**" in (a, b):
            return "**" in (ours[-1], theirs[-1]) or _names_overlap(ours[-1], theirs[-1])
        if not _names_overlap(a, b):
            return False
        if at == len(ours) - 1 == len(theirs) - 1:
            return True
    return False


def _names_overlap(a: str, b: str) -> bool:
    ours, theirs = _WILDCARD.split(a), _WILDCARD.split(b)
    if len(ours) == 1 or len(theirs) == 1:
        return fnmatchcase(a, b) if len(ours) == 1 else fnmatchcase(b, a)
    same_start = ours[0].startswith(theirs[0]) or theirs[0].startswith(ours[0])
    return same_start and (ours[-1].endswith(theirs[-1]) or theirs[-1].endswith(ours[-1]))


def remembered(case: Case) -> list[str]:
    """Return the files that the case's last run wrote its output to."""
    try:
        return _paths_in(_memory_of(case).read_text(errors="replace"))
    except (OSError, FluxperfError):
        return []


def remember(case: Case, paths: Sequence[str]) -> None:
    with suppress(FluxperfError):
        if paths and list(paths) != remembered(case):
            write_atomically(_memory_of(case), json.dumps(paths))


def _paths_in(text: str) -> list[str]:
    with suppress(ValueError):
        if isinstance(paths := json.loads(text), list):
            return [path for path in paths if isinstance(path, str) and "\0" not in path]
    return []


def _memory_of(case: Case) -> Path:
    return locks.host_folder() / f"outputs-{_digest(f'{os.getuid()} {case.origin.place.folder.absolute()} {case.id}')}"


def _lock_of(path: str) -> Path:
    return locks.host_folder() / f"path-{_digest(path)}.lock"


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:24]
