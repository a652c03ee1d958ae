"""Builds the executor that the command line asks for. The controller chooses the pool for all workers."""

from collections.abc import Iterator
from contextlib import contextmanager

import pytest
from pydantic import TypeAdapter

from pytest_fluxperf.cases.values import seconds
from pytest_fluxperf.devices.families import FAMILIES
from pytest_fluxperf.devices.pool import Pool, PoolRequest, choose_pool, imagined_pool
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.launch.executor import Executor
from pytest_fluxperf.launch.local import LocalExecutor
from pytest_fluxperf.plugin import options, xdist_api

_EXECUTOR = pytest.StashKey[Executor]()


def executor_of(config: pytest.Config) -> Executor:
    """Return the executor of this pytest run. It is built once."""
    if _EXECUTOR not in config.stash:
        with usage_errors():
            if options.value(config, "--fluxperf-executor") == "slurm":
                from pytest_fluxperf.plugin.settings.cluster import slurm_executor

                executor: Executor = slurm_executor(
                    config, pool_request(config), _device_wait(config), _takes_no_device(config)
                )
            else:
                executor = LocalExecutor(_pool(config), _device_wait(config))
            config.stash[_EXECUTOR] = executor
    return config.stash[_EXECUTOR]


def for_workers(config: pytest.Config) -> dict[str, str]:
    """Return what the controller sends to each worker, so that all of them use the same pool."""
    executor = executor_of(config)
    if not isinstance(executor, LocalExecutor):
        from pytest_fluxperf.plugin.settings import cluster

        return cluster.for_workers(executor)
    return {"fluxperf_pool": TypeAdapter(Pool).dump_json(executor.pool).decode()}


def pool_request(config: pytest.Config) -> PoolRequest:
    """Return the pool that a flag or the ini option names. The default is the CPU cores."""
    given = [(name, family.flag) for name, family in FAMILIES.items() if options.value(config, family.flag) is not None]
    if len(given) > 1:
        raise FluxperfError(f"{given[0][1]} and {given[1][1]} each name a pool; give one of them")
    for accelerator, flag in given:
        return PoolRequest.parse(accelerator, options.value(config, flag), flag)
    written = options.ini_text(config, "fluxperf_pool")
    return PoolRequest.from_ini(written) if written else PoolRequest("cpu")


def _pool(config: pytest.Config) -> Pool:
    if sent := xdist_api.received_by_worker(config):
        return TypeAdapter(Pool).validate_json(sent["fluxperf_pool"])
    request = pool_request(config)
    try:
        return choose_pool(request, options.ini_text(config, "fluxperf_slurm_resource"))
    except FluxperfError as error:
        if _takes_no_device(config):
            return imagined_pool(request, str(error))
        raise


def _takes_no_device(config: pytest.Config) -> bool:
    """Return whether this run takes no device, and so can be tried on any machine."""
    flags = ("--fluxperf-dry-run", "--fluxperf-prepare-only")
    return config.getoption("collectonly") or any(options.value(config, flag) for flag in flags)


def _device_wait(config: pytest.Config) -> float:
    written = options.ini_text(config, "fluxperf_device_wait")
    try:
        return float(seconds(written))
    except ValueError as error:
        raise FluxperfError(f"fluxperf_device_wait cannot be '{written}'; {error}") from error


@contextmanager
def usage_errors() -> Iterator[None]:
    """Turn our errors into pytest's usage errors, which have no traceback."""
    try:
        yield
    except FluxperfError as error:
        raise pytest.UsageError(str(error)) from None
