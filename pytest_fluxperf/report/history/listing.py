"""Shows the history in the terminal, and as JSON."""

import json
from collections.abc import Iterator, Sequence

from pytest_fluxperf.report.history.findings import day, failing_text, shift_text
from pytest_fluxperf.report.history.store import Night
from pytest_fluxperf.report.history.trends import Trend, trend_of
from pytest_fluxperf.report.overview import date_and_time
from pytest_fluxperf.report.text import figure, label
from pytest_fluxperf.wording import change, counted, number, printable, table

_BARS = "▁▂▃▄▅▆▇█"
_MOST_BARS = 30
_MOST_COLUMNS = 4


def case_lines(series: Sequence[Sequence[Night]]) -> list[str]:
    rows = [("case", "platform", "runs", "last run", "outcome", "speed", "trend", "changes")]
    for nights in series:
        last, trend = nights[-1], trend_of(nights)
        speed = f"{number(last.metrics['throughput'])} {last.unit}" if "throughput" in last.metrics else "-"
        cells = (str(len(nights)), day(last.started), last.outcome, speed, _sparkline(trend), str(len(trend.shifts)))
        rows.append((printable(last.id), last.platform, *cells))
    return table(rows, "<<><<><>")


def trend_lines(nights: Sequence[Night]) -> Iterator[str]:
    trend, last = trend_of(nights), nights[-1]
    metrics = list(trend.metrics)[:_MOST_COLUMNS]
    yield f"{printable(last.id)} on {last.platform}: {counted(len(nights), 'run')}  {_sparkline(trend)}"
    rows = [("started", "commit", "outcome", *(label(metric, last.unit) for metric in metrics), "")]
    for night in nights:
        marks = (
            f"{label(s.metric, s.unit)} {change(s.after, s.before)}{', a drift from here' if s.drift else ''}"
            for s in trend.shifts
            if s.night == night.started
        )
        figures = (figure(metric, night.metrics.get(metric)) for metric in metrics)
        notes = "; ".join(filter(None, [night.failures, "uncommitted changes" if night.dirty else "", *marks]))
        rows.append((date_and_time(night.started), (night.commit or "-")[:10], night.outcome, *figures, notes))
    yield from table(rows, "<<<" + ">" * len(metrics) + "<")
    yield from filter(None, [*map(shift_text, trend.shifts), failing_text(trend)])


def as_data(nights: Sequence[Night]) -> dict[str, object]:
    runs = [
        {
            **{
                name: getattr(night, name)
                for name in ("started", "outcome", "commit", "dirty", "ran_on", "unit", "metrics")
            },
            "failures": list(filter(None, night.failures.split(","))),
            "versions": json.loads(night.versions),
        }
        for night in nights
    ]
    changes = [shift.model_dump() for shift in trend_of(nights).shifts]
    return {"id": nights[-1].id, "platform": nights[-1].platform, "runs": runs, "changes": changes}


def _sparkline(trend: Trend) -> str:
    """Return a row of bars for the first metric. A run without that metric leaves a gap."""
    values = next(iter(trend.metrics.values()), [])[-_MOST_BARS:]
    known = [value for value in values if value is not None]
    if not known:
        return ""
    low, span = min(known), (max(known) - min(known)) or 1
    return "".join(" " if value is None else _BARS[round((value - low) / span * (len(_BARS) - 1))] for value in values)
