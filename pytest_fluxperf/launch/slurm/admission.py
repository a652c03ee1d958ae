"""Waits until a job has started, and its agents have found their devices."""

import math
import re
import time

from pytest_fluxperf.errors import CaseError
from pytest_fluxperf.launch.slurm.job import Job
from pytest_fluxperf.launch.slurm.messages import Order
from pytest_fluxperf.launch.slurm.states import State, job_end_of
from pytest_fluxperf.launch.slurm.submission import Cluster
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.wording import duration

# Slurm queues these jobs too, though none can start until someone changes the job or the cluster.
_CANNOT_START = re.compile(r"^Partition|PerJob|PerNode|^QOSMin|^BadConstraints|^Invalid|NotAllowed|NeverSatisfied")
# The first query comes after this many seconds, so a job that starts at once needs none.
_FIRST_POLL = 1.0
_CHECK_SETTINGS = "Check the case's 'devices', 'nodes' and 'timeout', and the fluxperf_slurm_ options."


class DisplacedError(CaseError):
    """The job was preempted, or lost a node, before its run could start."""


def admit(job: Job, cluster: Cluster, what: str, observer: Observer) -> None:
    """Wait until every node of the job has reported its devices. `what` names them, for the progress line."""
    start = last_startable = time.monotonic()
    longest = cluster.queue_timeout or math.inf
    while len(job.node_infos) < job.nodes:
        job.listen(0.2)
        if job.node_errors:
            raise CaseError("no-devices", f"its job {job.id} cannot use {job.node_errors[0]}")
        now = time.monotonic()
        state = job.state() if now - start > _FIRST_POLL else State()
        if job.srun_ended or job.signals or not state.alive:
            raise _never_started(job)
        reason = "" if job.has_started else state.reason
        last_startable = last_startable if _CANNOT_START.search(reason) else now
        stuck, overdue = now - last_startable > cluster.patience, now - start > longest
        if (stuck or overdue) and not job.has_started:
            # The known state may be some seconds old, and Slurm gives a more exact reason once it has tried the job.
            reason = job.state(fresh=True).reason
        why = f" ({reason})" if reason else ""
        if stuck and _CANNOT_START.search(reason):
            raise CaseError("no-devices", f"Slurm cannot start its job {job.id}{why}\n{_CHECK_SETTINGS}")
        if overdue:
            named = f"its job {job.id}" if job.id else "its job, which Slurm has not taken yet,"
            raise CaseError(
                "no-devices",
                f"{named} did not start in {duration(longest)}{why}\n"
                "To wait longer, raise fluxperf_slurm_queue_timeout.",
            )
        queued = f", {duration(int(now - start))} in the queue as job {job.id}{why}" if job.id else ""
        observer.wait_for(what if job.has_started else what + queued)
    job.send(Order())


def _never_started(job: Job) -> CaseError:
    """Return the error for a job that ended before its run could start."""
    error_output = job.error_output
    errors = [line.partition("error: ")[2] or line for line in error_output.splitlines()] or ["srun gives no reason"]
    if job.id is None and (refusal := re.search("Unable to allocate resources: (.*)", error_output)):
        return CaseError("no-devices", f"Slurm refused its job: {refusal[1]}\n{error_output}\n{_CHECK_SETTINGS}")
    exited = re.search(r"tasks? [0-9,-]+: Exited with exit code", error_output)
    if exited and not job.signals:
        fix = "The nodes need this Python environment at the same path, on a shared file system."
        return CaseError("no-devices", f"fluxperf cannot start on the nodes of its job\n{error_output}\n{fix}")
    launched = job.has_started or re.search("launch.* failed|node failure", error_output, re.IGNORECASE)
    if job.id is None and not launched:
        return CaseError("no-devices", f"Slurm refused its job: {errors[0]}\n{error_output}\n{_CHECK_SETTINGS}")
    state = job.state(fresh=True)
    if state.name == "CANCELLED" and not (launched or state.preempted):
        return CaseError("interrupted", f"its job {job.id} was cancelled in the queue")
    job_end = job_end_of(state, error_output, job.signals, unanswered=True)
    assert job_end
    text = f"its job {job.id or ''}".rstrip() + f" {job_end.text} before the run began\n{error_output}"
    if job_end.displaced:
        return DisplacedError("no-devices", text)
    return CaseError("interrupted" if job_end.ending == "interrupted" else "no-devices", text)
