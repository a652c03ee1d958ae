"""Makes a trace of what the ranks of a traced run have written, and adds the noise that a repeated run shows."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, get_args

from pytest_fluxperf.explain.model import Event, Fingerprint, NonFinite, RankTime, Row, Stage, Step, Timing, Trace
from pytest_fluxperf.explain.packing import as_stored
from pytest_fluxperf.explain.pairs import pairs_of
from pytest_fluxperf.explain.speed import slowest_first

Record = dict[str, Any]


def records_of(data: bytes) -> list[Record]:
    """Return the records of one rank's file. If several processes have trained as that rank, the first one counts."""
    records = []
    for line in data.splitlines():
        try:
            records.append(json.loads(line))
        except ValueError:
            # A process that is killed may leave half a line.
            continue
    trainer = next((record["pid"] for record in records if "problem" not in record), None)
    return [record for record in records if trainer in (None, record["pid"])]


def trace_of(ranks: Sequence[Sequence[Record]], **facts: Any) -> Trace:
    """Return the trace of these records, which are listed by rank."""

    def found(key: str) -> list[tuple[int, Record]]:
        return [(rank, record) for rank, records in enumerate(ranks) for record in records if key in record]

    origins = [NonFinite(rank=rank, **record["non_finite"]) for rank, record in found("non_finite")]
    return Trace(
        **facts,
        framework=next((record["done"] for _, record in found("done")), ""),
        problems=tuple(dict.fromkeys(record["problem"] for _, record in found("problem"))),
        # A NaN reaches the other ranks with the gradients.
        non_finite=min(origins, key=lambda one: (one.step, get_args(Stage).index(one.stage)), default=None),
        timing=_timing({rank: record["timing"] for rank, record in found("timing")}),
        steps=tuple(
            Step(rank=rank, number=record["step"], settings=record["settings"], events=_events(record["events"]))
            for rank, record in found("events")
        ),
    )


def with_noise(trace: Trace, repeated: Trace) -> Trace:
    """Return the trace with the noise between it and another trace of the same code."""
    others = {(step.rank, step.number): step for step in repeated.steps}
    steps = tuple(_noisy_step(step, others.get((step.rank, step.number))) for step in trace.steps)
    timings = [timing for timing in (trace.timing, repeated.timing) if timing]
    timing = _noisy_timing(*timings) if len(timings) == 2 else next(iter(timings), None)
    return trace.model_copy(update={"steps": steps, "timing": timing, "runs": trace.runs + repeated.runs})


def _events(listed: Iterable[list[Any]]) -> tuple[Event, ...]:
    events = (Event(*fields) for fields in listed)
    return tuple(
        event._replace(fingerprints=tuple(as_stored(Fingerprint(*one)) for one in event.fingerprints))
        for event in events
    )


def _timing(tables: dict[int, Record]) -> Timing | None:
    if not tables:
        return None
    ranks = slowest_first([RankTime(rank=rank, **table) for rank, table in tables.items()])
    table = tables[ranks[0].rank]
    return Timing(steps=table["steps"], ranks=ranks, rows=table["rows"])


def _noisy_step(step: Step, other: Step | None) -> Step:
    if other is None:
        return step
    distances = {id(pair.before): pair.distance for pair in pairs_of(step.events, other.events)}
    events = tuple(event._replace(noise=max(event.noise, distances.get(id(event), 0.0))) for event in step.events)
    # A setting that differs between two runs of the same code is a counter or a timer, and no setting.
    settings = {name: value for name, value in step.settings.items() if other.settings.get(name, value) == value}
    return step.model_copy(update={"events": events, "settings": settings})


def _noisy_timing(*timings: Timing) -> Timing:
    """Return the timing of the quicker run. Its doubt grows where the other differs by more than it does throughout."""
    quicker, slower = sorted(timings, key=lambda timing: sum(row.seconds for row in timing.rows))
    others = {row[:4]: row.seconds for row in slower.rows}
    factor = sum(others.values()) / (sum(row.seconds for row in quicker.rows) or 1.0) or 1.0

    def noisy(row: Row) -> Row:
        return row._replace(doubt=max(row.doubt, abs(others.get(row[:4], 0.0) / factor - row.seconds)))

    return quicker.model_copy(update={"rows": tuple(map(noisy, quicker.rows))})
