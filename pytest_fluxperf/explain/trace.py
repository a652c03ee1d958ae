"""Reads and writes the file of a trace. It is JSON, with the events and the rows packed into one text."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.errors import FluxperfError, refuse_newer
from pytest_fluxperf.explain.model import VERSION, Event, Step, Trace, depth_of, rows_cut_to
from pytest_fluxperf.explain.packing import pack, unpack
from pytest_fluxperf.wording import shown

__all__ = ["LARGEST_BYTES", "TRACE_FILE", "Trace", "beside", "read_trace", "write_trace"]

TRACE_FILE = "trace.json"
"""The name of the trace in a case's result folder."""
LARGEST_BYTES = 200_000
_OF_THE_WHOLE = ("batch", "inputs", "loss", "all gradients", "applied gradients", "all updates", "kept weights")
_ALL = 99
_MOST_RANKS = 8


def beside(baseline: Path) -> Path:
    """Return the path of the trace that belongs to a baseline's file."""
    return baseline.with_name(f"{baseline.stem}.{TRACE_FILE}")


def write_trace(path: Path, trace: Trace) -> None:
    """Write the trace, with as much detail as fits into `LARGEST_BYTES`."""
    for smaller in _ever_smaller(trace):
        if len(text := _text_of(smaller)) <= LARGEST_BYTES:
            break
    write_atomically(path, text)


def read_trace(path: Path) -> Trace:
    """Read a trace. Raise FluxperfError if the file is none, is damaged or is from a later release."""
    try:
        tree = json.loads(path.read_bytes())
        if not isinstance(tree, dict) or not isinstance(tree.get("version"), int) or "packed" not in tree:
            raise ValueError("it has no 'version' or no 'packed'")
        refuse_newer(path, tree["version"], VERSION)
        return _trace_of(tree)
    except OSError as error:
        raise FluxperfError(f"{shown(path)}: cannot be read: {error.strerror}") from error
    except ValidationError as error:
        first = error.errors()[0]
        raise _damaged(path, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise _damaged(path, str(error)) from error


def _damaged(path: Path, why: str) -> FluxperfError:
    fix = "record it again with --update-baselines --fluxperf-explain"
    return FluxperfError(f"{shown(path)} is no trace, or is damaged ({why}); {fix}")


def _text_of(trace: Trace) -> str:
    tree = trace.model_dump(mode="json", exclude={"timing": {"rows"}, "steps": True})
    # A step has only the settings that differ from those of the step before.
    steps, earlier = [], dict[str, Any]()
    for step in trace.steps:
        changed = {name: value for name, value in step.settings.items() if (name, value) not in earlier.items()}
        steps.append(json.dumps([step.rank, step.number, changed, sorted(earlier.keys() - step.settings.keys())]))
        earlier = step.settings
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in tree.items()]
    packed = pack([step.events for step in trace.steps], trace.timing.rows if trace.timing else ())
    return "{\n" + ",\n".join([*lines, f'"steps": [{", ".join(steps)}]', f'"packed": "{packed}"']) + "\n}\n"


def _trace_of(tree: dict[str, Any]) -> Trace:
    events, rows = unpack(tree["packed"])
    steps, settings = [], dict[str, Any]()
    for (rank, number, changed, gone), own in zip(tree["steps"], events, strict=True):
        settings = {name: value for name, value in {**settings, **changed}.items() if name not in gone}
        steps.append({"rank": rank, "number": number, "settings": settings, "events": own})
    timing = {**tree["timing"], "rows": rows} if tree["timing"] else None
    return Trace.model_validate({**tree, "steps": steps, "timing": timing})


def _ever_smaller(trace: Trace) -> Iterator[Trace]:
    """Yield the trace with less and less detail. The first rank's first pass keeps its detail longest."""
    yield trace
    for first, later, time in (
        *((_ALL, _ALL - 1, None), (_ALL, 2, None), (_ALL, 0, None), (_ALL, 0, 3), (_ALL, 0, 2)),
        *((_ALL - 1, 0, 2), (4, 0, 2), (3, 0, 2), (2, 0, 2), (2, 0, 0), (1, 0, 0), (0, 0, 0)),
    ):
        steps = tuple(_with_depths(step, first, later) for step in trace.steps if step.rank < _MOST_RANKS)
        timing = trace.timing and trace.timing.model_copy(
            update={"rows": rows_cut_to(trace.timing.rows, time), "depth": time}
        )
        yield trace.model_copy(update={"steps": steps, "timing": timing})


def _with_depths(step: Step, first: int, later: int) -> Step:
    """Return the step without its deeper modules. `first` is the depth for the first pass, and `later` for the rest."""

    def is_kept(event: Event) -> bool:
        is_first = (step.rank, step.number) == (0, 1) and (event.passes == 0 or event.kind == "update")
        depth = first if is_first else later
        # If some of the gradients between modules were gone, the next one would get the blame.
        if event.kind == "gradient":
            return depth == _ALL
        if event.kind in ("enter", "exit"):
            return depth_of(event.module) <= depth
        return event.kind in _OF_THE_WHOLE or depth > 2

    return step.model_copy(update={"events": tuple(filter(is_kept, step.events))})
