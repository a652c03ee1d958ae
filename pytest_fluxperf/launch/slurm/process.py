"""Presents a run on all nodes of a job as one process."""

import time
from collections.abc import Sequence
from dataclasses import replace

from pytest_fluxperf.launch.executor import Ending, Launch, Run
from pytest_fluxperf.launch.following import StallDetector, create_for_nodes
from pytest_fluxperf.launch.slurm.job import Job
from pytest_fluxperf.launch.slurm.messages import Order
from pytest_fluxperf.launch.slurm.states import POLL_EVERY, job_end_of

# Once one node has failed, the others get this long to fail by themselves. The first to end is often not the cause.
_SECONDS_TO_FAIL = 5.0


class JobProcess:
    def __init__(self, job: Job, launches: Sequence[Launch]) -> None:
        self._job = job
        files = [path for one in launches for path in (one.log, *one.watched)]
        # The index of the output files grows with them.
        files += [launch.outputs.index for launch in launches if launch.outputs]
        for path in files + [launch.sampling.file for launch in launches if launch.sampling]:
            create_for_nodes(path)
        # One node may print nothing at all. The run has stalled only if all are quiet, and no supervisor can see that.
        stall_timeout = launches[0].stall_timeout if len(launches) > 1 else None
        self._stalls = StallDetector(files, stall_timeout)
        job.start([replace(one, stall_timeout=None) if stall_timeout else one for one in launches])
        self._started, self._start = time.time(), time.monotonic()
        self._polled = self._start
        self._failed_at: float | None = None
        self._reason: Ending | None = None
        self._run: Run | None = None

    def wait(self, seconds: float) -> Run | None:
        deadline = time.monotonic() + seconds
        while self._run is None:
            self._job.listen(min(max(deadline - time.monotonic(), 0), 0.25))
            self._run = self._check()
            if time.monotonic() >= deadline:
                break
        return self._run

    def stop(self, reason: Ending) -> None:
        if not self._reason:
            self._reason = reason
            self._job.send(Order(stop=reason))

    def close(self) -> None:
        """End the job if the run is still going on. Otherwise the job lasts until its lease ends."""
        if self._run is None:
            self._job.close()

    def _check(self) -> Run | None:
        """Return how the run ended, if it has. Otherwise stop it if a node has failed or all nodes have stalled."""
        job, now = self._job, time.monotonic()
        if len(job.runs) == job.nodes or job.is_lost:
            return self._conclude()
        if now - self._polled > POLL_EVERY:
            self._polled = now
            if not job.state().alive:
                return self._conclude()
        if failed := next((run for run in job.runs.values() if not run.succeeded), None):
            self._failed_at = self._failed_at or now
            if failed.ended_by != "exit" or now - self._failed_at > _SECONDS_TO_FAIL:
                self.stop("timeout" if failed.ended_by == "timeout" else "lost")
        elif self._stalls.has_stalled():
            self.stop("stall")
        return None

    def _conclude(self) -> Run:
        """Work out whether the run ended by itself, or because something happened to the job."""
        job = self._job
        answered = len(job.runs) == job.nodes
        as_meant = all(run.ended_by == self._reason or run.succeeded for run in job.runs.values())
        if answered and as_meant and not job.signals:
            return self._merged()
        state = job.state(fresh=True)
        job.listen(0)
        job_end = job_end_of(state, job.error_output, job.signals, unanswered=len(job.runs) < job.nodes)
        if job_end is None:
            return self._merged()
        hosts = ", ".join(job.node_infos[rank].host for rank in range(job.nodes))
        detail, seconds = f"its job {job.id} on {hosts} {job_end.text}", time.monotonic() - self._start
        job.close(cancel=True)
        if self._reason == "interrupted":
            return Run("interrupted", None, self._started, seconds)
        return Run(job_end.ending, None, self._started, seconds, detail, displaced=job_end.displaced)

    def _merged(self) -> Run:
        """Combine how the run ended on each node into one result."""
        runs = self._job.runs
        # As the nodes are stopped, one may crash because it has lost another.
        stopped = [run for run in runs.values() if run.ended_by == self._reason and not self._failed_at]
        first = next((run for run in (*stopped, *runs.values()) if not run.succeeded), runs[0])
        crashes = {
            rank: run.exit_code or 1 for rank, run in runs.items() if run.ended_by == "exit" and run.exit_code != 0
        }
        return replace(
            first,
            seconds=max(run.seconds for run in runs.values()),
            leftovers=sum(run.leftovers for run in runs.values()),
            survivors=tuple(pid for run in runs.values() for pid in run.survivors),
            crashes=tuple(crashes.items()),
        )
