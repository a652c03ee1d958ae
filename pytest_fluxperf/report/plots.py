"""Reduces a run's series to the few hundred points that a chart can show."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.devices.sampling.records import Sample
from pytest_fluxperf.gate.attempts import Attempt
from pytest_fluxperf.gate.baselines.model import Curve
from pytest_fluxperf.gate.curve import Band, CurveComparison, Pair, curve_of, level
from pytest_fluxperf.gate.metric_rules import rules_for
from pytest_fluxperf.metrics.device_samples import DeviceSamples, DeviceSeries
from pytest_fluxperf.metrics.readings import Series
from pytest_fluxperf.report.result import CurvePlot, DevicePlot, Plots

_MOST_SPANS = 200
_MOST_CURVES = 6
_MOST_DEVICE_SPANS = 60
_MOST_DEVICES = 16


def plots_of(case: Case, attempt: Attempt) -> Plots | None:
    run, figures = attempt.run.measurement, attempt.match.figures
    devices = device_plots(attempt.run.device_samples) if attempt.run.device_samples else []
    if not run.series:
        return Plots(devices=devices) if devices else None
    recorded = figures.curves if figures else {}
    tolerances = {name: rule.tolerance for name, rule in rules_for(case, recorded.keys() - {"loss"}).items()}
    left_at = {check.metric: check.step for check in attempt.verdict.checks if check.step is not None}
    curves = {}
    for name, tolerance in list({"loss": case.tolerance_for("loss"), **tolerances}.items())[:_MOST_CURVES]:
        if series := run.series.get(name):
            curve = recorded.get(name)
            band = Band.around(curve, tolerance) if tolerance else None
            first_bad = left_at.get(f"{name}_curve", run.first_non_finite if name == "loss" else None)
            curves[name] = _curve_plot(series, curve, band, first_bad)
    seconds = run.series.get("seconds", Series())
    return Plots(
        curves=curves,
        step_times=_extremes(seconds),
        window=run.speed.window if run.speed else None,
        stalls=[(step, _rounded(seconds.at(step) or 0.0)) for step in (run.speed.set_aside if run.speed else ())],
        devices=devices,
    )


def device_plots(samples: DeviceSamples) -> list[DevicePlot]:
    """Return the plots of a run's devices. Of very many devices, those that were throttled or shared come first."""
    # A single sample is from the moment at which the run began.
    plots = [_device_plot(device) for device in samples.devices if len(device.samples) > 1]
    if len(plots) > _MOST_DEVICES:
        plots.sort(key=lambda plot: -len(plot.throttled + plot.shared))
    return plots[:_MOST_DEVICES]


class _ComparedPoints(CurveComparison):
    """A comparison that keeps the points it is given, so that the chart shows what the gate judged."""

    def __init__(self, curve: Curve, band: Band) -> None:
        super().__init__(curve, band)
        self.points: list[tuple[int, float]] = []

    def take(self, pair: Pair) -> None:
        self.points.append((pair.step, pair.measured))


def _curve_plot(series: Series, curve: Curve | None, band: Band | None, first_bad: int | None) -> CurvePlot:
    points: list[tuple[int, float]] = []
    if curve and band:
        comparison = _ComparedPoints(curve, band)
        comparison.follow(series)
        points = comparison.points
    if len(points) < 2 and (own := curve_of(series)):
        points = [(point[0], level(point)) for point in own.points]
    recorded = [(point[0], level(point)) for point in curve.points] if curve else []
    return CurvePlot(
        points=[(step, _rounded(value) if math.isfinite(value) else None) for step, value in points],
        band=[(step, _rounded(value), _rounded(band.width(value), 3) if band else 0.0) for step, value in recorded],
        first_bad=first_bad,
    )


def _extremes(seconds: Series) -> list[tuple[int, float]]:
    """Return the quickest and the slowest step of each span of steps. A mean would hide the stalls."""
    span = 1
    while len(seconds) > span * _MOST_SPANS:
        span *= 2
    points = []
    for start in range(0, len(seconds), span):
        times = seconds.values[start : start + span]
        for offset in sorted({times.index(min(times)), times.index(max(times))}):
            points.append((seconds.steps[start + offset], _rounded(times[offset], 4)))
    return points


def _device_plot(device: DeviceSeries) -> DevicePlot:
    """Reduce each span of samples to its mean use, and to the worst of each other value."""
    length = math.ceil(len(device.samples) / _MOST_DEVICE_SPANS)
    spans = [device.samples[start : start + length] for start in range(0, len(device.samples), length)]

    def reduced(
        value_of: Callable[[Sample], float | None], choose: Callable[[Sequence[float]], float]
    ) -> list[float | None]:
        known = ([value for value in map(value_of, span) if value is not None] for span in spans)
        return [_rounded(choose(values), 4) if values else None for values in known]

    return DevicePlot(
        name=device.name,
        seconds=[round(span[0].time - device.started, 1) for span in spans],
        use_percent=reduced(lambda sample: sample.use_percent, fmean),
        memory_gb=reduced(lambda sample: sample.memory_mb and sample.memory_mb * 2**20 / 1e9, max),
        clock_mhz=reduced(lambda sample: sample.clock_mhz, min),
        temperature_c=reduced(lambda sample: sample.temperature_c, max),
        throttled=[place for place, span in enumerate(spans) if any(sample.throttled for sample in span)],
        shared=[place for place, span in enumerate(spans) if any(sample.strangers for sample in span)],
    )


def _rounded(value: float, digits: int = 7) -> float:
    return float(f"{value:.{digits}g}")
