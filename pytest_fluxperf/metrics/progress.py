"""Describes a run's progress in one line."""

from statistics import median

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.workload import unit_of
from pytest_fluxperf.metrics.readings import Readings
from pytest_fluxperf.wording import duration, number

_RECENT = 15


def progress_text(case: Case, readings: Readings, end: int | None) -> str:
    """Return the step, the speed, the loss and the time that is left until step `end`."""
    step, series = readings.last_step, readings.series
    if step is None:
        return "running"
    parts = [f"step {step}/{end}" if end else f"step {step}"]
    # The median, so that the slow first step does not promise a run of days.
    seconds = median(series["seconds"].values[-_RECENT:]) if series.get("seconds") else 0.0
    if seconds > 0:
        samples = series["samples"].values[-1] if series.get("samples") else case.samples_per_step
        parts.append(f"{number(samples / seconds)} {unit_of(case)}")
    if series.get("loss"):
        parts.append(f"loss {number(series['loss'].values[-1])}")
    if end and end > step and seconds > 0:
        parts.append(f"{duration((end - step) * seconds)} left")
    return ", ".join(parts)
