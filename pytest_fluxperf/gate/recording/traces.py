"""Keeps a trace beside a baseline. It holds a digest of that baseline, since it says nothing about a later one."""

import hashlib
from dataclasses import replace
from pathlib import Path

from pytest_fluxperf.atomic import writing
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.explain.explanation import explain
from pytest_fluxperf.explain.trace import TRACE_FILE, Trace, beside, read_trace, write_trace
from pytest_fluxperf.gate.baselines.file import read_baseline
from pytest_fluxperf.gate.recording.writing import Change
from pytest_fluxperf.wording import shown

_HOW_TO_STORE = "store one with --update-baselines --fluxperf-explain, from the code that gave the baseline"


def stored_trace(baseline: Path) -> Trace:
    """Return the trace that was stored with this baseline. Raise FluxperfError, with the fix, if there is none."""
    path = beside(baseline)
    if not path.exists():
        raise FluxperfError(f"there is no {shown(path)}; {_HOW_TO_STORE}")
    trace = read_trace(path)
    if trace.baseline != _digest_of(baseline):
        raise FluxperfError(f"{shown(path)} is from another recording than its baseline; {_HOW_TO_STORE}")
    return trace


def trace_beside(baseline: Path) -> Trace | None:
    """Return the trace that was stored with this baseline, or None if there is none that can be used."""
    try:
        return stored_trace(baseline)
    except FluxperfError:
        return None


def trace_note(baseline: Path) -> str:
    """Say in a few words whether the baseline has a trace."""
    if not beside(baseline).exists():
        return ""
    return "with a trace" if trace_beside(baseline) else "with a trace that is outdated or damaged"


def with_trace_stored(change: Change, result_folder: Path) -> Change:
    """Store the result's trace, if it has one, beside the baseline that was just recorded. Note what went wrong."""
    path, note = beside(change.path), None
    try:
        if (result_folder / TRACE_FILE).exists():
            _store(change.path, read_trace(result_folder / TRACE_FILE))
        elif change.status != "unchanged" and path.exists() and not trace_beside(change.path):
            note = f"{shown(path)} is now older than its baseline, and is not used; record with --fluxperf-explain"
    except FluxperfError as error:
        note = f"its trace was not stored: {error}"
    return replace(change, notes=(*change.notes, note)) if note else change


def _store(baseline: Path, trace: Trace) -> None:
    """Write the trace, unless the stored one says the same. Git then shows no change."""
    if (old := trace_beside(baseline)) and (old.runs, bool(old.timing)) >= (trace.runs, bool(trace.timing)):
        change = explain(old, trace)
        if old.platform == trace.platform and not (change.loss or change.speed or old.problems):
            return
    write_trace(beside(baseline), trace.model_copy(update={"baseline": _digest_of(baseline)}))


def remove_trace(baseline: Path) -> None:
    with writing(beside(baseline)):
        beside(baseline).unlink(missing_ok=True)


def _digest_of(path: Path) -> str | None:
    """Return a digest of what the baseline holds. Its comments, its layout and its line endings do not count."""
    if (baseline := read_baseline(path)) is None:
        return None
    return hashlib.sha256(baseline.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:16]
