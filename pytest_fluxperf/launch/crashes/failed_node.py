"""Finds the node of a run whose log holds the cause of the crash."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from pytest_fluxperf.errors import Fault
from pytest_fluxperf.launch.command import log_name
from pytest_fluxperf.launch.crashes.diagnosis import diagnose, hidden_crash
from pytest_fluxperf.launch.executor import Lease, Run

# A node prints one of these when another node has died.
_PEER_LOST = re.compile(
    r"Connection (?:closed|reset) by|Connection was likely closed|Broken ?[Pp]ipe|remote process exited"
    r"|DistNetworkError|Rendezvous(?:Connection|Closed)Error|hit a (?:collective|link) timeout"
)


def find_crash(log: Path, lease: Lease, run: Run, went_on: Callable[[str], bool]) -> Fault | None:
    """Return the cause if the run crashed, also where it exited with 0. `log` is the own output that has the steps.

    `went_on` says whether the text after a traceback shows that training carried on.
    """
    if run.succeeded:
        return hidden_crash(log, went_on) or _crash_hidden_on_a_node(log.parent, lease)
    if run.ended_by != "exit":
        return None
    if len(lease.nodes) == 1:
        return diagnose(log, run.exit_code or 1)
    rank, cause = min(_suspects(log.parent, lease, run), key=lambda suspect: lost_its_peer(suspect[1]))
    return _on_node(cause, lease, rank)


def _crash_hidden_on_a_node(folder: Path, lease: Lease) -> Fault | None:
    """Look at each node's log. A node may log no steps, so only a failure that its launcher reports counts."""
    for rank in range(len(lease.nodes)) if len(lease.nodes) > 1 else ():
        if cause := hidden_crash(folder / log_name(rank), lambda after: True):
            return _on_node(cause, lease, rank)
    return None


def _on_node(cause: Fault, lease: Lease, rank: int) -> Fault:
    return replace(cause, headline=f"{cause.headline} (on {lease.nodes[rank].host}, in {log_name(rank)})")


def _suspects(folder: Path, lease: Lease, run: Run) -> Iterator[tuple[int, Fault]]:
    """Yield the rank and the cause for each node that crashed."""
    crashes = dict(run.crashes or [(0, run.exit_code or 1)])
    yield from ((rank, diagnose(folder / log_name(rank), status)) for rank, status in crashes.items())
    # A rank that has raised may hang as it exits, so that its node had to be stopped.
    for rank in range(len(lease.nodes)):
        if rank not in crashes and hidden_crash(folder / log_name(rank), lambda after: False):
            yield rank, diagnose(folder / log_name(rank), 1)


def lost_its_peer(cause: Fault) -> bool:
    return bool(_PEER_LOST.search(f"{cause.headline}\n{cause.detail}"))
