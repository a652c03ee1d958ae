"""`fluxperf read`, which shows what fluxperf reads from a log, a table or a steps file."""

import json
import math
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pytest_fluxperf.cases.reader_choice import ReaderChoice, reader_names
from pytest_fluxperf.cases.schema import Measure
from pytest_fluxperf.errors import FluxperfError, suggest
from pytest_fluxperf.gate.faults.dead_run import dead_run
from pytest_fluxperf.launch.crashes.diagnosis import without_exit_status
from pytest_fluxperf.metrics.measurement import measure
from pytest_fluxperf.metrics.parsing.logged_launch import ReadOptions
from pytest_fluxperf.metrics.sources.saved import Saved, read_saved
from pytest_fluxperf.wording import number, printable, size, table


def register(commands: Any) -> None:
    parser = commands.add_parser("read", help="show what fluxperf reads from a log, a table or a steps file")
    parser.add_argument("log", type=Path, metavar="FILE", help="the file, or - for standard input")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_reader_options(parser)
    parser.add_argument("--grad-accum", type=int, default=1, metavar="N", help="the micro-batches of a step")
    parser.set_defaults(run=run)


def add_reader_options(parser: ArgumentParser) -> None:
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--reader", default="auto", metavar="NAME", help="use this reader alone")
    how.add_argument(
        "--pattern",
        action="append",
        metavar="RE",
        help="a regular expression with named groups: step, loss, seconds; it may be given several times",
    )
    how.add_argument(
        "--column", action="append", metavar="GROUP=NAME", help="a table's column or tag, as in loss=train/cost"
    )


def chosen_reader(arguments: Namespace) -> ReaderChoice:
    """Return the reader that the options of `add_reader_options` choose."""
    keys: dict[str, Any] = {"name": arguments.reader, "pattern": arguments.pattern}
    for column in arguments.column or ():
        group, _, name = column.partition("=")
        if not (group and name) or group in ReaderChoice.model_fields:
            raise FluxperfError(f"--column: '{column}' names no group and column; write it like loss=train/cost")
        # Any glob says that the file is a table.
        keys |= {group: name, "file": "*"}
    try:
        choice = ReaderChoice(**keys)
    except ValidationError as error:
        raise FluxperfError(f"--pattern: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from error
    if choice.name not in (known := reader_names()):
        raise FluxperfError(f"--reader: unknown reader '{arguments.reader}'; {suggest(arguments.reader, known)}")
    return choice


def run(arguments: Namespace) -> None:
    if arguments.grad_accum < 1:
        raise FluxperfError(f"--grad-accum cannot be {arguments.grad_accum}; write a whole number of 1 or more")
    saved = read_saved(arguments.log, chosen_reader(arguments), ReadOptions(grad_accum=arguments.grad_accum))
    figures = _figures(saved)
    if arguments.json:
        print(json.dumps(_without_nan(figures), indent=1))
    else:
        print(printable("\n".join(table(_rows(figures), "<<"))))


def _figures(saved: Saved) -> dict[str, Any]:
    """Return the fields that `--json` prints."""
    readings, crash = saved.readings, saved.crash
    measurement = measure(readings, Measure(), 1)
    speed, total = measurement.speed, readings.total
    # A summary stands for the whole run as one step, whose number and time mean nothing.
    has_steps = readings.counts != "summary"
    dead = dead_run(measurement)
    return {
        "reader": saved.reader,
        "counts": readings.counts,
        "first_step": measurement.first_step if has_steps else None,
        "last_step": measurement.last_step if has_steps else None,
        "steps_read": len(readings.steps) * has_steps,
        "total": total,
        "complete": measurement.reached(total) and not readings.problems if total else None,
        "last_loss": readings.last_loss,
        "final_loss": measurement.final_loss,
        "first_non_finite": measurement.first_non_finite,
        "step_seconds": speed.step_seconds if speed and has_steps else None,
        "throughput": speed.throughput if speed and "samples" in readings.series else None,
        "peak_memory_bytes": measurement.peak_memory_bytes,
        "world_size": readings.world_size,
        "series": sorted(measurement.series),
        "metrics": dict(measurement.metrics),
        # A log does not show how its run exited.
        "crash": crash and {"failure": crash.failure, "cause": without_exit_status(crash)},
        "dead_run": dead and dead.headline,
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
    if figures["counts"] == "batches":
        steps += " (batches; if the run accumulates gradients, add --grad-accum N)"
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
        ("dead run", figures["dead_run"]),
        *(("problem", problem) for problem in figures["problems"]),
        *(("warning", warning) for warning in figures["warnings"]),
    ]
    return rows + [(name, str(value)) for name, value in further if value is not None]
