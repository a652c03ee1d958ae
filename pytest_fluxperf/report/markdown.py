"""Writes summary.md, the summary for a pull request."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from pytest_fluxperf.explain.text import cause_of
from pytest_fluxperf.report import overview, scaling, terminal
from pytest_fluxperf.report.history.findings import failing_text, shift_lines
from pytest_fluxperf.report.history.trends import Trend
from pytest_fluxperf.report.overview import clipped
from pytest_fluxperf.report.result import Result
from pytest_fluxperf.report.text import failure_text, first_line

SUMMARY = "summary.md"
# The room for each section, in bytes. Together they stay below the 65,536 characters that GitHub takes in a comment.
_FOR_FAILURES = 24_000
_FOR_CASES = 16_000
_FOR_COMPARISONS = 7_000
_FOR_OTHERS = 4_000
_COMPARISON = ("case", "speed", "change", "between", "rounds", "how")
_MARKS = {"failed": "❌", "passed": "✅", "xfailed": "⚠️"}


def summary_text(output: Path, results: Sequence[Result], trends: Mapping[str, Trend]) -> str:
    ordered = overview.failures_first(results)
    failed = [result for result in ordered if result.outcome == "failed"]
    mark = _MARKS[overview.run_outcome(results)]
    facts = [f"{name} {_escaped(value)}" for name, value in overview.shown_facts(results).items()]
    rows = sorted(terminal.result_rows(results), key=lambda row: overview.OUTCOMES.index(row[1]))
    shifts = (f"- {_escaped(line)}" for line in shift_lines(trends))
    notes = (f"- {_escaped(line)}" for line in (*terminal.warning_lines(results), *terminal.skip_lines(results)))
    blocks = [
        f"## {mark} fluxperf: {overview.outcome_counts(results)}",
        ", ".join(facts),
        _section("Comparison", _table(_COMPARISON, list(_comparison_rows(ordered)), "<<>>><"), _FOR_COMPARISONS),
        _section("Failures", (_failure(result, output, trends.get(result.id)) for result in failed), _FOR_FAILURES),
        _section("Expected failures", (f"- {_escaped(line)}" for line in terminal.xfail_lines(results)), _FOR_OTHERS),
        _section("Changes over time", shifts, _FOR_OTHERS),
        _section("Cases", _table(terminal.HEADING, rows, terminal.ALIGN), _FOR_CASES),
        _section("Scaling", _table(scaling.HEADING, scaling.rows(results), scaling.ALIGN), _FOR_OTHERS),
        _section("Notes", notes, _FOR_OTHERS),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _comparison_rows(results: Sequence[Result]) -> Iterator[tuple[str, ...]]:
    for result in results:
        if (one := result.comparison) and one.change is not None:
            interval = "" if one.low is None or one.high is None else f"{one.low:+.1%} and {one.high:+.1%}"
            how = f"runs, since {one.why}" if one.mode == "runs" else "turns"
            verdict = one.verdict + ("" if one.metric == "throughput" else f" in {one.metric}")
            yield result.id, verdict, f"{one.change:+.1%}", interval, str(one.rounds), how


def _failure(result: Result, output: Path, trend: Trend | None) -> str:
    text = clipped(failure_text(result, output).partition("\n\n")[2], 2500)
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    cause = cause_of(result.explanation) if result.explanation else ""
    lines = [f"**{_escaped(first_line(result))}**", _escaped(cause), _escaped(failing_text(trend))]
    details = f"<details><summary>details</summary>\n\n{fence}text\n{text}\n{fence}\n\n</details>" if text else ""
    return "\n\n".join(filter(None, [*lines, details])) + "\n"


def _section(title: str, items: Iterable[str], room: int) -> str:
    """Return a section with as many of the items as fit into `room` bytes."""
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
    """Return text on one line, with no markup and no @mention. An underscore inside a word needs no escape."""
    text = " ".join(clipped(text, 600).split())
    text = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace("@", "@\u200b")
