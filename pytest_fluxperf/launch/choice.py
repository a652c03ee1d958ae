"""Builds the executor that the pool flags and the ini options ask for."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass

from pydantic import TypeAdapter

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.values import seconds
from pytest_fluxperf.devices.families import FAMILIES
from pytest_fluxperf.devices.pool import Pool, PoolRequest, choose_pool, imagined_pool
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.launch.executor import Executor
from pytest_fluxperf.launch.local import LocalExecutor


@dataclass(frozen=True)
class PoolSettings:
    """What the user has said about the devices, by the names in `pool_options`."""

    flag: Callable[[str], str | None]
    """Gives the value of a flag, or None if it is not given."""
    ini: Callable[[str], str]
    """Gives the text of an ini option, or else its default."""

    @property
    def request(self) -> PoolRequest:
        """The pool that a flag or the ini option names. The default is the CPU cores."""
        flags = {name: family.flag for name, family in FAMILIES.items()}
        given = [(name, flag, text) for name, flag in flags.items() if (text := self.flag(flag)) is not None]
        if len(given) > 1:
            raise FluxperfError(f"{given[0][1]} and {given[1][1]} each name a pool; give one of them")
        for accelerator, flag, text in given:
            return PoolRequest.parse(accelerator, text, flag)
        written = self.ini("fluxperf_pool")
        return PoolRequest.from_ini(written) if written else PoolRequest("cpu")

    @property
    def patience(self) -> float:
        """How many seconds a case waits for a sick or busy device."""
        written = self.ini("fluxperf_device_wait")
        try:
            return float(seconds(written))
        except ValueError as error:
            raise FluxperfError(f"fluxperf_device_wait cannot be '{written}'; {error}") from error

    @property
    def uses_slurm(self) -> bool:
        return self.flag("--fluxperf-executor") == "slurm"


def choose_executor(settings: PoolSettings, cleanup: ExitStack, idle: bool = False) -> Executor:
    """Return the executor. An `idle` run, such as a dry run, takes no device, and so works on any machine."""
    request = settings.request
    if settings.uses_slurm:
        from pytest_fluxperf.launch.slurm.settings import cluster_of, slurm_executor

        cluster = cluster_of(settings.ini, request, settings.patience)
        return slurm_executor(cluster, request, settings.ini("fluxperf_slurm_cpus_per_device"), cleanup, idle)
    try:
        pool = choose_pool(request, settings.ini("fluxperf_slurm_resource"))
    except FluxperfError as error:
        if not idle:
            raise
        pool = imagined_pool(request, str(error))
    return LocalExecutor(pool, settings.patience)


def describe_pool(executor: Executor) -> dict[str, str]:
    """Return what another process needs in order to join the executor's pool."""
    if isinstance(executor, LocalExecutor):
        return {"fluxperf_pool": TypeAdapter(Pool).dump_json(executor.pool).decode()}
    from pytest_fluxperf.launch.slurm.settings import describe_cluster

    return describe_cluster(executor)


def join_pool(settings: PoolSettings, description: Mapping[str, str]) -> Executor:
    """Return an executor for the pool that another process has chosen with the same settings."""
    if not settings.uses_slurm:
        return LocalExecutor(TypeAdapter(Pool).validate_json(description["fluxperf_pool"]), settings.patience)
    from pytest_fluxperf.launch.slurm.settings import cluster_of, join_cluster

    return join_cluster(cluster_of(settings.ini, settings.request, settings.patience), description)


def wrong_family(case: Case, executor: Executor) -> str | None:
    """Say that the case does not run on the pool's kind of device, or return None if it does."""
    if executor.accelerator in case.accelerator:
        return None
    flags = " or ".join(FAMILIES[name].flag for name in case.accelerator)
    return f"runs on {' or '.join(case.accelerator)}, and the pool is of {executor.accelerator}; use {flags}"
