"""Says why a case has failed, from a trace of it and one of what it was compared with."""

from collections.abc import Iterable, Sequence
from typing import Any

from pydantic import Field

from pytest_fluxperf.errors import Failure
from pytest_fluxperf.explain.divergence import Divergence, Point, first_difference
from pytest_fluxperf.explain.model import NonFinite, Stored, Trace, model_of, path_of
from pytest_fluxperf.explain.settings import changes_between
from pytest_fluxperf.explain.speed import Growth, slowing_between

SPEED_FAILURES: frozenset[Failure] = frozenset({"throughput"})
NUMBER_FAILURES: frozenset[Failure] = frozenset({"loss", "weights", "accuracy", "reference", "non-finite"})
_MOST_POINTS = 300


class Explanation(Stored):
    speed: list[Growth] = Field(default_factory=list)
    """What has grown, largest first, in seconds a step."""
    loss: Divergence | None = None
    """The first thing that differs, or the place that made the first NaN."""
    unexplained_seconds: float | None = None
    unexplained: float | None = None
    """The part of the slowdown that nothing in the traces accounts for, in seconds a step and as a share."""
    slower_host: str | None = None
    """How the host is slower throughout."""
    straggler: int | None = None
    """The rank that the others wait for."""
    split: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """The seconds of each phase of a step, before and after. A change in the whole host is taken out."""
    distances: list[Point] = Field(default_factory=list)
    """How far apart the tensors are, through the step that differs."""
    notes: list[str] = Field(default_factory=list)
    problem: str | None = None
    """Why there is no explanation."""
    folder: str | None = None
    """Where the profiler's own files are, relative to the output folder."""


def can_explain(failures: Iterable[Failure]) -> bool:
    """Return whether a trace can say anything about one of these failures."""
    return not (SPEED_FAILURES | NUMBER_FAILURES).isdisjoint(failures)


def explain(
    before: Trace | None,
    after: Trace,
    failures: Sequence[Failure] | None = None,
    slowdown: float | None = None,
    is_paired: bool = False,
) -> Explanation:
    """Compare two traces. Without `before`, only a NaN can be explained.

    `failures` says what is to be explained; by default it is all that differs. `slowdown` is how many seconds longer a
    step has become, if that was measured outside the traces. If `is_paired`, that was done on one host at one
    time, so the host is not to blame.
    """
    notes = [f"In the trace before, {problem}." for problem in (before.problems if before else ())]
    notes += [f"In this trace, {problem}." for problem in after.problems]
    fields: dict[str, Any] = {}
    if before:
        before = _with_models_named_as_in(before, after)
    if before and (failures is None or SPEED_FAILURES.intersection(failures)):
        fields |= _speed(before, after, slowdown, is_paired, notes)
    if before and (failures is None or NUMBER_FAILURES.intersection(failures)):
        finding = first_difference(before, after, has_failed=failures is not None and not after.non_finite)
        fields |= {"loss": finding.divergence, "distances": _fewer(finding.points)}
        notes += [] if after.non_finite else finding.notes
    if after.non_finite:
        if (first := fields.get("loss")) and first.place != _origin(after.non_finite).place:
            notes.append(f"The first difference: {first.place}: {first.detail}.")
        fields["loss"] = _origin(after.non_finite)
    elif failures and "non-finite" in failures:
        notes.append("The loss and the weights stayed finite in the traced run.")
    return Explanation(**fields, notes=notes)


def _origin(origin: NonFinite) -> Divergence:
    value = "NaN" if origin.value == "nan" else "infinity"
    return Divergence(
        **origin.model_dump(include={"stage", "step", "rank"}),
        module=path_of(origin.module),
        model=model_of(origin.module),
        detail=f"the first {value} {'is there' if origin.stage in ('inputs', 'initial weights') else 'is made there'}",
    )


def _speed(before: Trace, after: Trace, slowdown: float | None, is_paired: bool, notes: list[str]) -> dict[str, Any]:
    for one, other in ((before.platform, after.platform), (before.framework, after.framework)):
        if one and other and one != other:
            notes.append(f"The traces are from {one} and {other}, so their times are not compared.")
            return {}
    if not (before.timing and after.timing):
        notes += [] if before.problems or after.problems else ["One of the traces has no times."]
        return {}
    slowing = slowing_between(before.timing, after.timing)
    if slowing.straggler is not None:
        lag = f"{1000 * slowing.straggler_seconds:.1f} ms"
        notes.append(f"Rank {slowing.straggler} is a straggler: the others wait {lag} a step for it.")
    if before.steps and after.steps:
        changes = changes_between(before.steps[0], after.steps[0])
        notes += [f"The setting {change}." for change in changes if change.effect != "update" or ":" not in change.name]
        old, new = (_input_values(trace) for trace in (before, after))
        if old and new and abs(new / old - 1) > 0.05:
            notes.append(f"The inputs of the first step have {new / old:.2f} times as many values.")
    if slowing.recomputes:
        notes.append("The backward pass now repeats parts of the forward pass, as gradient checkpointing does.")
    explained = sum(one.seconds for one in slowing.grown)
    whole = slowing.seconds if slowdown is None else slowdown
    host = slowing.host if explained < whole / 2 else None
    if host and is_paired:
        notes.append(f"This trace is slower throughout: {host}. That may be the host, or a setting that slows all.")
    elif host:
        explained += slowing.host_seconds
    rest = max(whole - explained, 0.0)
    return {
        "speed": list(slowing.grown),
        "unexplained_seconds": rest,
        "unexplained": rest / whole if whole > 0 else None,
        "slower_host": None if is_paired else host,
        "straggler": slowing.straggler,
        "split": slowing.split,
    }


def _input_values(trace: Trace) -> int:
    return sum(one.size for event in trace.steps[0].events if event.kind == "inputs" for one in event.fingerprints)


def _with_models_named_as_in(trace: Trace, other: Trace) -> Trace:
    """Return the trace with the other's names for its models, where the class of a model has been replaced."""

    def models(one: Trace) -> list[str | None]:
        events = one.steps[0].events if one.steps else ()
        return list(dict.fromkeys(model_of(event.module) for event in events if event.kind == "inputs"))

    own, others = models(trace), models(other)
    names = dict(
        zip((one for one in own if one not in others), (one for one in others if one not in own), strict=False)
    )
    if not names:
        return trace

    def renamed(items: Iterable[Any]) -> tuple[Any, ...]:
        return tuple(
            item._replace(module=f"{names[model]}:{path_of(item.module)}") if model in names else item
            for item in items
            for model in [model_of(item.module)]
        )

    steps = tuple(step.model_copy(update={"events": renamed(step.events)}) for step in trace.steps)
    timing = trace.timing and trace.timing.model_copy(update={"rows": renamed(trace.timing.rows)})
    return trace.model_copy(update={"steps": steps, "timing": timing})


def _fewer(points: Sequence[Point]) -> list[Point]:
    """Return a few hundred of the points. Of each stretch, that is the first above its limit, or else the farthest."""
    size = -(-len(points) // _MOST_POINTS) or 1
    stretches = (points[start : start + size] for start in range(0, len(points), size))
    return [
        next((one for one in stretch if one.distance > one.limit), max(stretch, key=lambda one: one.distance))
        for stretch in stretches
    ]
