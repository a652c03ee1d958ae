"""`fluxperf report`: makes a run's reports again from its output folder."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from pytest_fluxperf.cli.common.project import find_project
from pytest_fluxperf.report import overview, terminal
from pytest_fluxperf.report.history.findings import shift_lines
from pytest_fluxperf.report.history.store import open_history
from pytest_fluxperf.report.history.trends import Trend, read_trends, trends_of
from pytest_fluxperf.report.junit import JUNIT, write_junit
from pytest_fluxperf.report.plan import read_all_results
from pytest_fluxperf.report.result import Result
from pytest_fluxperf.report.writing import Warn, warn_on_error, write_reports
from pytest_fluxperf.wording import shown


def register(commands: Any) -> None:
    parser = commands.add_parser("report", help="make a run's reports again, also after it was killed")
    parser.add_argument("output", metavar="DIR", type=Path, help="the run's output folder")
    parser.add_argument(
        "--junit", metavar="FILE", nargs="?", const="", help=f"write JUnit XML too (default: DIR/{JUNIT})"
    )
    parser.add_argument("--history", metavar="FILE", type=Path, help="for the trends (default: fluxperf_history)")
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> int:
    """Write the reports. The exit status says whether they were written, and not how the run went."""
    output, problems = arguments.output, list[str]()
    results = read_all_results(output)
    trends = _trends(output, results, arguments.history, problems.append)
    written = [write_reports(output, results, trends, problems.append)]
    if arguments.junit is not None:
        with warn_on_error(problems.append, "the JUnit file was not written"):
            write_junit(path := Path(arguments.junit or output / JUNIT), output, results)
            written.append(path)
    lines = [
        *(line for line, _ in terminal.result_table(results)),
        *terminal.scaling_table(results),
        *terminal.unfinished_lines(results),
        *(f"history: {line}" for line in shift_lines(trends)),
        overview.outcome_counts(results),
        *(f"wrote {shown(path)}" for path in written if path),
    ]
    print("\n".join(lines))
    for problem in problems:
        print(f"fluxperf: {problem}", file=sys.stderr)
    return 1 if problems else 0


def _trends(output: Path, results: list[Result], named: Path | None, warn: Warn) -> dict[str, Trend]:
    """Return the trends from the history, or the trends that the run saved where the history is not at hand."""
    trends = {}
    with warn_on_error(warn, "the trends that the run saved are left out"):
        trends = read_trends(output)
    with warn_on_error(warn, "the history is left out"):
        path = named or find_project().folders.history
        if path and (named or path.exists()):
            with open_history(path) as history:
                fresh = trends_of(results, history)
            # This project's history may not be the one that the run had.
            trends |= {
                case: trend
                for case, trend in fresh.items()
                if named or case not in trends or len(trend.times) >= len(trends[case].times)
            }
    return trends
