"""Compares the settings of one step in two traces."""

import math
from itertools import repeat
from typing import Literal, NamedTuple

from pytest_fluxperf.explain.model import Setting, Step

# These choose between ways to compute the same update.
_SPEED_ONLY = ("foreach", "fused", "capturable", "differentiable", "threads", "anomaly detection", "NaN checks")


class Change(NamedTuple):
    name: str
    before: Setting
    after: Setting
    effect: Literal["update", "precision", "speed"]

    def __str__(self) -> str:
        return f"{self.name} was {_shown(self.before)} and is {_shown(self.after)}"


def changes_between(before: Step, after: Step, is_exact: bool = True) -> list[Change]:
    """Return the settings that differ. One that only one side has is left out, since a new release may add some."""
    # A rate may have gone through float32. And once the numbers differ, so do the settings that an optimizer adapts.
    changes, tolerance = [], 1e-6 if is_exact else 1e-2
    for name, old in before.settings.items():
        new, key = after.settings.get(name, old), name.rpartition(": ")[2]
        if not _is_same(old, new, tolerance):
            # A platform may have a class of its own for the same optimizer. If it differs, so will the update.
            is_speed = key in _SPEED_ONLY or (
                isinstance(old, str) and key.startswith("optimizer") and _is_alike(old, new)
            )
            effect: Literal["update", "precision"] = "update" if name.startswith("optimizer") else "precision"
            changes.append(Change(name, old, new, "speed" if is_speed else effect))
    return changes


def _is_same(old: Setting, new: Setting, tolerance: float) -> bool:
    if isinstance(old, tuple) and isinstance(new, tuple):
        return len(old) == len(new) and all(map(_is_same, old, new, repeat(tolerance)))
    if isinstance(old, int | float) and isinstance(new, int | float):
        return math.isclose(old, new, rel_tol=tolerance)
    return old == new


def _is_alike(old: str, new: Setting) -> bool:
    """Return whether one name is the other with a prefix, as `NpuFusedAdamW` is."""
    return isinstance(new, str) and (old.endswith(new) or new.endswith(old))


def _shown(value: Setting) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
