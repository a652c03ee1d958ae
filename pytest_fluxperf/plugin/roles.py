"""Registers the hooks that this process needs.

A plain pytest both runs the cases and reports them. Under xdist, the workers run them and the controller reports.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from pytest_fluxperf.atomic import cannot_write, made_folder
from pytest_fluxperf.plugin import options, xdist_api
from pytest_fluxperf.plugin.collection import Collection
from pytest_fluxperf.plugin.exchange import Exchange, ExchangeObserver
from pytest_fluxperf.plugin.interrupts import Interrupts
from pytest_fluxperf.plugin.reporting import benchmark
from pytest_fluxperf.plugin.reporting.controller import Controller
from pytest_fluxperf.plugin.reporting.junit import JUnit
from pytest_fluxperf.plugin.settings import pools
from pytest_fluxperf.plugin.settings.pools import usage_errors
from pytest_fluxperf.plugin.settings.setup import Setup, setup_of
from pytest_fluxperf.plugin.skipped_folders import SkippedFolders
from pytest_fluxperf.plugin.tester import Tester
from pytest_fluxperf.report.files import new_output_folder


def register(config: pytest.Config) -> None:
    sent = xdist_api.received_by_worker(config)
    with usage_errors():
        setup = setup_of(config)
        output = Path(sent["fluxperf_output"]) if sent else _make_output(config, setup)
        exchange = Exchange(Path(sent["fluxperf_exchange"]) if sent else _make_exchange(config))
    setup = replace(setup, options=replace(setup.options, output=output))
    observer = ExchangeObserver(exchange, xdist_api.own_name(config), os.getppid() if sent else None)
    controller = None if sent else Controller(config, setup, exchange)
    collection = Collection(Tester(config, setup, exchange, observer), controller)
    plugins: list[object] = [
        collection,
        SkippedFolders(setup),
        Interrupts(config, exchange, observer, is_worker=bool(sent)),
    ]
    if controller:
        plugins += [controller, controller.ending, *_other_reporters(config, setup, controller)]
        if config.pluginmanager.hasplugin("xdist"):
            plugins.append(_XdistController(controller, setup, exchange))
    else:
        benchmark.leave_to_the_controller(config)
    for plugin in plugins:
        config.pluginmanager.register(plugin, f"fluxperf-{type(plugin).__name__.strip('_').lower()}")


def _other_reporters(config: pytest.Config, setup: Setup, controller: Controller) -> Iterator[object]:
    if setup.trains and config.getoption("xmlpath", None):
        yield JUnit(config, setup.options.output, controller)
    if setup.trains and benchmark.is_asked_for(config):
        yield benchmark.Benchmark(setup.options.output, controller)


class _XdistController:
    """The xdist hooks of the controller."""

    def __init__(self, controller: Controller, setup: Setup, exchange: Exchange) -> None:
        self._controller, self._setup, self._exchange = controller, setup, exchange

    def pytest_configure_node(self, node: Any) -> None:
        folders = {"fluxperf_output": str(self._setup.options.output), "fluxperf_exchange": str(self._exchange.folder)}
        xdist_api.send_to_worker(node, {**pools.for_workers(node.config), **folders})

    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        from pytest_fluxperf.plugin.scheduler import PackingScheduler

        packs = config.getoption("dist") == "load"
        return PackingScheduler(config, log, lambda: self._controller.plan) if packs else None

    def pytest_xdist_node_collection_finished(self, node: Any) -> None:
        if refusal := self._exchange.refusal():
            raise pytest.UsageError(refusal)
        if self._controller.is_collected or (plan := self._exchange.plan()) is None:
            return
        if plan and node.config.getoption("dist") == "each":
            raise pytest.UsageError(
                "--dist each would run every case once in each worker, and a case has one result and one folder; "
                "use --dist load, or --baseline-runs N to record several runs"
            )
        self._controller.begin(plan)

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        # A worker that `pytest.exit` has stopped ends the run. The case that xdist then blames has not crashed.
        if xdist_api.was_stopped(error):
            self._exchange.cancel()
        self._exchange.clear_status(xdist_api.name_of_worker(node))


def _make_output(config: pytest.Config, setup: Setup) -> Path:
    """Create the output folder and return it. A run that writes nothing gets only the path."""
    output = setup.options.output
    if not (setup.trains or setup.options.prepare_only):
        return output
    if options.value(config, "--fluxperf-output"):
        made_folder(output)
        return Path(os.path.abspath(output))
    output = new_output_folder(output.parent)

    def remove_if_unused() -> None:
        with suppress(OSError):
            output.rmdir()
            output.parent.rmdir()

    config.add_cleanup(remove_if_unused)
    return output


def _make_exchange(config: pytest.Config) -> Path:
    try:
        folder = Path(tempfile.mkdtemp(prefix="fluxperf-"))
    except OSError as error:
        raise cannot_write(Path(error.filename or "/tmp"), error) from error
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    return folder
