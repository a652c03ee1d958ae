"""Gives this process its roles: a plain pytest has both, and under xdist they are split."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from pytest_fluxperf.atomic import cannot_write
from pytest_fluxperf.plugin import benchmark, options, pools
from pytest_fluxperf.plugin.controller import Controller
from pytest_fluxperf.plugin.exchange import Exchange, ExchangeObserver, Planned
from pytest_fluxperf.plugin.interrupts import Interrupts
from pytest_fluxperf.plugin.junit import JUnit
from pytest_fluxperf.plugin.reports import Reports
from pytest_fluxperf.plugin.setup import Setup, setup_of
from pytest_fluxperf.plugin.tester import Tester
from pytest_fluxperf.plugin.usage import usage_errors
from pytest_fluxperf.report.files import new_output_folder


def register(config: pytest.Config) -> None:
    sent = getattr(config, "workerinput", None)
    with usage_errors():
        setup = setup_of(config)
        output = Path(sent["fluxperf_output"]) if sent else _make_output(config, setup)
        exchange = Exchange(Path(sent["fluxperf_exchange"]) if sent else _make_exchange(config))
    setup = replace(setup, options=replace(setup.options, output=output))
    observer = ExchangeObserver(exchange, sent["workerid"] if sent else "main", os.getppid() if sent else None)
    tester = Tester(config, setup, observer)
    plugins: list[object] = [tester, Interrupts(exchange, observer, is_worker=bool(sent))]
    if sent:
        plugins.append(_Worker(tester, exchange))
        benchmark.leave_to_the_controller(config)
    else:
        controller = Controller(config, setup, exchange)
        # Hooks run in the reverse order of this list, and reports come after the controller's results.
        plugins += [*_reporters(config, setup, controller), controller, _Plain(tester, controller)]
        if config.pluginmanager.hasplugin("xdist"):
            plugins.append(_Distributing(controller, setup, exchange))
    for plugin in plugins:
        config.pluginmanager.register(plugin, f"fluxperf-{type(plugin).__name__.strip('_').lower()}")


def _reporters(config: pytest.Config, setup: Setup, controller: Controller) -> Iterator[object]:
    if setup.trains:
        yield (reports := Reports(config, setup, controller))
        if config.getoption("xmlpath", None):
            yield JUnit(config, controller, reports.warn)
        if benchmark.is_asked_for(config):
            yield benchmark.Benchmark(setup.options.output, controller, reports.warn)


class _Plain:
    """Hands the plan over directly. Under xdist the controller collects nothing, and this is never called."""

    def __init__(self, tester: Tester, controller: Controller) -> None:
        self._tester, self._controller = tester, controller

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if refusal := self._tester.refusal(session.items):
            raise pytest.UsageError(refusal)
        if not session.config.getoption("collectonly"):
            self._controller.begin(self._tester.plan(session.items, timed=False))


class _Worker:
    def __init__(self, tester: Tester, exchange: Exchange) -> None:
        self._tester, self._exchange = tester, exchange

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if refusal := self._tester.refusal(session.items):
            self._exchange.refuse(refusal)
        self._exchange.publish(self._tester.plan(session.items, timed=True))


class _Distributing:
    """The controller's part in xdist."""

    def __init__(self, controller: Controller, setup: Setup, exchange: Exchange) -> None:
        self._controller, self._setup, self._exchange = controller, setup, exchange
        self._begun = False

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput.update(
            pools.for_workers(node.config),
            fluxperf_output=str(self._setup.options.output),
            fluxperf_exchange=str(self._exchange.folder),
        )

    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        from pytest_fluxperf.plugin.scheduler import PackingScheduler

        return PackingScheduler(config, log, self._plan) if config.getoption("dist") == "load" else None

    def pytest_xdist_node_collection_finished(self) -> None:
        if refusal := self._exchange.refusal():
            raise pytest.UsageError(refusal)
        if not self._begun:
            self._begun = True
            self._controller.begin(self._exchange.plan())

    def pytest_testnodedown(self, node: Any) -> None:
        self._exchange.clear_status(node.gateway.id)

    def _plan(self) -> dict[str, Planned]:
        return self._controller.plan


def _make_output(config: pytest.Config, setup: Setup) -> Path:
    output = setup.options.output
    if not (setup.trains or setup.options.prepare_only):
        return output
    if options.value(config, "--fluxperf-output"):
        try:
            output.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise cannot_write(output, error) from error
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
