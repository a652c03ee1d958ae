"""Reads a log, a metric file, a result, a baseline or a trace into the one form in which runs are compared."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pytest_fluxperf.cases.reader_choice import ReaderChoice
from pytest_fluxperf.cases.schema import Measure
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.explain.trace import LARGEST_BYTES, TRACE_FILE, Trace, beside, read_trace
from pytest_fluxperf.gate.baselines.file import read_baseline
from pytest_fluxperf.gate.baselines.model import Figures
from pytest_fluxperf.gate.porting import Losses, stops_short
from pytest_fluxperf.gate.recording.golden import is_golden, read_golden
from pytest_fluxperf.gate.recording.traces import stored_trace
from pytest_fluxperf.launch.command import LOG, STEPS
from pytest_fluxperf.launch.crashes.diagnosis import without_exit_status
from pytest_fluxperf.metrics.measurement import Measurement, measure
from pytest_fluxperf.metrics.readings import Series
from pytest_fluxperf.metrics.sources.saved import Saved, read_saved
from pytest_fluxperf.report.files import RESULT, RESULTS, read_result
from pytest_fluxperf.report.result import Result
from pytest_fluxperf.report.text import main_attempt
from pytest_fluxperf.wording import first_few, shown


@dataclass(frozen=True)
class StoredRun:
    name: str
    kind: str
    """What it was read as, such as `a baseline`."""
    losses: Losses
    step_seconds: float | None = None
    samples_per_step: float | None = None
    """None where neither the run nor its case says."""
    non_finite: str | None = None
    broken: str | None = None
    """How the run broke, if it did."""
    unfinished: str | None = None
    """How far it got, if it stops before the total that it announces."""
    warnings: tuple[str, ...] = ()
    trace: Trace | None = None
    is_trace: bool = False
    """It is a trace and nothing else, so its losses are those of a few steps."""


def read_stored_run(path: Path, choice: ReaderChoice) -> StoredRun:
    if path.name in (RESULT, RESULTS) and path.is_file():
        path = path.parent
    if path.is_dir() and (folder := _case_folder(path)):
        run = _from_result(folder, read_result(folder / RESULT))
        return _with_trace(run, lambda: read_trace(folder / TRACE_FILE), folder / TRACE_FILE)
    if path.suffix.lower() in (".yaml", ".yml") and (baseline := read_baseline(path)):
        run = _from_figures(shown(path), "a baseline", baseline, baseline.settings)
        return _with_trace(run, lambda: stored_trace(path), beside(path))
    if _is_trace(path):
        return _from_trace(shown(path), read_trace(path))
    # A run that was killed leaves its log, and no result.
    return _from_log(path / LOG if (path / LOG).is_file() else path, choice)


def _with_trace(run: StoredRun, read: Callable[[], Trace], path: Path) -> StoredRun:
    """Add the run's trace, if it has one. The losses are compared even if that cannot be read."""
    try:
        return replace(run, trace=read()) if path.exists() else run
    except FluxperfError as error:
        return replace(run, warnings=(*run.warnings, str(error)))


def _is_trace(path: Path) -> bool:
    if path.suffix != ".json" or not path.is_file() or path.stat().st_size > 10 * LARGEST_BYTES:
        return False
    with suppress(OSError):
        return path.name.endswith(TRACE_FILE) or b'"packed":' in path.read_bytes()
    return False


def _from_trace(name: str, trace: Trace) -> StoredRun:
    losses = Series()
    for step in trace.steps:
        # The fingerprint of a loss holds its value. With accumulation, a step has several.
        if step.rank == 0 and (values := [one.fingerprints[0].first for one in step.events if one.kind == "loss"]):
            losses.put(step.number, sum(values))
    bad = f"has a value of {origin.value} at step {origin.step}" if (origin := trace.non_finite) else None
    seconds = trace.timing.ranks[0].seconds if trace.timing else None
    return StoredRun(name, "a trace", Losses(losses), seconds, non_finite=bad, trace=trace, is_trace=True)


def _case_folder(folder: Path) -> Path | None:
    """Return the folder itself if it holds a result, or its one case's folder if it is a run's output."""
    if (folder / RESULT).is_file():
        return folder
    cases = sorted(file.parent for file in folder.glob(f"*/{RESULT}"))
    if len(cases) > 1:
        raise FluxperfError(f"{shown(folder)} holds several cases; name one of {first_few(list(map(shown, cases)))}")
    return cases[0] if cases else None


def _from_log(path: Path, choice: ReaderChoice, last_step: int | None = None) -> StoredRun:
    is_json = path.suffix == ".json" and choice == ReaderChoice()
    saved = Saved("golden values", read_golden(path)) if is_json and is_golden(path) else read_saved(path, choice)
    measurement = measure(saved.readings, Measure(), 1, last_step)
    speed, total, bad = measurement.speed, measurement.total, measurement.non_finite_loss
    is_short = total and not measurement.reached(total)
    return StoredRun(
        name=shown(path),
        kind=f"read by '{saved.reader}'",
        losses=Losses(measurement.series.get("loss", Series())),
        step_seconds=speed.step_seconds if speed else None,
        samples_per_step=speed.throughput * speed.step_seconds if speed and "samples" in measurement.series else None,
        non_finite=f"has a loss of {bad[1]} at step {bad[0]}" if bad else None,
        broken=_how_it_broke(saved, measurement),
        unfinished=f"stops at step {measurement.last_step} of {total}" if is_short else None,
        warnings=tuple(measurement.warnings),
    )


def _how_it_broke(saved: Saved, measurement: Measurement) -> str | None:
    if saved.crash:
        return f"ends in a crash: {without_exit_status(saved.crash)}"
    if measurement.problems:
        return f"cannot be read whole: {measurement.problems[0]}"
    loss = measurement.series.get("loss")
    if loss and stops_short(loss, measurement.last_step or 0):
        return f"goes on to step {measurement.last_step}, and has no loss after step {loss.steps[-1]}"
    return None


def _from_figures(name: str, kind: str, figures: Figures, settings: dict[str, Any]) -> StoredRun:
    speed, (samples, is_known) = figures.median_throughput, _samples(figures, settings)
    return StoredRun(name, kind, Losses.recorded(figures), speed and samples / speed, samples if is_known else None)


def _samples(figures: Figures, settings: dict[str, Any]) -> tuple[float, bool]:
    """Return the samples a step that the throughput rests on, and whether that is more than the case's default."""
    if figures.samples_per_step:
        return figures.samples_per_step[0], True
    written = (settings.get("measure") or {}).get("samples_per_step")
    try:
        batch, devices, accumulated = (float(settings.get(key, 1)) for key in ("batch_size", "devices", "grad_accum"))
        return float(written or batch * devices * accumulated), bool(written or batch > 1)
    except (TypeError, ValueError) as error:
        raise FluxperfError(f"the settings {json.dumps(settings)} give no batch size; compare the logs") from error


def _from_result(folder: Path, result: Result) -> StoredRun:
    run = StoredRun(shown(folder), "a result", Losses(Series()))
    if result.candidate:
        run = _from_figures(run.name, run.kind, result.candidate.figures, result.candidate.settings)
    # The steps file has every step, where the result has at most 200.
    attempt = Path(main_attempt(result).folder).relative_to(result.folder or "") if result.attempts else Path()
    last_step = result.metrics.get("last_step")
    with suppress(FluxperfError):
        whole = _from_log(folder / attempt / STEPS, ReaderChoice(), None if last_step is None else int(last_step))
        run = replace(run, losses=whole.losses, non_finite=whole.non_finite)
    seconds, speed = result.metrics.get("step_seconds"), result.metrics.get("throughput")
    if seconds and speed:
        # A case that names no batch size counts one sample for each device.
        is_known = round(speed * seconds) > result.device_count
        run = replace(run, step_seconds=seconds, samples_per_step=speed * seconds if is_known else None)
    return replace(run, broken=None if result.measured else f"did not run to its end: {result.headline}")
