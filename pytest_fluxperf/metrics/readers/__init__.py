"""The log readers, and what a reader of your own is made of."""

from pytest_fluxperf.metrics.parsing.fields import number
from pytest_fluxperf.metrics.readers._base import Reader, Step

__all__ = ["Reader", "Step", "number"]
