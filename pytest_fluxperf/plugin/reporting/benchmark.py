"""Hands the step times to pytest-benchmark. This happens in the controller, so it works under xdist too.

pytest-benchmark has no public way to take finished timings. Only this module uses its private parts.
"""

from collections.abc import Generator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from pytest_fluxperf.launch.command import STEPS
from pytest_fluxperf.metrics.sources import FileSource
from pytest_fluxperf.metrics.sources.steps_file import StepsParser
from pytest_fluxperf.plugin.reporting.controller import Controller
from pytest_fluxperf.report.result import Result
from pytest_fluxperf.report.writing import warn_on_error

_ASKING = ("json", "save", "autosave", "compare", "histogram", "enable")


def is_asked_for(config: pytest.Config) -> bool:
    """Return whether a flag asks for pytest-benchmark. Without one, its table would only repeat ours."""

    def given(name: str) -> bool:
        return bool(config.getoption(f"benchmark_{name}", None))

    return any(map(given, _ASKING)) and not given("skip") and (given("enable") or not given("disable"))


def leave_to_the_controller(config: pytest.Config) -> None:
    """Keep a worker from loading the saved benchmarks, since it would repeat the controller's warnings."""
    config.option.benchmark_compare = []


@dataclass
class _Fixture:
    """A stand-in for pytest-benchmark's fixture, with the attributes that pytest-benchmark reads."""

    name: str
    fullname: str
    group: str
    params: Mapping[str, object]
    extra_info: Mapping[str, object]
    param = None
    cprofile_stats = None
    has_error = False


class Benchmark:
    def __init__(self, output: Path, controller: Controller) -> None:
        self._output, self._controller, self._warn = output, controller, controller.reports.warn

    @pytest.hookimpl(optionalhook=True)
    def pytest_benchmark_update_machine_info(self, machine_info: dict[str, Any]) -> None:
        """Leave out the CPU's clock rate. It varies, so every comparison would warn of a different machine."""
        for key in ("hz_actual", "hz_actual_friendly", "hz_advertised", "hz_advertised_friendly"):
            machine_info.get("cpu", {}).pop(key, None)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        benchmarks: Any = session.config.pluginmanager.get_plugin("pytest-benchmark")
        if benchmarks and (results := self._controller.in_order()):
            for result in results:
                with warn_on_error(self._warn, f"{result.id} has no benchmark entry"):
                    benchmarks.benchmarks += self._entries(result)
            # pytest-benchmark saves before all other hooks run. If it raised there, results.json would be lost.
            with warn_on_error(self._warn, "the benchmarks were not saved"):
                if isinstance(benchmarks.json, Path):
                    benchmarks.json.parent.mkdir(parents=True, exist_ok=True)
                if benchmarks.benchmarks:
                    benchmarks.handle_saving()
                elif benchmarks.json or benchmarks.save or benchmarks.autosave:
                    self._warn("no benchmarks were saved, since no case ran to its end with step times")
            benchmarks.json = benchmarks.save = benchmarks.autosave = None
        yield

    def _entries(self, result: Result) -> list[Any]:
        from pytest_benchmark.stats import Metadata

        attempt = next((a for a in result.attempts if a.window and a.throughput and "crash" not in a.failures), None)
        if not (result.measured and attempt and attempt.window):
            return []
        params = {"batch_size": result.batch_size, "precision": result.precision, "devices": result.device_count}
        about = {"platform": result.platform, "outcome": result.outcome, "unit": result.unit, **result.metrics}
        fixture = _Fixture(result.id, result.node_id, result.network, params, about)
        entry = Metadata(fixture, iterations=1, options={})  # type: ignore[no-untyped-call]
        entry.stats.data = self._step_times(self._output / attempt.folder / STEPS, attempt.window)
        return [entry] if any(entry.stats.data) else []

    def _step_times(self, path: Path, window: tuple[int, int]) -> list[float]:
        seconds = FileSource(path, StepsParser(path.name)).finish(cut_short=True).of("seconds")
        # A logged time covers the steps since the one before. A narrow window may hold none, so take the next one.
        return list(seconds.between(*window).values or seconds.between(window[1], float("inf")).values[:1])
