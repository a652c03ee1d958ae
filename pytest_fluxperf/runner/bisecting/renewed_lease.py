"""Keeps a lease for a policy that does not know how many runs it will make."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import TypeVar

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.errors import CaseError
from pytest_fluxperf.launch.executor import Executor
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.runner.lease_runner import LeaseRunner, hold_lease, refuse_other_platform

# A lease is kept for so many runs. That spares a cluster's queue, and still lets a job's time limit be worked out.
_RUNS_A_LEASE = 12
T = TypeVar("T")


def stop_if_cancelled(observer: Observer) -> None:
    if observer.cancelled():
        raise CaseError("interrupted", "was interrupted")


class RenewedLease:
    """Takes a lease when it is first needed, and a new one when that has had its runs or is lost."""

    def __init__(self, executor: Executor, observer: Observer, case: Case) -> None:
        self._executor, self._observer, self._case = executor, observer, case
        self._held, self._runs_left = ExitStack(), 0
        self._runner: LeaseRunner | None = None
        self._platform: str | None = None
        self.is_alone = False

    def use(self, work: Callable[[LeaseRunner], T], runs: int) -> T:
        """Do work that makes so many runs. If it loses its devices, do it once more on a new lease."""
        runner = self._runner_for(runs)
        try:
            return work(runner)
        except CaseError as error:
            if error.failure != "no-devices":
                raise
        self.close()
        return work(self._runner_for(runs))

    def keep_the_host_alone(self) -> None:
        """From now on, share the host with no other case."""
        self.is_alone = True
        self.close()

    def close(self) -> None:
        self._runner = None
        self._held.close()

    def _runner_for(self, runs: int) -> LeaseRunner:
        stop_if_cancelled(self._observer)
        if self._runner is None or self._runs_left < runs:
            self.close()
            lease = hold_lease(self._executor, self._observer, *[self._case] * _RUNS_A_LEASE, alone=self.is_alone)
            self._runner, self._runs_left = self._held.enter_context(lease), _RUNS_A_LEASE
            now = self._runner.lease.platform
            refuse_other_platform(self._platform or now, now)
            self._platform = now
        self._runs_left -= runs
        return self._runner
