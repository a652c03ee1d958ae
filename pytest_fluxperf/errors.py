"""The errors that users are meant to read."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal

Failure = Literal[
    "throughput",
    "loss",
    "memory",
    "accuracy",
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
    """A fault in the user's input or host. Its text is shown as it is, with no traceback."""


class CaseError(FluxperfError):
    """Ends one case with a failure of a known kind. The first line of its text is the headline."""

    def __init__(self, failure: Failure, message: str) -> None:
        super().__init__(message)
        self.failure: Failure = failure


@dataclass(frozen=True)
class Fault:
    """A failure that is no comparison: the run broke, or there was nothing to compare."""

    failure: Failure
    headline: str
    detail: str = ""
    transient: bool = False
    """It came from a neighbour on the host, so the run may succeed alone."""

    @classmethod
    def of(cls, error: FluxperfError, blame: Failure = "crash") -> "Fault":
        """`blame` is for an error that names no failure of its own."""
        headline, _, detail = str(error).partition("\n")
        return cls(error.failure if isinstance(error, CaseError) else blame, headline, detail)


def suggest(word: str, known: Iterable[str]) -> str:
    """The fix for an unknown word: the nearest known one, or else all of them."""
    names = sorted(known)
    if close := get_close_matches(word.lower().replace("-", "_"), names, n=1):
        return f"did you mean '{close[0]}'?"
    return f"choose from: {', '.join(names)}" if names else "there are none to choose from"
