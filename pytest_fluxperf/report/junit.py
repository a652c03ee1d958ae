"""What JUnit XML says of a result, beyond pytest's own outcome and text."""

from collections.abc import Sequence

from pytest_fluxperf.report import overview
from pytest_fluxperf.report.overview import clipped
from pytest_fluxperf.report.result import NOTABLE_WAIT, Result
from pytest_fluxperf.report.text import check_table, figure, label

_BUILT_IN = ("throughput", "final_loss", "last_loss", "step_seconds", "peak_memory_bytes", "wall_seconds")
_MOST_FURTHER = 50


def properties(result: Result) -> list[tuple[str, str]]:
    values: dict[str, object] = {
        "id": result.id,
        "platform": result.platform,
        "devices": ",".join(map(str, result.devices)),
        "failures": ",".join(result.failures),
        "unit": result.unit if result.metrics.get("throughput") is not None else None,
        **{name: result.metrics.get(name) for name in _BUILT_IN},
        "waited_seconds": round(result.waited_seconds, 3) if result.waited_seconds > NOTABLE_WAIT else None,
    }
    for check in sorted(result.checks, key=lambda check: check.passed)[:_MOST_FURTHER]:
        values.setdefault(check.metric, check.measured)
        values[f"{check.metric}_baseline"] = check.baseline
        values[f"{check.metric}_limit"] = check.limit
        values[f"{check.metric}_step"] = check.step
    for name, value in list(result.metrics.items())[:_MOST_FURTHER]:
        values.setdefault(name, value)
    # pytest escapes a property's value, and not its name.
    return [
        (clipped(name, 200), clipped(str(value), 1000)) for name, value in values.items() if value not in (None, "")
    ]


def suite_properties(results: Sequence[Result]) -> list[tuple[str, str]]:
    versions = {f"{name}_version": version for name, version in overview.versions(results).items()}
    return list({**overview.circumstances(results), **versions}.items())


def output_of(result: Result) -> str:
    """The figures as text, for dashboards that show no properties."""
    shown = ("throughput", "final_loss", "peak_memory_bytes")
    figures = [(name, value) for name in shown if (value := result.metrics.get(name)) is not None]
    summary = [result.outcome, *(f"{label(name, result.unit)} {figure(name, value)}" for name, value in figures)]
    lines = [
        f"{result.id}{f' on {result.platform}' if result.platform else ''}: {', '.join(summary)}",
        *check_table(result),
        *(f"warning: {warning}" for warning in result.warnings),
    ]
    return "\n".join(lines) + "\n"
