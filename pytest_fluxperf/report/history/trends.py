"""A case's nights, and the changes in them, each with its night, commits and versions."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from pydantic import ValidationError

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.cases.document import shown
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.report.history.change_points import change_points
from pytest_fluxperf.report.history.drift import with_drifts
from pytest_fluxperf.report.history.store import VERSION, History, Night, nights_of
from pytest_fluxperf.report.result import Data, Result

TRENDS = "trends.json"
NIGHTS = 90
"""How far a run's reports look back."""
# These follow from the others, or from how long the run is.
_NOT_FOLLOWED = {"step_seconds", "last_loss", "wall_seconds", "last_step"}
_MOST_METRICS = 12


class Onset(Data):
    """When something began, and what was new then."""

    night: float
    earliest: float
    latest: float
    """Noise may leave the night in doubt between these two. The commits and versions cover them all."""
    commit_before: str | None
    commit_after: str | None
    changed: list[str]


class Shift(Onset):
    id: str
    platform: str
    metric: str
    unit: str
    before: float
    after: float
    drift: bool
    found: float
    nights_ago: int
    """Since it was found."""
    every_night_passed: bool


class Trend(Data):
    id: str
    platform: str
    times: list[int]
    outcomes: list[str]
    commits: list[str | None]
    metrics: dict[str, list[float | None]]
    shifts: list[Shift]
    failing_nights: int = 0
    failing_since: Onset | None = None
    """Known only if a night before them passed."""


class _Saved(Data):
    version: int = VERSION
    cases: list[Trend]


def trend_of(nights: Sequence[Night]) -> Trend:
    names = dict.fromkeys(name for night in reversed(nights) for name in night.metrics if name not in _NOT_FOLLOWED)
    followed = sorted(names, key=lambda name: (name != "throughput", name != "final_loss"))[:_MOST_METRICS]
    failing = len(list(takewhile(lambda night: night.outcome == "failed", reversed(nights))))
    first = len(nights) - failing
    return Trend(
        id=nights[-1].id,
        platform=nights[-1].platform,
        times=[int(night.started) for night in nights],
        outcomes=[night.outcome for night in nights],
        commits=[night.commit and night.commit[:10] for night in nights],
        metrics={name: [night.metrics.get(name) for night in nights] for name in followed},
        shifts=[shift for name in followed for shift in _shifts(nights, name)],
        failing_nights=failing,
        failing_since=_onset(nights, first, first, first) if failing and first else None,
    )


def trends_of(results: Sequence[Result], history: History) -> dict[str, Trend]:
    """Each case's trend up to this run, whether or not the history holds this run."""
    trends = {}
    for night in nights_of(results):
        # Thousands of parts may pass with no figure to follow.
        if night.outcome == "failed" or night.metrics.keys() - _NOT_FOLLOWED:
            trends[night.id] = trend_of([*history.nights(night.id, night.platform, night.started, NIGHTS - 1), night])
    return trends


def write_trends(output: Path, trends: Mapping[str, Trend]) -> None:
    """So that the reports can be made again where the history is not at hand."""
    write_atomically(output / TRENDS, _Saved(cases=list(trends.values())).model_dump_json() + "\n")


def read_trends(output: Path) -> dict[str, Trend]:
    path = output / TRENDS
    try:
        saved = _Saved.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValidationError) as error:
        raise FluxperfError(f"{shown(path)} is damaged; delete it, or name the history with --history") from error
    if saved.version > VERSION:
        raise FluxperfError(f"{shown(path)} has version {saved.version}, newer than this fluxperf; upgrade it")
    return {trend.id: trend for trend in saved.cases}


def higher_is_better(metric: str) -> bool:
    """By its name. What is no rate or score is a loss, a time or a size."""
    return metric.endswith(("throughput", "per_s", "per_sec", "per_second", "ips", "fps", "tps", "flops", "accuracy"))


def _shifts(every: Sequence[Night], metric: str) -> Iterator[Shift]:
    nights = [night for night in every if metric in night.metrics]
    values = [night.metrics[metric] for night in nights]
    points = change_points(values, higher_is_better(metric))
    for point in with_drifts(values, points):
        yield Shift(
            **dict(_onset(nights, point.index, point.earliest, point.latest)),
            id=nights[-1].id,
            platform=nights[-1].platform,
            metric=metric,
            unit=nights[point.index].unit,
            before=point.before,
            after=point.after,
            drift=point.drift,
            found=nights[point.found].started,
            nights_ago=len(nights) - 1 - point.found,
            every_night_passed=all(night.outcome == "passed" for night in nights[point.index :]),
        )


def _onset(nights: Sequence[Night], index: int, earliest: int, latest: int) -> Onset:
    before, after = nights[earliest - 1], nights[latest]
    old, new = json.loads(before.versions), json.loads(after.versions)
    # A case that got no lease knows no versions, which is no change in them.
    names = [name for name in {**old, **new} if old.get(name) != new.get(name)] if old and new else []
    changed = [f"{name} {old.get(name, 'none')} -> {new.get(name, 'none')}" for name in names]
    if before.recipe and after.recipe and before.recipe != after.recipe:
        changed.append("the case's settings")
    return Onset(
        night=nights[index].started,
        earliest=nights[earliest].started,
        latest=after.started,
        commit_before=before.commit,
        commit_after=after.commit,
        changed=changed,
    )
