"""Measures how much of an update is lost by rounding to the output's data type."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

_MAX_LOST_SHARE = 0.5


@dataclass(frozen=True)
class Rounding:
    """Sums of squares over one tensor, or over a sample of its rows."""

    update: float = 0.0
    error: float = 0.0

    def __add__(self, other: "Rounding") -> "Rounding":
        return Rounding(self.update + other.update, self.error + other.error)

    @property
    def lost(self) -> float:
        """Return the size of the rounding error divided by that of the update. It is 1 if the whole update is lost."""
        return math.sqrt(self.error / self.update) if self.update else 0.0


def overall(roundings: Sequence[Rounding]) -> Rounding:
    return sum((rounding for rounding in roundings if rounding.update), Rounding())


def rounding_warning(roundings: Sequence[Rounding], dtype: str) -> str | None:
    moved = [rounding for rounding in roundings if rounding.update]
    mostly_lost = sum(rounding.lost > _MAX_LOST_SHARE for rounding in moved)
    if not moved:
        return "the adapter changes no weight, so the output equals the base; it is untrained, or its strength is 0"
    # One large change, such as a layer that was trained in full, must not hide that all the others are lost.
    if overall(moved).lost > _MAX_LOST_SHARE or mostly_lost > len(moved) * _MAX_LOST_SHARE:
        finer = "--dtype float16 or float32" if dtype == "bfloat16" else "--dtype float32"
        return (
            f"rounding to {dtype} loses most of the update: its error is over half of the update in {mostly_lost} of "
            f"{len(moved)} tensors, and {overall(moved).lost:.0%} of it overall; use {finer}, or ship the adapter"
        )
    return None
