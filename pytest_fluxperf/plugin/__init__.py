"""The pytest plugin. In a project with no cases it adds its options and loads nothing else."""

import os

import pytest

from pytest_fluxperf.garbage import collector_paused
from pytest_fluxperf.plugin import hooks, options


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hooks)


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add_to(parser)


def pytest_configure(config: pytest.Config) -> None:
    if options.is_active(config):
        with collector_paused():
            from pytest_fluxperf.plugin.roles import register

        register(config)


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> int | None:
    if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ or not options.is_active(config):
        return None
    from pytest_fluxperf.plugin.settings.pools import executor_of

    return executor_of(config).size
