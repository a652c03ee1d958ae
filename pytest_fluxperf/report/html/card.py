"""One case on the page."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from pytest_fluxperf.cases.document import shown
from pytest_fluxperf.gate.verdict import Check
from pytest_fluxperf.launch.command import LOG
from pytest_fluxperf.launch.diagnosis import last_words
from pytest_fluxperf.report.history.findings import failing_text, recent_shifts, shift_text
from pytest_fluxperf.report.history.trends import Trend
from pytest_fluxperf.report.html.charts import charts_of
from pytest_fluxperf.report.html.markup import Content, Markup, anchor, grid, row, tag
from pytest_fluxperf.report.result import NOTABLE_WAIT, Result
from pytest_fluxperf.report.terminal import result_row
from pytest_fluxperf.report.text import figure, label
from pytest_fluxperf.wording import change, duration, number

_MOST_ROWS = 50
_CHECKS = "<>>>><"


def card(result: Result, output: Path, trend: Trend | None, opened: bool) -> Markup:
    return tag(
        f"details.case.{result.outcome}",
        tag("summary", _summary(result, trend)),
        tag("div.body", _body(result, output, trend)),
        id=anchor(result.id),
        open=opened,
    )


def column_titles() -> Markup:
    titles = ("speed", "change", "final loss", "change", "peak memory", "time")
    return tag("div.titles", tag("span", "outcome"), tag("span", "case"), (tag("span.number", t) for t in titles))


def since_the_baseline(result: Result) -> list[str]:
    old, new = result.recorded and result.recorded.commit, result.commit
    return [*result.changed, *([f"commits {old[:10]}..{new[:10]}"] if old and new and old != new else [])]


def _summary(result: Result, trend: Trend | None) -> Iterator[Markup]:
    _, _, *figures, notes = result_row(result)
    skipped = result.outcome == "skipped"
    yield tag("span", tag(f"span.chip.{result.outcome}", result.outcome))
    news = tag("span.notice", " changed over time") if trend and recent_shifts([trend]) else None
    yield tag("span", tag("span.id", result.id), " ", tag("span.quiet", result.headline if skipped else notes), news)
    failed = {check.metric for check in result.checks if not check.passed}
    for cell, metric in zip(figures, ("", "throughput", "", "final_loss", "peak_memory_bytes", ""), strict=True):
        yield tag("span.number.bad" if metric in failed else "span.number", "" if skipped else cell)


def _body(result: Result, output: Path, trend: Trend | None) -> Iterator[Content]:
    yield tag("p.headline", result.headline) if result.headline else None
    yield (tag("p.warning", warning) for warning in result.warnings[:_MOST_ROWS])
    checks = grid(("check", "measured", "baseline", "change", "limit", ""), _check_rows(result), _CHECKS)
    facts = ([tag("dt", name), tag("dd", value)] for name, value in _facts(result, output, trend) if value)
    yield tag("div.columns", checks, tag("dl", facts))
    details = [*result.details, *(_detail(check) for check in result.checks if check.detail)]
    yield (tag("pre", detail) for detail in details[:_MOST_ROWS])
    yield tag("div.charts", charts_of(result, trend))
    if (folder := _telling_folder(result)) and (tail := last_words(output / folder / LOG)):
        yield tag("h4", "The end of ", tag("a", f"{folder}/{LOG}", href=f"./{quote(folder)}/{LOG}"))
        yield tag("pre.log", tail)


def _telling_folder(result: Result) -> str | None:
    """That of the last attempt if it broke, and otherwise that of the first which was not tried again."""
    broken = [attempt for attempt in result.attempts[-1:] if set(attempt.failures) - {"throughput"}]
    judged = [attempt for attempt in result.attempts if "crash" not in attempt.failures]
    return next((attempt.folder for attempt in (*broken, *judged)), result.folder)


def _detail(check: Check) -> str:
    """That of a curve names its series itself."""
    return check.detail if check.metric.endswith("_curve") else f"{check.metric}: {check.detail}"


def _check_rows(result: Result) -> Iterator[Markup]:
    for check in sorted(result.checks, key=lambda check: check.passed)[:_MOST_ROWS]:
        yield row(_check_cells(check, result.unit), _CHECKS, "" if check.passed else "bad")
    for metric, why in list(result.not_gated.items())[:_MOST_ROWS]:
        cells = label(metric, result.unit), figure(metric, result.metrics.get(metric)), "", "", "", f"not gated: {why}"
        yield row(cells, _CHECKS, "quiet")


def _check_cells(check: Check, unit: str) -> list[str]:
    values = [figure(check.metric, value) for value in (check.measured, check.baseline)]
    compared = ["", "", ""] if check.baseline is None else [*values, change(check.measured, check.baseline)]
    where = "" if check.step is None else f" at step {check.step}"
    return [label(check.metric, unit), *compared, check.allowed, "ok" if check.passed else f"FAIL{where}"]


def _facts(result: Result, output: Path, trend: Trend | None) -> Iterator[tuple[str, Content]]:
    yield "history", failing_text(trend)
    yield from (("trend", tag("span.notice", shift_text(shift))) for shift in (trend.shifts if trend else ()))
    if recorded := result.recorded:
        yield "changed", ", ".join(since_the_baseline(result)) or "no version, and no commit that is known"
        yield "baseline", f"{result.baseline}, of {recorded.date}" + (f": {recorded.reason}" if recorded.reason else "")
    for index, attempt in enumerate(result.attempts, 1):
        where = f"{result.accelerator} {','.join(map(str, attempt.devices))} of {', '.join(attempt.hosts)}"
        speed = "" if attempt.throughput is None else f", {number(attempt.throughput)} {result.unit}"
        faults = "".join(f", {failure}" for failure in attempt.failures)
        wait = f", after a wait of {duration(attempt.waited_seconds)}" if attempt.waited_seconds > NOTABLE_WAIT else ""
        yield f"attempt {index}", f"{duration(attempt.seconds)} on {where}{wait}{speed}{faults}"
    if result.outcome == "failed" and result.candidate:
        yield "accept", tag("code", shlex.join(["fluxperf", "baselines", "accept", shown(output), result.id]))
