"""Gives a pytest run its executor. The controller chooses the pool for all workers."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.launch.choice import PoolSettings, choose_executor, describe_pool, join_pool
from pytest_fluxperf.launch.executor import Executor
from pytest_fluxperf.plugin import options, xdist_api

_EXECUTOR = pytest.StashKey[Executor]()


def executor_of(config: pytest.Config) -> Executor:
    """Return the executor of this pytest run. It is built once."""
    if _EXECUTOR not in config.stash:
        settings = PoolSettings(partial(options.value, config), partial(options.ini_text, config))
        with usage_errors():
            if sent := xdist_api.received_by_worker(config):
                config.stash[_EXECUTOR] = join_pool(settings, sent)
            else:
                cleanup = ExitStack()
                config.add_cleanup(cleanup.close)
                config.stash[_EXECUTOR] = choose_executor(settings, cleanup, idle=_takes_no_device(config))
    return config.stash[_EXECUTOR]


def for_workers(config: pytest.Config) -> dict[str, str]:
    """Return what the controller sends to each worker, so that all of them use the same pool."""
    return describe_pool(executor_of(config))


def _takes_no_device(config: pytest.Config) -> bool:
    """Return whether this run takes no device, and so can be tried on any machine."""
    flags = ("--fluxperf-dry-run", "--fluxperf-prepare-only")
    return config.getoption("collectonly") or any(options.value(config, flag) for flag in flags)


@contextmanager
def usage_errors() -> Iterator[None]:
    """Turn our errors into pytest's usage errors, which have no traceback."""
    try:
        yield
    except FluxperfError as error:
        raise pytest.UsageError(str(error)) from None
