"""Chooses the runner's policy for a case. Only a process that runs cases loads this module, and with it the runner."""

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.plugin.settings.setup import Setup
from pytest_fluxperf.report.result import Result, Subject
from pytest_fluxperf.runner.explaining import Explainer
from pytest_fluxperf.runner.gated import Gate
from pytest_fluxperf.runner.paired import PairedGate
from pytest_fluxperf.runner.parts import PartsGate
from pytest_fluxperf.runner.variant import dry_run


class Policies:
    def __init__(self, setup: Setup, observer: Observer) -> None:
        self._gate = Gate(setup.executor, setup.options, observer)
        self._paired = PairedGate(self._gate, setup.against) if setup.against and setup.trains else None
        self._explainer = Explainer(self._gate, setup.against) if setup.explains else None

    def commands(self, case: Case) -> str:
        """Return what a dry run prints."""
        options = self._gate.options
        return dry_run(case, self._gate.executor, options.cache, options.output / case.id)

    def run(self, case: Case, subject: Subject) -> Result:
        result = (self._paired or self._gate).run(case, subject)
        return self._explainer.with_trace(case, result) if self._explainer else result

    def parts_of(self, case: Case, worker: str) -> PartsGate:
        return PartsGate(self._gate, case, worker)

    def run_part(self, parts: PartsGate, subject: Subject) -> Result:
        result = parts.run(subject)
        return self._paired.by_baseline(result, "a case with parts has no speed to compare") if self._paired else result
