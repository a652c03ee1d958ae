"""Finds the run with which a case's present failure began."""

from collections.abc import Sequence
from typing import NamedTuple

from pytest_fluxperf.report.history.store import Night

# A run that failed in one of these ways was compared with nothing.
_NOT_COMPARED = {"no-baseline", "stale-baseline"}


class Streak(NamedTuple):
    """The runs that have had the present failure. All indexes are into the list of nights."""

    kinds: list[str]
    runs: int
    first: int
    last_without: int | None
    """The last run that shows the failure to be absent, or None if there is none."""


def present_streak(nights: Sequence[Night]) -> Streak | None:
    """Return the streak of the last run's failure. If it failed in several ways, return that of the newest way."""
    if nights[-1].outcome != "failed":
        return None
    streaks = [_streak(nights, kind) for kind in _kinds(nights[-1]) if kind != "interrupted"]
    if not streaks:
        return None
    newest = max(streaks, key=lambda streak: streak.first)
    return newest._replace(kinds=[streak.kinds[0] for streak in streaks if streak.first == newest.first])


def _streak(nights: Sequence[Night], kind: str) -> Streak:
    """Go back to the last run that was without this kind of failure, or whose figures have since been accepted.

    A run that crashed or was interrupted shows nothing either way, so it is passed over.
    """
    runs, first, baseline = 0, len(nights) - 1, nights[-1].baseline
    for index in reversed(range(len(nights))):
        night = nights[index]
        is_sound = night.outcome == "passed" or bool(night.metrics)
        if is_sound and baseline and night.baseline not in (None, baseline):
            return Streak([kind], runs, first, index)
        if kind in _kinds(night):
            runs, first = runs + 1, index
        elif is_sound and not _NOT_COMPARED.intersection(_kinds(night)):
            return Streak([kind], runs, first, index)
    return Streak([kind], runs, first, None)


def _kinds(night: Night) -> list[str]:
    return [kind for kind in night.failures.split(",") if kind]
