"""Writes the reports of an output folder. If one cannot be written, the others still are."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from pytest_fluxperf.atomic import write_atomically, writing
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.report.history.trends import Trend
from pytest_fluxperf.report.html import library
from pytest_fluxperf.report.html.page import PAGE, page_text
from pytest_fluxperf.report.markdown import SUMMARY, summary_text
from pytest_fluxperf.report.result import Result

Warn = Callable[[str], None]


@contextmanager
def warn_on_error(warn: Warn, consequence: str) -> Iterator[None]:
    """Turn any error into a warning, so that even a bug in a report cannot change the outcome of a run."""
    try:
        yield
    except (FluxperfError, OSError) as error:
        warn(f"{consequence}: {error}")
    except Exception as error:
        warn(f"{consequence}: {error!r}")


def write_reports(output: Path, results: Sequence[Result], trends: Mapping[str, Trend], warn: Warn) -> Path | None:
    """Write report.html and summary.md. Return the path of the page, or None if it was not written."""
    page, charts, summary = None, None, None
    with warn_on_error(warn, f"{PAGE} has no charts"):
        charts = library.packed()
    with warn_on_error(warn, f"{PAGE} was not written"):
        write_atomically(output / PAGE, page_text(output, results, trends, charts))
        page = output / PAGE
    with warn_on_error(warn, f"{SUMMARY} was not written"):
        summary = summary_text(output, results, trends)
        write_atomically(output / SUMMARY, summary)
    if summary and (target := os.environ.get("GITHUB_STEP_SUMMARY")):
        with warn_on_error(warn, "the summary was not added to GITHUB_STEP_SUMMARY"):
            _append(Path(target), f"\n{summary}")
    return page


def _append(path: Path, text: str) -> None:
    with writing(path), path.open("a", encoding="utf-8", errors="replace") as file:
        file.write(text)
