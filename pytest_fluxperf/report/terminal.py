"""The tables at the end of a run."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from pytest_fluxperf.errors import Failure
from pytest_fluxperf.gate.baselines.model import Figures
from pytest_fluxperf.gate.recording.writing import Change
from pytest_fluxperf.report import scaling
from pytest_fluxperf.report.result import NOTABLE_WAIT, Result
from pytest_fluxperf.report.text import excuse, figure, label
from pytest_fluxperf.wording import change, counted, duration, first_few, number, shown, table

HEADING = ("case", "outcome", "speed", "change", "final loss", "change", "peak memory", "time", "")
ALIGN = "<<>>>>>><"
_MOST_SKIPS = 10


def result_table(results: Sequence[Result]) -> list[tuple[str, str]]:
    """Return the lines of the table of results, each with the outcome that decides its colour."""
    rows = list(result_rows(results))
    outcomes = ["", *(row[1] for row in rows)]
    return list(zip(table([HEADING, *rows], ALIGN), outcomes, strict=True)) if rows else []


def result_rows(results: Sequence[Result]) -> Iterator[tuple[str, ...]]:
    """Yield a row for each case that ran. The parts of a case that passed share one row."""
    ran = sorted(
        (result for result in results if result.outcome != "skipped" and not result.never_ran),
        key=lambda result: result.id.split("::"),
    )
    for case, group in groupby(ran, lambda result: result.case):
        members = list(group)
        if passed := [result for result in members if result.part is not None and result.outcome == "passed"]:
            seconds = sum(result.metrics.get("wall_seconds") or 0 for result in passed)
            yield case, "passed", "", "", "", "", "", duration(seconds), _parts_note(passed)
        yield from (result_row(result) for result in members if result.part is None or result.outcome != "passed")


def scaling_table(results: Sequence[Result]) -> list[str]:
    rows = scaling.rows(results)
    return table([scaling.HEADING, *rows], scaling.ALIGN) if rows else []


def lines_below_the_table(results: Sequence[Result], changes: Sequence[Change]) -> list[str]:
    """Return the tables of scaling and of recorded baselines, with blank lines around them, and the skipped cases."""
    tables = filter(None, (scaling_table(results), change_table(changes) if changes else []))
    lines = [line for one in tables for line in ("", *one)]
    excused = (f"xfailed {line}" for line in xfail_lines(results))
    notes = (*comparison_lines(results), *excused, *unfinished_lines(results), *skip_lines(results))
    return [*lines, *([""] if lines else []), *notes, *deletion_lines(results)]


def comparison_lines(results: Sequence[Result]) -> Iterator[str]:
    """Yield the verdict on the speed of each case that played rounds."""
    return (
        f"{result.id}: {result.comparison.line}" for result in results if result.comparison and result.comparison.rounds
    )


def deletion_lines(results: Sequence[Result]) -> Iterator[str]:
    """Yield a line that names the weights that were deleted, if any were."""
    if files := [f"{result.folder}/{name}" for result in results for name in result.deleted_weights]:
        yield f"deleted the weights of the cases that passed: {first_few(files)}; to keep them, add --fluxperf-keep"


def xfail_lines(results: Sequence[Result]) -> Iterator[str]:
    """Yield a line for each expected failure, which says what was excused and why."""
    for result in results:
        if result.outcome == "xfailed":
            kinds = ", ".join(result.failures) + ("" if result.measured else ", so nothing was checked")
            yield f"{result.id}: {kinds}; excused by: {excuse(result)}"


def unfinished_lines(results: Sequence[Result]) -> Iterator[str]:
    """Yield a line for each reason why cases did not run. pytest itself shows no failure for them."""
    ids: dict[str, list[str]] = {}
    for result in results:
        if result.never_ran:
            ids.setdefault(result.headline, []).append(result.id)
    for headline, (first, *others) in ids.items():
        yield f"{first} {headline}" + (f"; the same holds for {len(others)} more" if others else "")


def skip_lines(results: Sequence[Result]) -> Iterator[str]:
    skipped = {result.case: result.headline for result in results if result.outcome == "skipped"}
    yield from (f"skipped {case}: {why}" for case, why in list(skipped.items())[:_MOST_SKIPS])
    if len(skipped) > _MOST_SKIPS:
        yield f"and {len(skipped) - _MOST_SKIPS} more skipped; -rs lists them"


def warning_lines(results: Sequence[Result]) -> Iterator[str]:
    return (f"warning: {result.id}: {warning}" for result in results for warning in result.warnings)


def change_table(changes: Sequence[Change]) -> list[str]:
    """Return the table of the old and the new figures of recorded baselines."""
    rows = [("baseline", "", "old", "new", "change", "")]
    for one in sorted(changes, key=lambda one: one.case):
        old, new = _figures(one.old), _figures(one.new)
        status = "unchanged: within the noise" if one.status == "unchanged" else one.status
        for index, metric in enumerate([m for m in new if new[m] is not None or old.get(m) is not None][:12] or [""]):
            before, after = old.get(metric), new.get(metric)
            cells = (label(metric, one.unit), figure(metric, before), figure(metric, after), change(after, before))
            rows.append(("" if index else shown(one.path), *cells, "" if index else status))
    return table(rows, "<<>>><")


def _figures(figures: Figures | None) -> dict[str, float | None]:
    if figures is None:
        return {}
    parts = [figures, *getattr(figures, "parts", {}).values()]
    statuses = [status for part in parts for status in part.verdicts.values()]
    return {
        "throughput": figures.median_throughput,
        "final_loss": figures.final_loss,
        "peak_memory_bytes": figures.peak_memory_bytes,
        "sampled_memory_bytes": figures.sampled_memory_bytes,
        "outputs": len(figures.outputs) or None,
        "passes": statuses.count("pass") if statuses else None,
        "known not to pass": len(statuses) - statuses.count("pass") or None,
        **figures.metrics,
    }


def result_row(result: Result) -> tuple[str, ...]:
    metrics = result.metrics
    checks = {check.metric: check for check in result.checks}

    comparison = result.comparison if result.comparison and result.comparison.rounds else None

    def change_of(metric: str) -> str:
        if comparison and comparison.change is not None and metric == comparison.metric:
            return f"{comparison.change:+.1%}"
        if metric in checks:
            return change(checks[metric].measured, checks[metric].baseline)
        unchecked = metric in result.not_gated or "all" in result.not_gated
        return "not gated" if unchecked and metrics.get(metric) is not None else ""

    def shown_for(metric: str, failure: Failure) -> str:
        """Return the metric to show in a column. Work that is not training, such as a merge, has its own."""
        own = (check.metric for check in result.checks if check.failure == failure)
        return next(own, metric) if metrics.get(metric) is None else metric

    timed, memory = shown_for("throughput", "throughput"), shown_for("peak_memory_bytes", "memory")
    if comparison and metrics.get(comparison.metric) is not None:
        timed = comparison.metric
    speed = "-" if metrics.get(timed) is None else f"{number(metrics[timed])} {label(timed, result.unit)[:30]}"
    stalls = len(result.attempts[0].set_aside) if result.attempts else 0
    notes = [
        *result.failures,
        *([f"not gated: {result.not_gated['all']}"] if "all" in result.not_gated else []),
        *([f"{comparison.verdict} in {counted(comparison.rounds, 'round')}"] if comparison else []),
        *(["noisy"] if result.noisy else []),
        *([_attempts_note(result)] if len(result.attempts) > 1 else []),
        *([f"{counted(stalls, 'stall')} set aside"] if stalls else []),
        *_wait_note(result.waited_seconds),
    ]
    return (
        *(result.id, result.outcome, speed, change_of(timed), number(metrics.get("final_loss"))),
        *(change_of("final_loss"), figure(memory, metrics.get(memory))),
        *(duration(result.seconds), ", ".join(notes)),
    )


def _wait_note(seconds: float) -> list[str]:
    return [f"waited {duration(seconds)}"] if seconds > NOTABLE_WAIT else []


def _attempts_note(result: Result) -> str:
    return f"{len(result.attempts)} attempts ({' / '.join(number(a.throughput) for a in result.attempts)})"


def _parts_note(passed: Sequence[Result]) -> str:
    known = sum(any(check.metric == "verdicts" and check.detail for check in result.checks) for result in passed)
    notes = [counted(len(passed), "part"), *([f"{known} with known failures"] if known else [])]
    return ", ".join([*notes, *_wait_note(max(result.waited_seconds for result in passed))])
