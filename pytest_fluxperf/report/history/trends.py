"""A case's nights, and the changes in them, each with its night, commits and versions."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.cases.values import Direction
from pytest_fluxperf.errors import FluxperfError, refuse_newer
from pytest_fluxperf.explain.model import Stored
from pytest_fluxperf.gate.metric_rules import better_by_name
from pytest_fluxperf.report.history.change_points import change_points
from pytest_fluxperf.report.history.drift import with_drifts
from pytest_fluxperf.report.history.failing import present_streak
from pytest_fluxperf.report.history.store import VERSION, History, Night, nights_of
from pytest_fluxperf.report.result import Result
from pytest_fluxperf.wording import shown

TRENDS = "trends.json"
NIGHTS = 90
"""How many runs a run's reports look back on."""
# These metrics get no trend, since they follow from the others or from the length of the run.
_NOT_FOLLOWED = {"step_seconds", "last_loss", "wall_seconds", "last_step"}
_MOST_METRICS = 12


class Onset(Stored):
    """The night on which something began, and the commits and versions that were new then."""

    night: float
    earliest: float
    latest: float
    """With noise, the true night may be anywhere from `earliest` to `latest`. The commits cover all of them."""
    commit_before: str | None
    commit_after: str | None
    changed: list[str]
    dirty: bool = False
    """Whether the tree had uncommitted changes at either of the two commits."""


class Shift(Onset):
    """A change in the level of one metric."""

    id: str
    platform: str
    metric: str
    unit: str
    before: float
    after: float
    better: Direction = None
    drift: bool
    found: float
    nights_ago: int
    """How many runs ago it was found."""
    every_night_passed: bool


class Trend(Stored):
    """The runs of one case on one platform, with the changes that were found in them."""

    id: str
    platform: str
    times: list[int]
    outcomes: list[str]
    commits: list[str | None]
    metrics: dict[str, list[float | None]]
    shifts: list[Shift]
    failing_nights: int = 0
    failing_since: Onset | None = None
    """When the failures began. It is known only if an earlier night was without them."""
    failing_kinds: list[str] = Field(default_factory=list)
    """The kinds of failure that began then, where the case also has older ones."""
    last_without: int | None = None
    """The index of the last run without those failures."""


class _Saved(Stored):
    version: int = VERSION
    cases: list[Trend]


def followed_metrics(nights: Sequence[Night]) -> list[str]:
    """Return the metrics that get a trend, with the speed and the final loss first."""
    names = dict.fromkeys(name for night in reversed(nights) for name in night.metrics if name not in _NOT_FOLLOWED)
    return sorted(names, key=lambda name: (name != "throughput", name != "final_loss"))[:_MOST_METRICS]


def trend_of(nights: Sequence[Night]) -> Trend:
    followed = followed_metrics(nights)
    return Trend(
        id=nights[-1].id,
        platform=nights[-1].platform,
        times=[int(night.started) for night in nights],
        outcomes=[night.outcome for night in nights],
        commits=[night.commit and night.commit[:10] for night in nights],
        metrics={name: [night.metrics.get(name) for night in nights] for name in followed},
        shifts=[shift for name in followed for shift in _shifts(nights, name)],
        **_failing_fields(nights),
    )


def trends_of(results: Sequence[Result], history: History) -> dict[str, Trend]:
    """Return each case's trend up to this run, whether or not the history holds this run."""
    trends = {}
    for night in nights_of(results):
        # Thousands of parts may pass with no figure to follow.
        if night.outcome == "failed" or night.metrics.keys() - _NOT_FOLLOWED:
            trends[night.id] = trend_of([*history.nights(night.id, night.platform, night.started, NIGHTS - 1), night])
    return trends


def write_trends(output: Path, trends: Mapping[str, Trend]) -> None:
    """Save the trends, so that the reports can be made again without the history."""
    write_atomically(output / TRENDS, _Saved(cases=list(trends.values())).model_dump_json() + "\n")


def read_trends(output: Path) -> dict[str, Trend]:
    path = output / TRENDS
    try:
        saved = _Saved.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValidationError) as error:
        raise FluxperfError(f"{shown(path)} is damaged; delete it, or name the history with --history") from error
    refuse_newer(path, saved.version, VERSION)
    return {trend.id: trend for trend in saved.cases}


def direction_of(nights: Sequence[Night], metric: str) -> Direction:
    """Return the direction that the gate used in the metric's latest run. If none is stored, guess it by name."""
    latest = next(night for night in reversed(nights) if metric in night.metrics)
    directions: dict[str, Direction] = json.loads(latest.directions)
    return directions.get(metric, better_by_name(metric))


def _failing_fields(nights: Sequence[Night]) -> dict[str, Any]:
    if not (streak := present_streak(nights)):
        return {}
    good, first = streak.last_without, streak.first
    return {
        "failing_nights": streak.runs,
        "failing_since": None if good is None else _onset(nights, good, first, first, first),
        "failing_kinds": [] if ",".join(streak.kinds) == nights[-1].failures else streak.kinds,
        "last_without": good,
    }


def _shifts(every: Sequence[Night], metric: str) -> Iterator[Shift]:
    nights = [night for night in every if metric in night.metrics]
    values = [night.metrics[metric] for night in nights]
    better = direction_of(nights, metric)
    points = change_points(values, better)
    for point in with_drifts(values, points):
        yield Shift(
            **dict(_onset(nights, point.earliest - 1, point.earliest, point.index, point.latest)),
            id=nights[-1].id,
            platform=nights[-1].platform,
            metric=metric,
            unit=nights[point.index].unit,
            before=point.before,
            after=point.after,
            better=better,
            drift=point.drift,
            found=nights[point.found].started,
            nights_ago=len(nights) - 1 - point.found,
            every_night_passed=all(night.outcome == "passed" for night in nights[point.index :]),
        )


def _onset(nights: Sequence[Night], last_before: int, earliest: int, index: int, latest: int) -> Onset:
    before, after = nights[last_before], nights[latest]
    old, new = json.loads(before.versions), json.loads(after.versions)
    # A case that got no lease knows no versions, which is no change in them.
    names = [name for name in {**old, **new} if old.get(name) != new.get(name)] if old and new else []
    changed = [f"{name} {old.get(name, 'none')} -> {new.get(name, 'none')}" for name in names]
    if before.recipe and after.recipe and before.recipe != after.recipe:
        changed.append("the case's settings")
    if before.ran_on and after.ran_on and before.ran_on != after.ran_on:
        changed.append(f"platform {before.ran_on} -> {after.ran_on}")
    return Onset(
        night=nights[index].started,
        earliest=nights[earliest].started,
        latest=after.started,
        commit_before=before.commit,
        commit_after=after.commit,
        changed=changed,
        dirty=before.dirty or after.dirty,
    )
