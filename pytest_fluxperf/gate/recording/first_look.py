"""Tells the author of a case what its first recorded run showed, and what to put in the case."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.workload import unit_of
from pytest_fluxperf.metrics.measurement import Measurement
from pytest_fluxperf.wording import counted, number, shown

_SOURCES = {"steps": "its steps file", "instrument": "the instrument"}
_READERS_OF_TEXT = ("megatron", "torchtitan", "mindformers", "paddlenlp", "verl", "fairseq", "nanogpt", "nemo")


def first_look(case: Case, measurement: Measurement, log: Path | None) -> tuple[str, ...]:
    """Return the lines to print when the case gets its first baseline. A workload needs none.

    `log` is the output file that gave the steps, if one did.
    """
    if case.workload or measurement.last_step is None:
        return ()
    reader = measurement.method.reader or "steps"
    where, how = (
        shown(log) if log else "its output",
        "the case's pattern" if reader == "pattern" else f"the reader '{reader}'",
    )
    source = _SOURCES.get(reader, f"{where}, with {how}")
    what = "the script's summary" if reader == "summary" else f"{counted(_steps(measurement), 'step')} from {source}"
    samples = _samples(measurement)
    seen = f"it reports {number(samples)} samples a step" if samples else "it reports no batch size"
    counts = f", so a step counts as {counted(round(case.samples_per_step), 'sample')}" if not samples else ""
    unit = f"its speed is in {unit_of(case)}" if measurement.speed else "it has no step times"
    lines = [f"read {what}; {seen}{counts}; {unit}"]
    if keys := list(_keys_to_add(case, measurement)):
        lines += ["put this in the case, and record it again:", *(f"  {key}" for key in keys)]
    if measurement.speed and unit_of(case) == "images/s" and not case.measure.unit:
        is_text = reader in _READERS_OF_TEXT or any("token" in name for name in measurement.series)
        condition = "it looks like a language model, so" if is_text else "if its samples are not images,"
        lines.append(f"{condition} add 'measure: {{unit: samples/s}}'; the baseline stays valid")
    return tuple(lines)


def _keys_to_add(case: Case, measurement: Measurement) -> Iterator[str]:
    samples = _samples(measurement)
    if not (case.origin.written.get("batch_size") or case.measure.samples_per_step):
        each = samples / case.devices / case.grad_accum if samples else None
        if each is None and measurement.speed:
            yield "batch_size: N   # the samples that one device takes at a time"
        elif each and round(each) > 1 and abs(each - round(each)) < each / 100:
            yield f"batch_size: {round(each)}"
    if case.last_step is None and measurement.method.reader != "summary":
        yield f"steps: {_steps(measurement)}"


def _samples(measurement: Measurement) -> float | None:
    """Return the usual number of samples in a step. The last batch of an epoch is often smaller."""
    samples = measurement.series.get("samples")
    return median(samples.values) if samples else None


def _steps(measurement: Measurement) -> int:
    if measurement.total and measurement.reached(measurement.total):
        return measurement.total
    return (measurement.last_step or 0) + (measurement.first_step == 0)
