"""Finds workloads, readers and subcommands by their entry points. The built-in ones are found in the same way."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal

from pytest_fluxperf.errors import FluxperfError, suggest

Kind = Literal["workload", "reader", "command"]


@cache
def _entries(kind: Kind) -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=f"fluxperf.{kind}s")}


def names(kind: Kind) -> list[str]:
    return sorted(_entries(kind))


@cache
def load(kind: Kind, name: str) -> Any:
    entry = _entries(kind).get(name)
    if entry is None:
        raise FluxperfError(f"unknown {kind} '{name}'; {suggest(name, names(kind))}")
    try:
        return entry.load()
    except Exception as error:
        raise FluxperfError(
            f"{kind} '{name}' ({entry.value}) does not load: {error!r}; repair or reinstall its package"
        ) from error
