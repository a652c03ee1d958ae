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
_HOPELESS = re.compile(r"^Partition|PerJob|PerNode|^QOSMin|^BadConstraints|^Invalid|NotAllowed|NeverSatisfied")
# A job that starts at once costs no query.
_FIRST_POLL = 1.0
_SETTINGS = "Check the case's 'devices', 'nodes' and 'timeout', and the fluxperf_slurm_ options."


class DisplacedError(CaseError):
    """The job was preempted, or lost a node, before its run could start."""


def admit(job: Job, cluster: Cluster, what: str, observer: Observer) -> None:
    start = hoped = time.monotonic()
    longest = cluster.queue_timeout or math.inf
    while len(job.node_infos) < job.nodes:
        job.listen(0.2)
        if job.troubles:
            raise CaseError("no-devices", f"its job {job.id} cannot use {job.troubles[0]}")
        now = time.monotonic()
        state = job.state() if now - start > _FIRST_POLL else State()
        if job.gone or job.signals or not state.alive:
            raise _never_started(job)
        reason = "" if job.begun else state.reason
        hoped = hoped if _HOPELESS.search(reason) else now
        stuck, overdue = now - hoped > cluster.patience, now - start > longest
        if (stuck or overdue) and not job.begun:
            # What was known may be some seconds old, and Slurm narrows its first reason once it has tried the job.
            reason = job.state(fresh=True).reason
        why = f" ({reason})" if reason else ""
        if stuck and _HOPELESS.search(reason):
            raise CaseError("no-devices", f"Slurm cannot start its job {job.id}{why}\n{_SETTINGS}")
        if overdue:
            named = f"its job {job.id}" if job.id else "its job, which Slurm has not taken yet,"
            raise CaseError(
                "no-devices",
                f"{named} did not start in {duration(longest)}{why}\n"
                "To wait longer, raise fluxperf_slurm_queue_timeout.",
            )
        queued = f", {duration(int(now - start))} in the queue as job {job.id}{why}" if job.id else ""
        observer.wait_for(what if job.begun else what + queued)
    job.send(Order())


def _never_started(job: Job) -> CaseError:
    said = job.said
    errors = [line.partition("error: ")[2] or line for line in said.splitlines()] or ["srun gives no reason"]
    if job.id is None and (refusal := re.search("Unable to allocate resources: (.*)", said)):
        return CaseError("no-devices", f"Slurm refused its job: {refusal[1]}\n{said}\n{_SETTINGS}")
    exited = re.search(r"tasks? [0-9,-]+: Exited with exit code", said)
    if exited and not job.signals:
        fix = "The nodes need this Python environment at the same path, on a shared file system."
        return CaseError("no-devices", f"fluxperf cannot start on the nodes of its job\n{said}\n{fix}")
    launched = job.begun or re.search("launch.* failed|node failure", said, re.IGNORECASE)
    if job.id is None and not launched:
        return CaseError("no-devices", f"Slurm refused its job: {errors[0]}\n{said}\n{_SETTINGS}")
    state = job.state(fresh=True)
    if state.name == "CANCELLED" and not (launched or state.preempted):
        return CaseError("interrupted", f"its job {job.id} was cancelled in the queue")
    job_end = job_end_of(state, said, job.signals, unanswered=True)
    assert job_end
    text = f"its job {job.id or ''}".rstrip() + f" {job_end.text} before the run began\n{said}"
    if job_end.displaced:
        return DisplacedError("no-devices", text)
    return CaseError("interrupted" if job_end.ending == "interrupted" else "no-devices", text)
