"""The policy that trains a case once, compares it with nothing, and keeps all that it writes."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.values import Accelerator
from pytest_fluxperf.cases.workload import workload_of
from pytest_fluxperf.gate.baselines.store import BaselineMatch, Store
from pytest_fluxperf.launch.executor import Executor
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.report.assembly import subject_of
from pytest_fluxperf.report.result import Result
from pytest_fluxperf.runner.gated import Gate, Options
from pytest_fluxperf.runner.parts import PartsGate


class _NoBaselines(Store):
    """Finds no baseline and misses none, so that only a run that broke fails."""

    def find(self, case: Case, detected: str, accelerator: Accelerator, part: str | None = None) -> BaselineMatch:
        return BaselineMatch(detected)


def run_ungated(
    case: Case, node_id: str, executor: Executor, observer: Observer, output: Path, cache: Path
) -> Iterator[Result]:
    """Yield the result of the case, or one for each of its parts."""
    options = Options(output, cache, _NoBaselines(output), confirmations=0, early_stop=False, keep=True)
    # The user has asked for this very case, and wants to know whether it broke.
    case = case.model_copy(update={"xfail": None})
    for result in _results(Gate(executor, options, observer), case, node_id):
        yield result.model_copy(update={"not_gated": {"all": "fluxperf run compares it with no baseline"}})


def _results(gate: Gate, case: Case, node_id: str) -> Iterator[Result]:
    workload = workload_of(case)
    if not (workload and workload.parts) or case.origin.unset:
        yield gate.run(case, subject_of(case, node_id))
        return
    with closing(PartsGate(gate, case, "main")) as parts:
        for name in parts.names:
            yield parts.run(subject_of(case, f"{node_id}::{name}", name))
            if gate.observer.cancelled():
                return
