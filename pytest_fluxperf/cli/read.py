"""`fluxperf read`, which shows what fluxperf reads from a log or a steps file."""

import json
import math
from argparse import Namespace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pytest_fluxperf.cases.reader_choice import ReaderChoice, reader_names
from pytest_fluxperf.cases.schema import Measure
from pytest_fluxperf.errors import FluxperfError, suggest
from pytest_fluxperf.metrics.measurement import measure
from pytest_fluxperf.metrics.sources.saved import Saved, read_saved
from pytest_fluxperf.wording import number, printable, size, table


def register(commands: Any) -> None:
    parser = commands.add_parser("read", help="show what fluxperf reads from a log or a steps file")
    parser.add_argument("log", type=Path, metavar="LOG", help="the file, or - for standard input")
    parser.add_argument("--json", action="store_true", help="print JSON")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--reader", default="auto", metavar="NAME", help="use this reader alone")
    how.add_argument("--pattern", metavar="RE", help="a regular expression with named groups: step, loss, seconds")
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> None:
    figures = _figures(read_saved(arguments.log, _choice(arguments.reader, arguments.pattern)))
    if arguments.json:
        print(json.dumps(_without_nan(figures), indent=1))
    else:
        print(printable("\n".join(table(_rows(figures), "<<"))))


def _choice(name: str, pattern: str | None) -> ReaderChoice:
    try:
        choice = ReaderChoice(name=name) if pattern is None else ReaderChoice(pattern=(pattern,))
    except ValidationError as error:
        raise FluxperfError(f"--pattern: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from error
    if choice.name not in (known := reader_names()):
        raise FluxperfError(f"--reader: unknown reader '{name}'; {suggest(name, known)}")
    return choice


def _figures(saved: Saved) -> dict[str, Any]:
    """Return the fields that `--json` prints."""
    readings, crash = saved.readings, saved.crash
    measurement = measure(readings, Measure(), 1)
    speed, total = measurement.speed, readings.total
    return {
        "reader": saved.reader,
        "first_step": measurement.first_step,
        "last_step": measurement.last_step,
        "steps_read": len(readings.steps),
        "total": total,
        "complete": measurement.reached(total) and not readings.problems if total else None,
        "last_loss": readings.last_loss,
        "final_loss": measurement.final_loss,
        "first_non_finite": measurement.first_non_finite,
        "step_seconds": speed.step_seconds if speed else None,
        "throughput": speed.throughput if speed and "samples" in readings.series else None,
        "peak_memory_bytes": measurement.peak_memory_bytes,
        "world_size": readings.world_size,
        "series": sorted(measurement.series),
        "metrics": dict(measurement.metrics),
        # A log does not show how its run exited.
        "crash": crash and {"failure": crash.failure, "cause": crash.headline.removeprefix("exited with 0, but ")},
        "problems": readings.problems,
        "warnings": readings.warnings,
    }


def _without_nan(value: Any) -> Any:
    """Return the value with each NaN and infinity as text, since strict JSON has no such numbers."""
    if isinstance(value, dict):
        return {key: _without_nan(inner) for key, inner in value.items()}
    return str(abs(value)) if isinstance(value, float) and not math.isfinite(value) else value


def _rows(figures: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the rows of the table that is printed without `--json`."""
    steps = "{first_step} to {last_step}".format_map(figures) if figures["steps_read"] else "none"
    if figures["total"]:
        steps += f" of {figures['total']}" + ("" if figures["complete"] else ", incomplete")
    rows = [
        ("reader", figures["reader"]),
        ("steps", steps),
        ("last loss", number(figures["last_loss"])),
        ("final loss", number(figures["final_loss"])),
        ("seconds a step", number(figures["step_seconds"])),
    ]
    further = [
        ("samples a second", figures["throughput"] and number(figures["throughput"])),
        ("peak memory", figures["peak_memory_bytes"] and size(figures["peak_memory_bytes"])),
        ("world size", figures["world_size"]),
        ("not finite at step", figures["first_non_finite"]),
        ("series", ", ".join(figures["series"]) or None),
        *((name, number(value)) for name, value in figures["metrics"].items()),
        ("crash", figures["crash"] and figures["crash"]["cause"]),
        *(("problem", problem) for problem in figures["problems"]),
        *(("warning", warning) for warning in figures["warnings"]),
    ]
    return rows + [(name, str(value)) for name, value in further if value is not None]
