"""Of the nodes of a run, the one whose log holds the cause of its crash."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pytest_fluxperf.launch.command import log_name
from pytest_fluxperf.launch.diagnosis import Cause, diagnose, hidden_crash
from pytest_fluxperf.launch.executor import Lease, Run

# What a node says when another has gone.
_BEREFT = re.compile(
    r"Connection (?:closed|reset) by|Connection was likely closed|Broken ?[Pp]ipe|remote process exited"
    r"|DistNetworkError|Rendezvous(?:Connection|Closed)Error|hit a (?:collective|link) timeout"
)


def cause_of_crash(folder: Path, lease: Lease, run: Run) -> Cause:
    if len(lease.nodes) == 1:
        return diagnose(folder / log_name(0), run.exit_code or 1)
    rank, cause = min(_suspects(folder, lease, run), key=lambda suspect: _is_bereft(suspect[1]))
    return _on_node(cause, lease, rank)


def crash_hidden_on_a_node(folder: Path, lease: Lease) -> Cause | None:
    """Of a run that exited with 0 everywhere. A node may log no steps, so only its launcher's word counts."""
    for rank in range(len(lease.nodes)) if len(lease.nodes) > 1 else ():
        if cause := hidden_crash(folder / log_name(rank), lambda after: True):
            return _on_node(cause, lease, rank)
    return None


def _on_node(cause: Cause, lease: Lease, rank: int) -> Cause:
    return replace(cause, headline=f"{cause.headline} (on {lease.nodes[rank].host}, in {log_name(rank)})")


def _suspects(folder: Path, lease: Lease, run: Run) -> Iterator[tuple[int, Cause]]:
    crashes = dict(run.crashes or [(0, run.exit_code or 1)])
    yield from ((rank, diagnose(folder / log_name(rank), status)) for rank, status in crashes.items())
    # A rank that has raised may hang as it exits, so that its node had to be stopped.
    for rank in range(len(lease.nodes)):
        if rank not in crashes and hidden_crash(folder / log_name(rank), lambda after: False):
            yield rank, diagnose(folder / log_name(rank), 1)


def _is_bereft(cause: Cause) -> bool:
    return bool(_BEREFT.search(f"{cause.headline}\n{cause.excerpt}"))
