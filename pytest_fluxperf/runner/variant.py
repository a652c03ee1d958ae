"""Case ─▶ Variant: prepares a case, and works out what each node of a lease runs for it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_fluxperf import instrument
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.values import Accelerator
from pytest_fluxperf.cases.workload import refuse_missing_imports
from pytest_fluxperf.errors import CaseError, FluxperfError
from pytest_fluxperf.launch import environment
from pytest_fluxperf.launch.command import launches_for, request_for
from pytest_fluxperf.launch.executor import Executor, Launch, Lease
from pytest_fluxperf.launch.repro import shell_lines
from pytest_fluxperf.launch.versions import Interpreter
from pytest_fluxperf.metrics.sources.instrument import file_name, is_instrumented
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.prepare.cache import prepare
from pytest_fluxperf.prepare.stages import stages_of


@dataclass(frozen=True)
class Variant:
    """A case that is ready to run."""

    case: Case
    """The case as it was loaded from one source folder, with one interpreter and one set of overrides."""
    stages: Mapping[str, Path]
    """The folders that its `prepare` stages have filled, by name."""
    cache: Path
    variables: Mapping[str, str] = field(default_factory=dict)
    """Further variables, which tell the instrument what else to do."""

    def instrumented(self, **variables: str) -> "Variant":
        """Return the variant with the instrument loaded, and with these further variables for it."""
        return replace(self, case=self.case.with_instrument_loaded(), variables={**self.variables, **variables})

    @property
    def interpreter(self) -> Interpreter:
        return Interpreter(self.case.python, self.case.env.get("PYTHONPATH", os.environ.get("PYTHONPATH")))

    def launches(self, lease: Lease, folder: Path) -> list[Launch]:
        """Return what each node of the lease runs, with its output going to `folder`."""
        try:
            launches = launches_for(self.case, lease, self.stages, folder, self.cache)
        except FluxperfError as error:
            raise CaseError("prepare", str(error)) from error
        if not is_instrumented(self.case):
            return launches
        return [self._instrumented(launch, folder / file_name(node)) for node, launch in enumerate(launches)]

    def _instrumented(self, launch: Launch, report: Path) -> Launch:
        """Return the launch with the variables that load the instrument into its Python processes."""
        startup = Path(instrument.__file__).with_name("startup")
        inherited = launch.variables.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
        variables = {
            **launch.variables,
            **self.variables,
            "PYTHONPATH": os.pathsep.join(filter(None, (str(startup), inherited))),
            "FLUXPERF_INSTRUMENT": str(report),
        }
        # The run has not stalled as long as this file grows, and the script may print nothing.
        return replace(launch, variables=variables, steps_file=report if self.case.instrument else launch.steps_file)


def prepare_variant(case: Case, accelerator: Accelerator, cache: Path, folder: Path, observer: Observer) -> Variant:
    """Run the case's `prepare` stages that are not in the cache. The log of a failed stage is kept in `folder`."""
    _refuse_unset_variables(case)
    refuse_missing_imports(case)
    if case.python:
        environment.lend_package(cache)
    stages = stages_of(case, accelerator, cache)
    prepare(stages, folder, observer)
    return Variant(case, {stage.name: stage.folder for stage in stages}, cache)


def dry_run(case: Case, executor: Executor, cache: Path, folder: Path) -> str:
    """Return the commands that the case would run, as shell text."""
    _refuse_unset_variables(case)
    stages = stages_of(case, executor.accelerator, cache)
    variant = Variant(case, {stage.name: stage.folder for stage in stages}, cache)
    launches = variant.launches(executor.sample(request_for(case)), folder)
    blocks = [
        *((f"prepare {stage.name}", stage.launch) for stage in stages),
        *((f"run, node {rank}" if case.nodes > 1 else "run", launch) for rank, launch in enumerate(launches)),
    ]
    return "\n".join(line for title, launch in blocks for line in (f"# {title}", *shell_lines(launch)))


def _refuse_unset_variables(case: Case) -> None:
    if case.origin.unset:
        raise CaseError("prepare", "\n".join(case.origin.unset))
