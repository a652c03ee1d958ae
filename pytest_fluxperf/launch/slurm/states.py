"""The states of our jobs, and why a job ended without being asked to.

One `squeue` serves all the jobs, in every xdist worker, and needs no accounting database.
"""

import os
import re
import signal
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.devices import locks
from pytest_fluxperf.devices.scontrol import ask
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.launch.executor import Ending

POLL_EVERY = 10.0
_FIELDS = "JobID:|,State:|,PreemptTime:|,Reason:"


@dataclass(frozen=True)
class State:
    """A job's state as `squeue` shows it."""

    name: str = "UNKNOWN"
    reason: str = ""
    preempted: bool = False
    """Whether the job was preempted. This is also true during a grace time, while the job is still RUNNING."""

    @property
    def alive(self) -> bool:
        """Return whether the job is queued or running. An unknown state counts as alive."""
        return self.name in ("UNKNOWN", "PENDING", "CONFIGURING", "RUNNING", "RESIZING", "SIGNALING")


def state_of(job: str | None, folder: Path, fresh: bool = False) -> State:
    """Return the job's state. Unless `fresh` is set, it may be up to `POLL_EVERY` seconds old."""
    since, kept = time.monotonic() - (0 if fresh else POLL_EVERY), folder / "squeue"
    # A controller that does not answer for a while harms no running job.
    with suppress(FluxperfError, OSError), locks.locked(folder / "squeue.lock"):
        asked, _, listing = kept.read_text(encoding="utf-8").partition("\n") if kept.exists() else ("-inf", "", "")
        if float(asked) < since:
            now, listing = time.monotonic(), ""
            with suppress(FluxperfError):
                flags = ("--noheader", "--all", "--states=all", f"--user={os.getuid()}", f"--Format={_FIELDS}")
                listing = ask("squeue", *flags)
            write_atomically(kept, f"{now}\n{listing}")
        return parse_states(listing).get(job or "", State())
    return State()


def parse_states(listing: str) -> dict[str, State]:
    rows = ([cell.strip() for cell in line.split("|", 3)] for line in listing.splitlines())
    return {
        row[0]: State(row[1], "" if row[3] == "None" else row[3], row[2] not in ("N/A", "None", "Unknown", ""))
        for row in rows
        if len(row) == 4
    }


@dataclass(frozen=True)
class JobEnd:
    """Why a job ended without being asked to."""

    ending: Ending
    text: str
    """What happened to the job, as words that can follow its name."""

    @property
    def displaced(self) -> bool:
        return self.ending == "lost"


def job_end_of(state: State, error_output: str, signals: Collection[int], unanswered: bool) -> JobEnd | None:
    """Return why the job ended, or None if only the run has ended.

    `error_output` is that of srun, `signals` are those that the agents got, and `unanswered` says that an agent has
    ended without a report. The state alone is not enough: a job that is COMPLETING hides its final state for as long
    as an epilog or a dead node takes.
    """
    if state.preempted or state.name == "PREEMPTED" or "DUE TO PREEMPTION" in error_output:
        return JobEnd("lost", "was preempted")
    if state.name == "SUSPENDED" or signal.SIGTSTP in signals:
        # The run would continue later, but its step times would include the pause.
        return JobEnd("lost", "was suspended")
    failed = state.name in ("NODE_FAIL", "BOOT_FAIL") or state.reason == "NodeDown"
    if failed or re.search("node failure", error_output, re.IGNORECASE):
        return JobEnd("lost", "lost a node")
    if state.name == "TIMEOUT" or state.reason == "TimeLimit" or "DUE TO TIME LIMIT" in error_output:
        return JobEnd("timeout", "reached its time limit; give the case a longer 'timeout'")
    # srun also cancels the job when it loses touch with a node, but then sends no TERM.
    over = state.name in ("CANCELLED", "COMPLETING") or "CANCELLED AT" in error_output
    if over and (signal.SIGTERM in signals or not unanswered):
        return JobEnd("interrupted", "was cancelled")
    # A node that shuts down signals its processes before Slurm knows.
    return JobEnd("lost", "lost a node") if unanswered or signals else None
