"""Checks, and the verdict that checks and faults add up to."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from pytest_fluxperf.errors import Failure, Fault


@dataclass(frozen=True)
class Check:
    """One comparison with the baseline."""

    metric: str
    measured: float | None
    baseline: float | None
    limit: float | None
    """The bound that the measured value is nearer to."""
    passed: bool
    failure: Failure
    """The kind of failure that the case gets if this check fails."""
    lowest: float | None = None
    highest: float | None = None
    allowed: str = ""
    """The tolerance, in words."""
    step: int | None = None
    """For a curve, the first step that left the band."""
    detail: str = ""
    headline: str = ""
    """What to say if it fails, where the usual words for its metric do not fit."""

    def with_measured(self, measured: float) -> "Check":
        """Return this check with the same limits and another measured value."""
        lowest = -math.inf if self.lowest is None else self.lowest
        highest = math.inf if self.highest is None else self.highest
        limit = self.lowest if abs(measured - lowest) < abs(measured - highest) else self.highest
        # Written so that NaN and infinity fail.
        passed = lowest <= measured <= highest and math.isfinite(measured)
        return replace(self, measured=measured, limit=self.lowest if limit is None else limit, passed=passed)


@dataclass(frozen=True)
class Verdict:
    """The gate's judgement of a run."""

    faults: tuple[Fault, ...] = ()
    checks: tuple[Check, ...] = ()
    not_gated: Mapping[str, str] = field(default_factory=dict)
    """The reason why a metric was measured and not checked, by its name."""
    warnings: tuple[str, ...] = ()
    complete: bool = True
    """The run was sound and covered its baseline, so its figures count."""
    partial: bool = False
    """The run was resumed or shortened. It has only some of its case's steps, so it cannot become the baseline."""

    @property
    def failures(self) -> list[Failure]:
        failed = (check.failure for check in self.checks if not check.passed)
        return list(dict.fromkeys([*(fault.failure for fault in self.faults), *failed]))
