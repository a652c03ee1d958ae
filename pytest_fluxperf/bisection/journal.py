"""Keeps every answer of a bisection, so that one which was interrupted goes on from where it was.

A search is a function of its answers. So it is simply started again, and given the kept answers for as long as they
last. Each is used once, which keeps the runs of a verification apart from those that raised the suspicion.
"""

import hashlib
import json
import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import ValidationError

from pytest_fluxperf.atomic import keep_out_of_git, write_atomically, writing
from pytest_fluxperf.bisection.trials import Lab, Question, Trial
from pytest_fluxperf.devices import locks
from pytest_fluxperf.errors import FluxperfError, refuse_newer
from pytest_fluxperf.explain.model import Stored
from pytest_fluxperf.wording import shown

VERSION = 1


class Entry(Stored):
    question: Question
    trial: Trial


class _Versioned(Stored):
    version: int


class _Contents(_Versioned):
    output: str
    """The folder of the runs' files."""
    entries: list[Entry]


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        contents = _read(path)
        self.output = Path(contents.output) if contents else None
        self.entries = contents.entries if contents else []
        self._unused: dict[Question, deque[Trial]] = defaultdict(deque)
        for entry in self.entries:
            self._unused[entry.question].append(entry.trial)

    def around(self, lab: Lab, output: Path, on_new: Callable[[Entry], None]) -> Lab:
        """Return a lab that gives the kept answers first, and keeps each new one."""

        def answer(question: Question) -> Trial:
            if self._unused[question]:
                return self._unused[question].popleft()
            self.entries.append(entry := Entry(question=question, trial=lab(question)))
            contents = _Contents(version=VERSION, output=str(output), entries=self.entries)
            write_atomically(self.path, contents.model_dump_json(exclude_defaults=True), durable=True)
            on_new(entry)
            return entry.trial

        return answer

    def discard(self) -> None:
        with writing(self.path):
            self.path.unlink(missing_ok=True)


@contextmanager
def open_journal(cache: Path, case_id: str, conditions: object) -> Iterator[Journal]:
    """Open the journal of one bisection. Answers are kept apart by the `conditions` under which they hold."""
    digest = hashlib.sha256(json.dumps(conditions, sort_keys=True, default=str).encode()).hexdigest()[:16]
    path = cache / "bisections" / f"{case_id}-{digest}.json"
    keep_out_of_git(path.parent)
    if (lock := locks.try_lock(path.with_suffix(".lock"))) is None:
        raise FluxperfError(f"the same bisection of {case_id} is running already; wait for it, or end it")
    try:
        yield Journal(path)
    finally:
        with suppress(OSError):
            path.with_suffix(".lock").unlink()
        os.close(lock)


def _read(path: Path) -> _Contents | None:
    try:
        text = path.read_bytes()
        refuse_newer(path, _Versioned.model_validate_json(text).version, VERSION)
        return _Contents.model_validate_json(text)
    except FileNotFoundError:
        return None
    except (OSError, ValidationError) as error:
        why = error.strerror if isinstance(error, OSError) else error.errors()[0]["msg"]
        raise FluxperfError(f"{shown(path)} cannot be read ({why}); delete it to start the bisection afresh") from error
