"""Why a job ended without being asked to."""

import re
import signal
from collections.abc import Collection
from dataclasses import dataclass

from pytest_fluxperf.launch.executor import Ending
from pytest_fluxperf.launch.slurm.states import State


@dataclass(frozen=True)
class Fate:
    ending: Ending
    text: str
    """What happened to the job, to follow its name."""

    @property
    def displaced(self) -> bool:
        return self.ending == "lost"


def fate_of(state: State, said: str, signals: Collection[int], unanswered: bool) -> Fate | None:
    """None if nothing but the run itself has ended.

    `said` is srun's own output, `signals` are those that the agents got, and `unanswered` says that one of them
    has gone without a word. A job that is COMPLETING hides its final state for as long as an epilog or a dead node
    takes, so the state alone does not do.
    """
    if state.preempted or state.name == "PREEMPTED" or "DUE TO PREEMPTION" in said:
        return Fate("lost", "was preempted")
    if state.name == "SUSPENDED" or signal.SIGTSTP in signals:
        # It would go on, with the pause in its step times.
        return Fate("lost", "was suspended")
    failed = state.name in ("NODE_FAIL", "BOOT_FAIL") or state.reason == "NodeDown"
    if failed or re.search("node failure", said, re.IGNORECASE):
        return Fate("lost", "lost a node")
    if state.name == "TIMEOUT" or state.reason == "TimeLimit" or "DUE TO TIME LIMIT" in said:
        return Fate("timeout", "reached its time limit; give the case a longer 'timeout'")
    # srun also cancels the job when it loses touch with a node, but then sends no TERM.
    over = state.name in ("CANCELLED", "COMPLETING") or "CANCELLED AT" in said
    if over and (signal.SIGTERM in signals or not unanswered):
        return Fate("interrupted", "was cancelled")
    # A node that shuts down signals its processes before Slurm knows.
    return Fate("lost", "lost a node") if unanswered or signals else None
