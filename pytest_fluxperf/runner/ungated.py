"""The policy that trains a case once, compares it with nothing, and keeps all that it writes."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from pytest_fluxperf.accelerators import Accelerator
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.gate.baselines.store import BaselineMatch, Store
from pytest_fluxperf.launch.executor import Executor
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.report.assembly import subject_of
from pytest_fluxperf.report.result import Result
from pytest_fluxperf.runner.gated import Gate
from pytest_fluxperf.runner.options import Options
from pytest_fluxperf.runner.parts import PartsGate


class _NoBaselines(Store):
    """Finds no baseline and misses none, so that only a run that broke fails."""

    def find(self, case: Case, detected: str, accelerator: Accelerator, part: str | None = None) -> BaselineMatch:
        return BaselineMatch(detected)


def gate_without_baselines(executor: Executor, observer: Observer, output: Path, cache: Path) -> Gate:
    options = Options(output, cache, _NoBaselines(output), confirmations=0, early_stop=False, keep=True)
    return Gate(executor, options, observer)


def run_ungated(gate: Gate, case: Case, node_id: str, parts: Sequence[str]) -> Iterator[Result]:
    """Yield a result for each of these parts of the case, or else the one result of the case."""
    # The user has asked for this very case, and wants to know whether it broke.
    for result in _results(gate, case.model_copy(update={"xfail": None}), node_id, parts):
        yield result.model_copy(update={"not_gated": {"all": "fluxperf run compares it with no baseline"}})


def _results(gate: Gate, case: Case, node_id: str, parts: Sequence[str]) -> Iterator[Result]:
    if not parts:
        yield gate.run(case, subject_of(case, node_id))
        return
    with closing(PartsGate(gate, case, "main")) as parts_gate:
        for name in parts:
            yield parts_gate.run(subject_of(case, f"{node_id}::{name}", name))
            if gate.observer.cancelled():
                return
