"""Works out what report.html shows. The templates lay it out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_fluxperf.explain.text import cause_of
from pytest_fluxperf.launch.command import LOG
from pytest_fluxperf.launch.crashes.diagnosis import last_words
from pytest_fluxperf.report import overview, scaling
from pytest_fluxperf.report.history.findings import failing_text, recent_shifts
from pytest_fluxperf.report.history.trends import Trend
from pytest_fluxperf.report.html.charts import charts_of, device_chart, explanation_charts, timeline
from pytest_fluxperf.report.html.library import Library
from pytest_fluxperf.report.html.rendering import render
from pytest_fluxperf.report.result import NOTABLE_WAIT, Result
from pytest_fluxperf.report.terminal import result_row
from pytest_fluxperf.report.text import first_line, main_attempt

PAGE = "report.html"
_MOST_OPEN = 10
_ALL_OPEN = 3
_MOST_STATUSES = 10


@dataclass(frozen=True)
class _PartsTable:
    """The parts of one case, with a column for each of the commonest item statuses."""

    case: str
    parts: Sequence[Result]
    totals: Mapping[str, int]


def page_text(output: Path, results: Sequence[Result], trends: Mapping[str, Trend], library: Library | None) -> str:
    results = overview.failures_first(results)
    cards = [result for result in results if _has_a_card(result)]
    failed = [result for result in results if result.outcome == "failed"]
    ran = sum(result.outcome != "skipped" for result in cards)
    return render(
        "page.html",
        output=output,
        results=results,
        trends=trends,
        cards=cards,
        open_cards=ran if ran <= _ALL_OPEN else min(len(failed), _MOST_OPEN),
        failed=failed,
        failure_columns=_failure_columns(failed, trends),
        shifts=recent_shifts(trends.values()),
        parts_tables=_parts_tables(results),
        timeline=timeline(results),
        scalings=list(scaling.scalings(results)),
        library=library,
        notable_wait=NOTABLE_WAIT,
        has_a_card=_has_a_card,
        result_row=result_row,
        charts_of=charts_of,
        device_chart=device_chart,
        explanation_charts=explanation_charts,
        since_the_baseline=_since_the_baseline,
        log_of=lambda result: _log_of(result, output),
    )


def _has_a_card(result: Result) -> bool:
    """Return False for a part that passed with item statuses and nothing else. A row in a table is enough for it."""
    return result.part is None or result.outcome != "passed" or not result.verdicts or bool(result.plots)


def _since_the_baseline(result: Result) -> str:
    if result.comparison and not result.baseline:
        return ""
    old, new = result.recorded and result.recorded.commit, result.commit
    commits = [f"commits {old[:10]}..{new[:10]}"] if old and new and old != new else []
    return ", ".join([*result.changed, *commits, *(["uncommitted changes"] if result.dirty else [])])


def _failure_columns(failed: Sequence[Result], trends: Mapping[str, Trend]) -> dict[str, list[str]]:
    """Return the cells of the table of failures by column, without the columns that would be empty."""
    columns = {
        "what broke": [overview.clipped(first_line(r).removeprefix(r.id).partition(": ")[2], 400) for r in failed],
        "why": [cause_of(result.explanation) if result.explanation else "" for result in failed],
        "since when": [failing_text(trends.get(result.id)) for result in failed],
        "changed since the baseline": [_since_the_baseline(result) for result in failed],
    }
    return {title: cells for title, cells in columns.items() if any(cells)}


def _parts_tables(results: Sequence[Result]) -> list[_PartsTable]:
    by_case: dict[str, list[Result]] = {}
    for result in results:
        if result.part is not None:
            by_case.setdefault(result.case, []).append(result)
    tables = []
    for case, parts in by_case.items():
        totals = Counter[str]()
        for part in parts:
            totals.update(part.verdicts)
        commonest = sorted(totals.items(), key=lambda total: (total[0] != "pass", -total[1], total[0]))
        parts.sort(key=lambda part: (overview.OUTCOMES.index(part.outcome), part.verdicts.keys() <= {"pass"}))
        tables += [_PartsTable(case, parts, dict(commonest[:_MOST_STATUSES]))] if totals else []
    return tables


def _log_of(result: Result, output: Path) -> tuple[str, str]:
    """Return the path and the end of the main attempt's log."""
    folder = main_attempt(result).folder if result.attempts else result.folder
    return f"{folder}/{LOG}", last_words(output / folder / LOG) if folder else ""
