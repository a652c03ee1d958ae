"""Works out the figures of one run from its readings."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import itemgetter
from typing import Any

from pytest_fluxperf.cases.schema import Measure
from pytest_fluxperf.metrics.method import CURRENT, Method
from pytest_fluxperf.metrics.readings import ItemStatus, Readings, SelfCheck, Series
from pytest_fluxperf.metrics.speed import Speed, mean_rate, speed_of

LONGEST_TAIL = 20


@dataclass(frozen=True)
class Measurement:
    """The figures of one run. A figure that is not known is None."""

    method: Method
    steps: Sequence[int]
    """Every step that was reported."""
    has_gaps_by_design: bool
    resolution: float
    first_step: int | None
    last_step: int | None
    interval: int
    """How many steps lie between two reports, where that is regular. Otherwise 1."""
    total: int | None
    speed: Speed | None
    last_loss: float | None
    final_loss: float | None
    tail: int
    """How many steps at the end the final loss is taken over."""
    non_finite_loss: tuple[int, float] | None
    """The first step whose loss was NaN or infinite, and that loss."""
    peak_memory_bytes: int | None
    series: Mapping[str, Series]
    world_size: int | None
    device: str | None
    uuids: Sequence[str]
    metrics: Mapping[str, float]
    outputs: Mapping[str, str]
    checks: Mapping[str, SelfCheck]
    item_statuses: Mapping[str, ItemStatus]
    problems: Sequence[str]
    warnings: Sequence[str]
    weight_reports: Sequence[Mapping[str, Any]]

    @property
    def first_non_finite(self) -> int | None:
        return self.non_finite_loss[0] if self.non_finite_loss else None

    @property
    def throughput(self) -> float | None:
        return self.speed.throughput if self.speed else None

    def reached(self, step: int) -> bool:
        """Return whether the run got to `step`, as far as its way of counting and logging can show."""
        if self.last_step is None:
            return False
        # A script that counts from 0 ends one short, and one that logs every tenth step up to nine short.
        return self.last_step + (self.first_step == 0) + self.interval > step


def measure(
    readings: Readings, how: Measure, samples_per_step: float, up_to: int | None = None, method: Method = CURRENT
) -> Measurement:
    """Work out a run's figures. Steps after `up_to` do not count, since a stopped run goes on for a moment."""
    steps = readings.steps
    end = math.inf if up_to is None else up_to
    series = {name: kept for name, whole in readings.series.items() if (kept := whole.between(0, end))}
    timed = readings.series.get("seconds")
    if up_to is not None and timed and timed.steps[-1] > up_to and timed.at(up_to) is None:
        # An entry stands for the steps before it, so the first one past the end has their time.
        before = timed.between(0, up_to)
        series["seconds"] = Series([*before.steps, up_to], [*before.values, timed.values[len(before)]])
    loss, memory = series.get("loss", Series()), series.get("peak_memory_bytes")
    tail = how.tail or _tail(loss, method)
    not_finite = [_first_not_finite(loss), readings.non_finite_loss]
    unreadable = bool(loss) and loss.steps[-1] < (readings.unreadable_loss or 0) <= end
    peak = max(memory.values) if memory else readings.metrics.get("peak_memory_bytes")
    return Measurement(
        method=Method(version=method.version, reader=readings.reader),
        steps=steps if up_to is None else steps[: bisect_right(steps, up_to)],
        has_gaps_by_design=readings.has_gaps_by_design,
        resolution=readings.resolution,
        first_step=steps[0] if steps else None,
        last_step=int(min(steps[-1], end)) if steps else None,
        # A bar skips steps at no fixed interval, and always shows its last step.
        interval=1 if readings.printed_rates else _interval(steps[-4:]),
        total=readings.total,
        speed=_speed(readings, series, how, samples_per_step),
        last_loss=loss.values[-1] if loss and not unreadable else None,
        final_loss=mean(loss.values[bisect_right(loss.steps, loss.steps[-1] - tail) :]) if loss else None,
        tail=tail,
        non_finite_loss=min((pair for pair in not_finite if pair and pair[0] <= end), key=itemgetter(0), default=None),
        peak_memory_bytes=int(peak) if peak and math.isfinite(peak) else None,
        series=series,
        world_size=readings.world_size,
        device=readings.device,
        uuids=readings.uuids,
        metrics={name: value for name, value in readings.metrics.items() if name != "peak_memory_bytes"},
        outputs=readings.outputs,
        checks=readings.checks,
        item_statuses=readings.item_statuses,
        problems=readings.problems,
        warnings=readings.warnings,
        weight_reports=readings.weight_reports,
    )


def mean(values: Sequence[float]) -> float:
    """Return the mean, which is the same on every Python. It is NaN where `fsum` would raise an error."""
    try:
        return math.fsum(values) / len(values)
    except (ValueError, OverflowError):
        return math.nan


def _first_not_finite(series: Series) -> tuple[int, float] | None:
    # The sum is far quicker than the search, and nearly always finite.
    if math.isfinite(sum(series.values)):
        return None
    return next((pair for pair in zip(series.steps, series.values, strict=True) if not math.isfinite(pair[1])), None)


def _tail(loss: Series, method: Method) -> int:
    """Return over how many steps the final loss is taken: a tenth of the training, and at most 20."""
    if not loss:
        return 1
    # A resumed run must get the same number as the unbroken run. The first release counted the reported steps only.
    first = loss.steps[0] if method.version == 1 else min(loss.steps[0], 1)
    return min(max((loss.steps[-1] - first + 1) // 10, 1), LONGEST_TAIL)


def _interval(last: Sequence[int]) -> int:
    """Return the number of steps between the last few reports if that is regular, and otherwise 1."""
    # Many scripts log step 1 as well as every tenth.
    later = [step for step in last if step > 1]
    gaps = {after - before for before, after in pairwise(later)}
    if len(later) == 1:
        return later[0] if later[0] in (5, 10, 20, 25, 50, 100) else 1
    gap = gaps.pop() if len(gaps) == 1 else 1
    return gap if len(later) > 2 or (later and later[-1] % gap == 0) else 1


def _speed(readings: Readings, series: Mapping[str, Series], how: Measure, samples_per_step: float) -> Speed | None:
    seconds = series.get("seconds", Series())
    if how.estimator == "mean-rate":
        rates = readings.printed_rates or [1 / time for time in seconds.values if time > 0]
        return mean_rate(rates, samples_per_step, how.window)
    return speed_of(seconds, samples_per_step, how.window, series.get("samples"), readings.resolution)
