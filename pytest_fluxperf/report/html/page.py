"""Puts the page together."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from pytest_fluxperf.report import overview
from pytest_fluxperf.report.history.trends import Trend
from pytest_fluxperf.report.html import sections
from pytest_fluxperf.report.html.card import card, column_titles
from pytest_fluxperf.report.html.charts import timeline
from pytest_fluxperf.report.html.library import Library
from pytest_fluxperf.report.html.markup import Content, Markup, tag
from pytest_fluxperf.report.result import Result

PAGE = "report.html"
_MOST_OPEN = 10
_ALL_OPEN = 3


def page_text(output: Path, results: Sequence[Result], trends: Mapping[str, Trend], library: Library | None) -> str:
    results = overview.failures_first(results)
    carded = [result for result in results if not sections.is_tabled(result)]
    ran = sum(result.outcome != "skipped" for result in carded)
    opened = ran if ran <= _ALL_OPEN else min(sum(result.outcome == "failed" for result in carded), _MOST_OPEN)
    cards = [card(result, output, trends.get(result.id), index < opened) for index, result in enumerate(carded)]
    parts: dict[str, Content] = {
        "Failures": sections.failures(results, trends),
        "Changes over time": sections.shifts(trends),
        "Cases": cards and tag("div.cases", column_titles(), cards),
        "API verdicts": sections.verdicts(results),
        "Devices": timeline(results),
        "Scaling": sections.efficiency(results),
        "Software": sections.software(results),
    }
    filled = {title: content for title, content in parts.items() if content}
    search = Markup('<input type="search" placeholder="Filter cases and APIs" aria-label="Filter cases and APIs">')
    script, style = (Path(__file__).with_name(name).read_text(encoding="utf-8") for name in ("page.js", "page.css"))
    body = tag(
        "body",
        sections.header(results, trends),
        tag("nav", (tag("a", title, href=f"#{_name(title)}") for title in filled), search),
        tag("noscript", "The charts need JavaScript. Where a server forbids it, download this file and open it."),
        tag("main", (tag("section", tag("h2", title), part, id=_name(title)) for title, part in filled.items())),
        tag(
            "footer", f"Charts: {library.notice}" if library else "There are no charts, since plotly is not installed."
        ),
        library and tag("script", Markup(library.packed), type="application/gzip", id="library"),
        tag("script", Markup(script)),
    )
    # The browser itself sees to it that nothing is fetched, and that no script runs but ours and what ours unpacks.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; script-src 'sha256-{digest}' blob:; style-src 'unsafe-inline'; img-src data: blob:"
    head = tag(
        "head",
        Markup(f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{policy}">'),
        Markup('<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'),
        tag("title", f"fluxperf: {overview.tally(results)}"),
        tag("style", Markup(style)),
    )
    return f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n"


def _name(title: str) -> str:
    return title.lower().replace(" ", "-")
