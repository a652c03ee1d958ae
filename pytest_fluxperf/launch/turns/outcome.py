"""Reads how a round has ended. The program starts in each round, so it is spared this import of pydantic."""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from pytest_fluxperf.launch.turns import Outcome

_OUTCOME = TypeAdapter(Outcome)


def read_outcome(log: Path) -> Outcome | None:
    """Return the outcome that the program has printed, or None if it did not get that far."""
    try:
        return _OUTCOME.validate_json(log.read_bytes().rstrip().rpartition(b"\n")[2])
    except (OSError, ValidationError):
        return None
