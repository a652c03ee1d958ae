"""The log readers, and the public names for writing a reader of your own."""

from pytest_fluxperf.metrics.parsing.fields import number
from pytest_fluxperf.metrics.readers._base import Reader, Step

__all__ = ["Reader", "Step", "number"]
