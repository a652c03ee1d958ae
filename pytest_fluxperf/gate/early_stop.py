"""Stops a run early once its steps so far show that it has failed."""

import math
import time

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.gate.baselines.model import Figures
from pytest_fluxperf.gate.curve import Band, CurveComparison
from pytest_fluxperf.gate.faults.soundness import wrong_devices
from pytest_fluxperf.launch.executor import Lease, Stop
from pytest_fluxperf.metrics.readings import Readings, Series

# A loss has gone for good once it has stayed so for this many reports and steps.
_REPORTS = 4
_STEPS = 20
# A run that is over within this many seconds is judged whole, and not by where a race left it.
_PATIENCE = 1.0


class EarlyStop:
    """Gives a reason to stop a run that has failed already. Stopping early therefore never changes a verdict."""

    def __init__(self, case: Case, lease: Lease, figures: Figures | None) -> None:
        self._case, self._lease = case, lease
        self._curve = figures.curves.get("loss") if figures else None
        self._comparison: CurveComparison | None = None
        self._rewinds = 0
        self._first_seen: float | None = None

    def __call__(self, readings: Readings) -> Stop | None:
        if readings.last_step is None:
            return None
        self._first_seen = self._first_seen or time.monotonic()
        if time.monotonic() - self._first_seen < _PATIENCE:
            return None
        if wrong_devices(self._case, self._lease, readings):
            return "wrong-devices"
        loss = readings.series.get("loss", Series())
        if _stays_non_finite(loss):
            return "non-finite"
        return "loss" if loss and self._has_left(loss, readings.rewinds) else None

    def _has_left(self, loss: Series, rewinds: int) -> bool:
        tolerance = self._case.tolerance_for("loss")
        if not (self._curve and tolerance):
            return False
        if self._comparison is None or rewinds != self._rewinds:
            self._comparison, self._rewinds = CurveComparison(self._curve, Band.around(self._curve, tolerance)), rewinds
        # Not the newest value: a bar shows each step with the loss of the one before, at first.
        self._comparison.follow(loss, loss.steps[-1] - 1)
        outside = self._comparison.outside
        lasting = len(outside) >= _REPORTS and outside[-1].step - outside[0].first + 1 >= _STEPS
        # A run that is all but over may as well finish, so that it can be accepted.
        return bool(self._comparison.left_at) and lasting and loss.steps[-1] < self._curve.points[-1][0]


def _stays_non_finite(loss: Series) -> bool:
    last = loss.values[-(_REPORTS + 1) :]
    return len(last) > _REPORTS and not any(map(math.isfinite, last))
