"""The summary for a pull request."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from pytest_fluxperf.report import overview, scaling, terminal
from pytest_fluxperf.report.history.findings import failing_text, recent_shifts, shift_text
from pytest_fluxperf.report.history.trends import Trend
from pytest_fluxperf.report.overview import clipped
from pytest_fluxperf.report.result import Result
from pytest_fluxperf.report.text import explain, first_line

SUMMARY = "summary.md"
# In bytes. Together they stay below the 65,536 characters that GitHub takes in a comment.
_FOR_FAILURES = 24_000
_FOR_CASES = 20_000
_FOR_OTHERS = 4_000
_MARKS = {"failed": "❌", "passed": "✅", "xfailed": "⚠️"}


def summary_text(output: Path, results: Sequence[Result], trends: Mapping[str, Trend]) -> str:
    ordered = overview.failures_first(results)
    failed = [result for result in ordered if result.outcome == "failed"]
    mark = _MARKS["passed" if not failed and any(result.outcome != "skipped" for result in results) else "failed"]
    facts = [f"{name} {_escaped(value)}" for name, value in overview.circumstances(results).items()]
    rows = sorted(terminal.result_rows(results), key=lambda row: overview.OUTCOMES.index(row[1]))
    shifts = (f"- {_escaped(f'{shift.id}: {shift_text(shift)}')}" for shift in recent_shifts(trends.values()))
    notes = (f"- {_escaped(line)}" for line in (*terminal.warning_lines(results), *terminal.skip_lines(results)))
    blocks = [
        f"## {mark} fluxperf: {overview.tally(results)}",
        ", ".join(facts),
        _section("Failures", (_failure(result, output, trends.get(result.id)) for result in failed), _FOR_FAILURES),
        _section("Changes over time", shifts, _FOR_OTHERS),
        _section("Cases", _table(terminal.HEADING, rows, "<<>>>>>><"), _FOR_CASES),
        _section(
            "Scaling", _table(scaling.HEADING, [s.cells for s in scaling.scalings(results)], "<>>><"), _FOR_OTHERS
        ),
        _section("Notes", notes, _FOR_OTHERS),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _failure(result: Result, output: Path, trend: Trend | None) -> str:
    text = clipped(explain(result, output).partition("\n\n")[2], 2500)
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    lines = [f"**{_escaped(first_line(result))}**", _escaped(failing_text(trend))]
    details = f"<details><summary>details</summary>\n\n{fence}text\n{text}\n{fence}\n\n</details>" if text else ""
    return "\n\n".join(filter(None, [*lines, details])) + "\n"


def _section(title: str, items: Iterable[str], room: int) -> str:
    lines = []
    for item in items:
        if (room := room - len(item.encode()) - 1) < 0:
            lines.append("\nThe rest is in report.html.")
            break
        lines.append(item)
    return "\n".join([f"### {title}", "", *lines]).rstrip() if lines else ""


def _table(heading: Sequence[str], rows: Sequence[Sequence[str]], align: str) -> Iterator[str]:
    if rows:
        yield f"| {' | '.join(heading)} |"
        yield f"|{'|'.join('---:' if side == '>' else '---' for side in align)}|"
        yield from (f"| {' | '.join(map(_escaped, row))} |" for row in rows)


def _escaped(text: str) -> str:
    """On one line, and with no markup or mention. An underscore inside a word is neither."""
    text = " ".join(clipped(text, 600).split())
    text = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace("@", "@\u200b")
