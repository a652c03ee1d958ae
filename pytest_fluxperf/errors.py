"""The errors that users are meant to read."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Literal

from pytest_fluxperf.wording import shown

Failure = Literal[
    "throughput",
    "loss",
    "memory",
    "accuracy",
    "weights",
    "reference",
    "undecided",
    "no-baseline",
    "stale-baseline",
    "crash",
    "out-of-memory",
    "timeout",
    "stall",
    "non-finite",
    "incomplete",
    "no-metrics",
    "wrong-devices",
    "no-devices",
    "prepare",
    "interrupted",
]


class FluxperfError(Exception):
    """A problem with the user's input or host. Its text is shown as it is, with no traceback."""


class CaseError(FluxperfError):
    """Ends one case with a failure of a known kind. The first line of its text is the headline."""

    def __init__(self, failure: Failure, message: str) -> None:
        super().__init__(message)
        self.failure: Failure = failure


@dataclass(frozen=True)
class Fault:
    """A failure that does not come from a comparison: the run broke, or there was nothing to compare."""

    failure: Failure
    headline: str
    detail: str = ""
    transient: bool = False
    """Another process on the host caused it, so the run may succeed when it is alone there."""

    @classmethod
    def of(cls, error: FluxperfError, default: Failure = "crash") -> "Fault":
        """Turn an error into a fault. `default` is the kind of failure for an error that names none."""
        headline, _, detail = str(error).partition("\n")
        return cls(error.failure if isinstance(error, CaseError) else default, headline, detail)


def refuse_newer(path: Path, version: int, known: int) -> None:
    """Raise an error if a stored file has a later format than this release can read."""
    if version > known:
        raise FluxperfError(f"{shown(path)} has version {version}, newer than this fluxperf; upgrade it")


def suggest(word: str, known: Iterable[str]) -> str:
    """Return the fix for an unknown word: the nearest known word, or else a list of all of them."""
    names = sorted(known)
    if close := get_close_matches(word.lower().replace("-", "_"), names, n=1):
        return f"did you mean '{close[0]}'?"
    return f"choose from: {', '.join(names)}" if names else "there are none to choose from"
