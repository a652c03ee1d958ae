"""The values that each chart is drawn from."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pytest_fluxperf.explain.explanation import Explanation
from pytest_fluxperf.report.history.trends import Trend
from pytest_fluxperf.report.html.rendering import anchor
from pytest_fluxperf.report.overview import date_and_time
from pytest_fluxperf.report.result import AttemptResult, Result
from pytest_fluxperf.report.text import label

_MOST_BARS = 8


class Chart(NamedTuple):
    kind: str
    caption: str
    data: str
    """The JSON from which page.js draws the chart, once it comes into view."""


def charts_of(result: Result, trend: Trend | None) -> Iterator[Chart]:
    """Yield a result's charts: its rounds, its curves, its step times and its trends."""
    if (comparison := result.comparison) and comparison.changes:
        fields = comparison.model_dump(include={"verdict", "change", "low", "high", "resolve", "changes"})
        yield _chart("rounds", f"speed against {comparison.against}, in each round", fields)
    if plots := result.plots:
        other = result.compared_with
        band = "the baseline's band" if other == "baseline" else f"the band of {other}"
        for name, curve in plots.curves.items():
            values = {"points": _columns(curve.points), "band": _columns(curve.band), "firstBad": curve.first_bad}
            yield _chart(
                "curve", f"{name} over {band}" if curve.band else name, {**values, "names": ("this run", other)}
            )
        if plots.step_times:
            times = {"points": _columns(plots.step_times), "window": plots.window, "stalls": _columns(plots.stalls)}
            yield _chart("steps", "seconds a step", times)
    if trend and len(trend.times) > 1:
        shifted = {shift.metric for shift in trend.shifts} | {c.metric for c in result.checks if not c.passed}
        for metric in [metric for metric in trend.metrics if metric in shifted] or list(trend.metrics)[:1]:
            caption = f"{label(metric, result.unit)} over the last {len(trend.times)} runs"
            yield _chart("trend", caption, _trend(result, trend, metric))


def explanation_charts(explanation: Explanation, before: str, after: str = "this run") -> Iterator[Chart]:
    """Yield the charts of what has grown, of the phases of a step, and of the distances between the tensors."""
    grown = {one.name: (one.seconds_before, one.seconds_after) for one in explanation.speed[:_MOST_BARS]}
    phases = "the phases of a traced step, with a change in the whole host taken out"
    for caption, seconds in (("what has grown", grown), (phases, explanation.split)):
        if bars := [(name, 1000 * old, 1000 * new) for name, (old, new) in seconds.items() if old or new]:
            yield _chart("bars", caption, {"bars": _columns(bars), "names": (before, after)})
    if any(point.distance for point in explanation.distances):
        points = _columns([(point.name, point.distance, point.limit) for point in explanation.distances])
        yield _chart("distances", "each tensor's distance, in the order of training", points)


def device_chart(result: Result) -> Chart | None:
    """Return the chart of the samples of a result's devices, or None if it has none."""
    if not (result.plots and (devices := result.plots.devices)):
        return None
    which = "the devices" if len(devices) >= result.device_count else f"{len(devices)} of {result.device_count} devices"
    return _chart("devices", f"{which} during the run", [device.model_dump() for device in devices])


def timeline(results: Sequence[Result]) -> Chart | None:
    """Return the chart of which case held which device and when, or None if no case ran."""
    runs = sorted(((a, result) for result in results for a in result.attempts), key=lambda run: run[0].started)
    if not runs:
        return None
    start = runs[0][0].started
    lanes = sorted({lane for attempt, result in runs for lane in _lanes(attempt, result)})
    places = {lane: place for place, lane in enumerate(lanes)}
    bars: list[dict[str, Any]] = []
    latest: dict[int, dict[str, Any]] = {}
    for attempt, result in runs:
        since = round(attempt.started - start, 3)
        shared = result.part is not None and result.outcome == "passed"
        name, until = result.case if shared else result.id, round(since + result.seconds_of(attempt), 3)
        for lane, count in _adjacent(sorted(places[lane] for lane in _lanes(attempt, result))):
            # The parts that pass in a row make one bar.
            if shared and (bar := latest.get(lane)) and (bar["name"], bar["lanes"]) == (name, count):
                bar["until"] = until
                continue
            latest[lane] = {"name": name, "anchor": anchor(name), "outcome": result.outcome}
            latest[lane].update(since=since, until=until, lane=lane, lanes=count)
            bars.append(latest[lane])
    several = len({host for host, _, _ in lanes}) > 1
    names = [f"{f'{host} ' if several else ''}{accelerator} {device}" for host, accelerator, device in lanes]
    return _chart("timeline", f"each device's runs, from {date_and_time(start)}", {"lanes": names, "bars": bars})


def _chart(kind: str, caption: str, data: object) -> Chart:
    return Chart(kind, caption, json.dumps(data, separators=(",", ":")))


def _trend(result: Result, trend: Trend, metric: str) -> dict[str, object]:
    check = next((check for check in result.checks if check.metric == metric), None)
    return {
        "times": trend.times,
        "values": [value and float(f"{value:.6g}") for value in trend.metrics[metric]],
        "commits": trend.commits,
        "failed": [index for index, outcome in enumerate(trend.outcomes) if outcome == "failed"],
        "limit": check and check.limit,
        "shifts": [
            shift.model_dump(include={"night", "latest", "before", "after", "drift"})
            for shift in trend.shifts
            if shift.metric == metric
        ],
    }


def _lanes(attempt: AttemptResult, result: Result) -> Iterator[tuple[str, str, int]]:
    """Yield the host, accelerator and id of each device of an attempt. Every host has the same number of them."""
    hosts = attempt.hosts or [""]
    for index, device in enumerate(attempt.devices):
        yield hosts[index * len(hosts) // len(attempt.devices)], result.accelerator or "device", device


def _adjacent(places: Sequence[int]) -> list[list[int]]:
    """Group consecutive numbers, and return the first number and the length of each group."""
    stretches: list[list[int]] = []
    for place in places:
        if stretches and sum(stretches[-1]) == place:
            stretches[-1][1] += 1
        else:
            stretches.append([place, 1])
    return stretches


def _columns(rows: Sequence[tuple[object, ...]]) -> list[tuple[object, ...]]:
    return list(zip(*rows, strict=True))
