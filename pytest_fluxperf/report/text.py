"""Describes one result in words."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from textwrap import indent

from pytest_fluxperf.explain.text import lines_of
from pytest_fluxperf.gate.verdict import Check
from pytest_fluxperf.launch.command import LOG
from pytest_fluxperf.report.result import AttemptResult, Result
from pytest_fluxperf.wording import change, duration, number, shown, size, table

_MOST_ROWS = 25
# No commit causes these failures, or a bisection could not repeat them.
_NOT_FROM_A_COMMIT = {"no-baseline", "stale-baseline", "no-devices", "interrupted", "undecided", "reference"}


def label(metric: str, unit: str) -> str:
    """Return the name under which reports show a metric."""
    names = {
        "throughput": unit,
        "final_loss": "final loss",
        "peak_memory_bytes": "peak memory",
        "sampled_memory_bytes": "sampled memory",
        "wall_seconds": "whole run",
        "samples_per_step": "samples a step",
        "reference_first_loss": "first loss, reference",
        "reference_mean_loss": "mean loss error, reference",
        "reference_throughput": f"{unit}, reference",
    }
    if metric.endswith("_last"):
        return f"last {metric.removesuffix('_last')}"
    return names.get(metric, f"{metric.removesuffix('_curve')} curve" if metric.endswith("_curve") else metric)


def figure(metric: str, value: float | None) -> str:
    """Return a metric's value as text."""
    if metric == "wall_seconds" and value is not None:
        return duration(value)
    return size(value) if metric.endswith("_bytes") else number(value)


def main_figures(result: Result) -> list[tuple[str, str]]:
    """Return the label and the value of the speed, the final loss and the peak memory, where they are known."""
    values = {name: result.metrics.get(name) for name in ("throughput", "final_loss", "peak_memory_bytes")}
    return [(label(name, result.unit), figure(name, value)) for name, value in values.items() if value is not None]


def title(result: Result) -> str:
    """Return the id with the platform that the case ran on, and the one that `--baseline-platform` named."""
    if not result.platform:
        return result.id
    is_other = result.chosen_platform not in (None, result.platform) and result.baseline_platform
    return f"{result.id} on {result.platform}" + (f", judged by {result.baseline_platform}" if is_other else "")


def first_line(result: Result) -> str:
    """Return the first line of a failure. It holds the figures too, since some dashboards show only this line."""
    figures = [
        f"{label(c.metric, result.unit)} {figure(c.metric, c.measured)} against {figure(c.metric, c.baseline)}"
        + (f", {change(c.measured, c.baseline)}" if c.baseline else "")
        for c in result.checks
        if not c.passed and c.baseline is not None
    ]
    return f"{title(result)}: {result.headline}" + (f" ({'; '.join(figures[:2])})" if figures else "")


def excuse(result: Result) -> str:
    """Return the reason why a case was expected to fail, and how it failed."""
    return f"{result.xfail} ({result.headline})" if result.xfail else result.headline


def failure_text(result: Result, output: Path, record_command: str = "", bisect_command: str = "") -> str:
    """Return the text of a failure: what happened, by how much, what changed and what to do."""
    details = [*result.details, *(check.detail for check in result.checks if check.detail and not check.passed)]
    blocks = [
        "\n".join(check_table(result)),
        "\n".join(explanation_lines(result)),
        *details[:_MOST_ROWS],
        "\n".join(_attempt_lines(result)),
        "\n".join(_next_steps(result, output, record_command, bisect_command)),
    ]
    return "\n\n".join([first_line(result), *(indent(block, "  ") for block in blocks if block)])


def explanation_lines(result: Result) -> list[str]:
    return lines_of(result.explanation, result.compared_with) if result.explanation else []


def can_be_accepted(result: Result) -> bool:
    """Return whether a new baseline would help. It does not against another platform's."""
    return bool(result.candidate) and result.failures != ["reference"]


def accept_command(result: Result, output: Path) -> str:
    return shlex.join(["fluxperf", "baselines", "accept", shown(output), result.id])


def check_table(result: Result) -> list[str]:
    checks = result.checks
    if len(checks) > _MOST_ROWS:
        checks = sorted(checks, key=lambda check: check.passed)[:_MOST_ROWS]
    rows = [check_cells(check, result.unit) for check in checks]
    rows += [
        (label(metric, result.unit), figure(metric, result.metrics[metric]), "", "", "", f"not gated: {why}")
        for metric, why in list(result.not_gated.items())[:_MOST_ROWS]
        if metric in result.metrics
    ]
    if not rows and result.attempts and result.candidate:
        rows = [(*cells, "-", "", "", "") for cells in main_figures(result)]
    return table([("", "measured", result.compared_with, "change", "limit", ""), *rows], "<>>>><") if rows else []


def check_cells(check: Check, unit: str) -> tuple[str, ...]:
    values = (figure(check.metric, check.measured), figure(check.metric, check.baseline))
    compared = (*values, change(check.measured, check.baseline)) if check.baseline is not None else ("", "", "")
    if check.metric == "reference_mean_loss" and check.measured is not None:
        compared = (f"{check.measured:.2%}", "", "")
    status = "ok" if check.passed else "FAIL" if check.step is None else f"FAIL at step {check.step}"
    return (label(check.metric, unit)[:100], *compared, check.allowed, status)


def main_attempt(result: Result) -> AttemptResult:
    """Return the attempt whose log tells most: the last one if it broke, or else the first that was judged."""
    last, judged = result.attempts[-1], [attempt for attempt in result.attempts if "crash" not in attempt.failures]
    return last if set(last.failures) - {"throughput"} or not judged else judged[0]


def _attempt_lines(result: Result) -> Iterator[str]:
    for index, attempt in enumerate(result.attempts if len(result.attempts) > 1 else (), 1):
        speed = "" if attempt.throughput is None else f"{number(attempt.throughput)} {result.unit}, "
        waited = f" after a wait of {duration(attempt.waited_seconds)}" if attempt.waited_seconds >= 1 else ""
        yield f"attempt {index}: {speed}{duration(attempt.seconds)}{waited}, {', '.join(attempt.failures) or 'ok'}"


def _next_steps(result: Result, output: Path, record_command: str, bisect_command: str) -> Iterator[str]:
    """Yield the lines that say what has changed, which files to read and which command to run next."""
    if result.comparison and result.comparison.changes:
        yield "rounds: " + " ".join(f"{one:+.1%}" for one in result.comparison.changes)
    if result.changed:
        yield f"changed since the baseline: {', '.join(result.changed)}"
    if result.attempts:
        folder = output / main_attempt(result).folder
        further = (("log", path.name) for path in sorted(folder.glob("train.*.log")))
        for name, file in (("log", LOG), *further, ("stacks", "stacks.txt"), ("repeat", "repro.sh")):
            if (folder / file).exists():
                yield f"{name + ':':<7} {shown(folder / file)}"
    if result.explanation and result.explanation.folder:
        yield f"trace:  {shown(output / result.explanation.folder)}"
    if can_be_accepted(result):
        yield f"accept: {accept_command(result, output)}"
    # A run that was stopped early cannot be accepted. A new baseline would not mend a comparison.
    stopped = result.failures == ["loss"] and not (result.candidate or result.comparison)
    if record_command and (stopped or (result.candidate and {"no-baseline", "stale-baseline"} & set(result.failures))):
        yield f"record: {record_command}"
    if bisect_command and set(result.failures) - _NOT_FROM_A_COMMIT:
        yield f"find the commit: {bisect_command}"
