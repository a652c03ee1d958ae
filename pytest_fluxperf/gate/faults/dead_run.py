"""Recognises a training that has died while its loss still looks like a number.

The Hugging Face Trainer prints 0 for a loss that is NaN, and Megatron-LM prints no loss at all. Both still print the
gradient norm.
"""

import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import groupby, takewhile

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.errors import Fault
from pytest_fluxperf.gate.faults.holes import MOST_LAST_OVERFLOWS
from pytest_fluxperf.metrics.measurement import Measurement

_GRADIENT_NORM = re.compile(r"(?:^|[_/])(?:grad(?:ient)?s?[_/]?norm|gnorm)$", re.IGNORECASE)
# Below this, float32 itself may round a loss to 0.
_TINY = 1e-6


def is_gradient_norm(name: str) -> bool:
    return bool(_GRADIENT_NORM.search(name))


def dead_run(run: Measurement) -> Fault | None:
    """Return a fault if a run for which there is no case has died. Its loss may have been scaled."""
    return _dead_gradients(run, may_overflow=True) or _zero_loss(run)


def dead_gradients(case: Case, run: Measurement) -> Fault | None:
    """Return a fault if a gradient norm stays non-finite to the end of the run."""
    return _dead_gradients(run, may_overflow=case.precision in ("fp16", "fp8"))


def zero_loss(case: Case, run: Measurement) -> Fault | None:
    """Return a fault if the loss is exactly 0 from some step on, and did not get there by converging."""
    return _zero_loss(run) if case.tolerance_for("loss") else None


def _dead_gradients(run: Measurement, may_overflow: bool) -> Fault | None:
    scales = run.series["loss_scale"].values if "loss_scale" in run.series else ()
    is_scaled = may_overflow or any(scale > 1 for scale in scales[-MOST_LAST_OVERFLOWS - 2 :])
    for name, norms in run.series.items():
        count = _count_at_the_end(norms.values, lambda norm: not math.isfinite(norm))
        if not (count and is_gradient_norm(name)):
            continue
        first = norms.steps[-count]
        # A loss scaler overflows now and then by design, but not in several reports that lie far apart.
        is_chance = count <= MOST_LAST_OVERFLOWS and norms.steps[-1] - first < 20 and count < len(norms)
        if not (is_scaled and is_chance):
            detail = "The weights are probably no longer finite, whatever loss the log shows."
            return Fault("non-finite", f"{name} is {norms.values[-1]} from step {first} to the end", detail)
    return None


def _zero_loss(run: Measurement) -> Fault | None:
    loss = run.series.get("loss")
    count = _count_at_the_end(loss.values, lambda value: value == 0) if loss else 0
    if not (loss and count) or (count < len(loss) and _is_healthy_zero(loss.values[:-count], count)):
        return None
    return Fault(
        "non-finite",
        f"the loss is exactly 0 from step {loss.steps[-count]} on",
        "Some trainers print 0 for a loss that is NaN. If this loss really is 0, set 'tolerance: {loss: off}'.",
    )


def _is_healthy_zero(earlier: Sequence[float], count: int) -> bool:
    # Some losses are 0 for an easy batch, and the last batches may be easy too.
    zeros = max((len(list(group)) for is_zero, group in groupby(earlier, lambda v: v == 0) if is_zero), default=0)
    if count <= 1 + 3 * zeros:
        return True
    last = [abs(value) for value in earlier[-5:] if value]
    if not all(map(math.isfinite, last)):
        return False
    digit = 10.0 ** min(int(Decimal(repr(value)).normalize().as_tuple().exponent) for value in last)
    # Where the loss would have been next, had it gone on falling as fast as it did.
    expected = min(*last[-3:], last[-1] ** 2 / last[-2:][0])
    return expected <= _TINY or expected <= min(10 * digit, max(map(abs, earlier)) / 20)


def _count_at_the_end(values: Sequence[float], matches: Callable[[float], bool]) -> int:
    return sum(1 for _ in takewhile(matches, reversed(values)))
