"""Puts what the history has found into words."""

import time
from collections.abc import Iterable, Mapping

from pytest_fluxperf.report.history.trends import Onset, Shift, Trend
from pytest_fluxperf.report.overview import UNCOMMITTED
from pytest_fluxperf.report.text import figure, label
from pytest_fluxperf.wording import counted

_RECENT_NIGHTS = 30
_WEEK = 7 * 24 * 3600


def recent_shifts(trends: Iterable[Trend]) -> list[Shift]:
    """Return the changes that were found in the last 30 runs, the largest first."""
    shifts = (shift for trend in trends for shift in trend.shifts if shift.nights_ago < _RECENT_NIGHTS)
    return sorted(shifts, key=lambda shift: -abs(_share(shift)))


def shift_lines(trends: Mapping[str, Trend]) -> list[str]:
    """Return a line for each recent change, with the id of its case."""
    return [f"{shift.id}: {shift_text(shift)}" for shift in recent_shifts(trends.values())]


def shift_text(shift: Shift) -> str:
    share = _share(shift)
    name = "speed" if shift.metric == "throughput" else label(shift.metric, shift.unit)
    unit = f" {shift.unit}" if shift.metric == "throughput" else ""
    levels = f"{figure(shift.metric, shift.before)} -> {figure(shift.metric, shift.after)}{unit}"
    amount = f"{abs(share):.1%} ({levels})" if shift.before else f"({levels})"
    earliest, latest = day(shift.earliest), day(shift.latest)
    if shift.drift:
        weeks = (shift.latest - shift.earliest) / _WEEK
        pace = f", about {abs(share) / weeks:.1%} a week" if weeks >= 1 and shift.before else ""
        what = f"drifted {'up' if shift.after > shift.before else 'down'} {amount} from {earliest} to {latest}{pace}"
    else:
        doubt = f" (or another night from {earliest} to {latest})" if earliest != latest else ""
        what = f"{'rose' if shift.after > shift.before else 'fell'} {amount} on {day(shift.night)}{doubt}"
    worse = shift.better != ("higher" if shift.after > shift.before else "lower")
    passed = ", though every night since passed its gate" if shift.every_night_passed and worse else ""
    return f"{name} {what}{passed}{_causes(shift)}"


def failing_text(trend: Trend | None) -> str:
    """Say since when a case has been failing. Return an empty string where the history cannot tell."""
    if not trend or not trend.failing_nights or len(trend.times) < 2:
        return ""
    count, kinds = trend.failing_nights, f"{', '.join(trend.failing_kinds)}: " if trend.failing_kinds else ""
    if not (onset := trend.failing_since):
        share = "all" if count == len(trend.times) else count
        return f"{kinds}has failed in {share} of the last {counted(len(trend.times), 'run')}"
    # Trends that the first release saved do not name the last good run.
    good = len(trend.times) - count - 1 if trend.last_without is None else trend.last_without
    if count == 1:
        run = "good run" if trend.outcomes[good] == "passed" else "run without it"
        return f"{kinds}a new failure: the last {run} was on {day(trend.times[good])}{_causes(onset)}"
    runs = f"{count} runs in a row" if good + count + 1 == len(trend.times) else f"in {count} runs"
    return f"{kinds}failing since {day(onset.night)}, {runs}{_causes(onset)}"


def day(seconds: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(seconds))


def _causes(onset: Onset) -> str:
    old, new = onset.commit_before, onset.commit_after
    commits = (
        "" if not (old and new) else f"; same commit {new[:10]}" if old == new else f"; commits {old[:10]}..{new[:10]}"
    )
    commits += UNCOMMITTED if commits and onset.dirty else ""
    return commits + (f"; changed: {', '.join(onset.changed)}" if onset.changed else "")


def _share(shift: Shift) -> float:
    return (shift.after - shift.before) / abs(shift.before or shift.after or 1)
