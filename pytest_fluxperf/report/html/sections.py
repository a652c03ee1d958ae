"""The parts of the page that are about the whole run."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from pytest_fluxperf.report import overview, scaling
from pytest_fluxperf.report.history.findings import failing_text, recent_shifts, shift_text
from pytest_fluxperf.report.history.trends import Trend
from pytest_fluxperf.report.html.card import since_the_baseline
from pytest_fluxperf.report.html.markup import Content, Markup, anchor, grid, link, row, tag
from pytest_fluxperf.report.result import Result
from pytest_fluxperf.report.text import first_line
from pytest_fluxperf.wording import counted, duration

_MOST_KINDS = 10


def is_tabled(result: Result) -> bool:
    """A part that passed with verdicts and nothing else has a row among them, and no card."""
    return result.part is not None and result.outcome == "passed" and bool(result.verdicts) and not result.plots


def header(results: Sequence[Result], trends: Mapping[str, Trend]) -> Markup:
    facts = overview.circumstances(results)
    if span := overview.period(results):
        facts |= {"started": overview.moment(span[0]), "took": duration(span[1] - span[0])}
    if "commit" in facts:
        facts["commit"] = facts["commit"][:10]
    good = any(r.outcome != "skipped" for r in results) and all(r.outcome != "failed" for r in results)
    found = len(recent_shifts(trends.values()))
    news = tag("a.notice", f" {counted(found, 'change')} over time", href="#changes-over-time") if found else None
    return tag(
        f"header.{'passed' if good else 'failed'}",
        tag("h1", tag("span.quiet", "fluxperf "), overview.tally(results), news),
        tag("p", (tag("span", tag("span.quiet", f"{name} "), value) for name, value in facts.items())),
    )


def failures(results: Sequence[Result], trends: Mapping[str, Trend]) -> Markup | None:
    failed = [result for result in results if result.outcome == "failed"]
    columns: dict[str, Sequence[Content]] = {
        "case": [link(result.id) for result in failed],
        "what broke": [overview.clipped(first_line(r).removeprefix(r.id).partition(": ")[2], 400) for r in failed],
        "since when": [failing_text(trends.get(result.id)) for result in failed],
        "changed since the baseline": [", ".join(since_the_baseline(result)) for result in failed],
    }
    filled = {name: cells for name, cells in columns.items() if any(cells)}
    align = "<" * len(filled)
    return grid(list(filled), (row(cells, align) for cells in zip(*filled.values(), strict=True)), align)


def shifts(trends: Mapping[str, Trend]) -> Markup | None:
    rows = (row([link(shift.id), shift_text(shift)], "<<") for shift in recent_shifts(trends.values()))
    return grid(("case", "what the history shows"), rows, "<<")


def efficiency(results: Sequence[Result]) -> Markup | None:
    def cells(one: scaling.Scaling) -> list[Content]:
        _, speed, speedup, share, against = one.cells
        return [link(one.result.id), speed, speedup, share, tag("meter", value=f"{one.efficiency:.3f}"), against]

    rows = (row(cells(one), "<>>><<") for one in scaling.scalings(results))
    return grid(("case", "speed", "speed-up", "efficiency", "", "against"), rows, "<>>><<")


def verdicts(results: Sequence[Result]) -> list[Markup]:
    by_case: dict[str, list[Result]] = {}
    for result in results:
        if result.part is not None:
            by_case.setdefault(result.case, []).append(result)
    return [_verdict_table(case, parts) for case, parts in by_case.items() if any(part.verdicts for part in parts)]


def software(results: Sequence[Result]) -> Markup | None:
    versions = [tag("span", tag("span.quiet", f"{name} "), v) for name, v in overview.versions(results).items()]
    return tag("p.versions", versions) if versions else None


def _verdict_table(case: str, parts: Sequence[Result]) -> Markup:
    totals = Counter[str]()
    for part in parts:
        totals.update(part.verdicts)
    kinds = sorted(totals, key=lambda kind: (kind != "pass", -totals[kind], kind))[:_MOST_KINDS]
    align = "<<" + ">" * len(kinds) + "<"

    def cells(part: Result) -> Iterator[Content]:
        yield tag(f"span.chip.{part.outcome}", part.outcome)
        name = part.part or ""
        yield tag("span.id", name) if is_tabled(part) else tag("a.id", name, href=f"#{anchor(part.id)}")
        yield from (str(part.verdicts.get(kind, "")) for kind in kinds)
        notes = [part.headline, *(check.detail for check in part.checks if check.passed), *part.warnings]
        first, _, rest = "\n".join(filter(None, notes)).partition("\n")
        yield tag("details", tag("summary", first), tag("pre", rest)) if rest else first

    ordered = sorted(parts, key=lambda part: (overview.OUTCOMES.index(part.outcome), part.verdicts.keys() <= {"pass"}))
    counts = ", ".join(f"{totals[kind]} {kind}" for kind in kinds)
    return tag(
        "div.verdicts",
        tag("h3", tag("span.id", case), tag("span.quiet", f" {counted(len(parts), 'part')}: {counts}")),
        grid(("outcome", "API", *kinds, ""), (row(list(cells(part)), align) for part in ordered), align),
        id=anchor(case),
    )
