"""Keeps two cases that write to one path from running at the same time.

Before it takes devices, a case claims the paths that it is known to write to, and waits for the earlier claims that
overlap with its own. `path_locks` and `remembered` deal with a path that shows only during the run.
"""

import json
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from pytest_fluxperf.devices import locks
from pytest_fluxperf.devices.tickets import take_ticket, tickets_before
from pytest_fluxperf.launch.outputs.remembered import paths_in
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.wording import shown

_QUEUE = "claim"
_POLL_SECONDS = 0.1
_WILDCARD = re.compile(r"[*?]|\[.[^]]*\]")


@contextmanager
def claim(globs: Sequence[str], observer: Observer) -> Iterator[None]:
    """Wait until no earlier claim overlaps with these globs, and keep later ones waiting for the block."""
    with ExitStack() as stack:
        ticket = None
        while globs:
            folder = locks.host_folder()
            with locks.locked(folder / "claims.lock"):
                ticket = ticket or stack.enter_context(take_ticket(folder, _QUEUE, json.dumps(globs)))
                ahead = {other for text in tickets_before(folder, _QUEUE, ticket) for other in paths_in(text)}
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
