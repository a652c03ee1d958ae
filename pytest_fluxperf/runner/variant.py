"""Case ─▶ Variant: prepares a case, and works out what each node of a lease runs for it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from pytest_fluxperf.accelerators import Accelerator
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.workload import refuse_missing_imports
from pytest_fluxperf.errors import CaseError, FluxperfError
from pytest_fluxperf.launch import environment
from pytest_fluxperf.launch.command import after_launches, launches_for, request_for
from pytest_fluxperf.launch.executor import Executor, Launch, Lease
from pytest_fluxperf.launch.repro import shell_lines
from pytest_fluxperf.launch.versions import Interpreter
from pytest_fluxperf.metrics.sources.instrument import file_name, is_instrumented
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.prepare.cache import prepare
from pytest_fluxperf.prepare.stages import stages_of
from pytest_fluxperf.revisions import loaded_code
from pytest_fluxperf.revisions.checkout import Checkout
from pytest_fluxperf.revisions.variables import STARTUP, variables_in
from pytest_fluxperf.revisions.workload_command import command_in, workload_differs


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
    checkout: Checkout | None = None
    """The revision whose code it runs. None stands for the working tree."""
    lists_loaded_files: bool = False
    """The instrument lists the files of code that the run loads."""

    def instrumented(self, **variables: str) -> "Variant":
        """Return the variant with the instrument loaded, and with these further variables for it."""
        return replace(self, case=self.case.with_instrument_loaded(), variables={**self.variables, **variables})

    @property
    def interpreter(self) -> Interpreter:
        path = self.case.env.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
        return Interpreter(self.case.python, self.checkout.relocation.text(path) if path and self.checkout else path)

    def launches(self, lease: Lease, folder: Path) -> list[Launch]:
        """Return what each node of the lease runs, with its output going to `folder`."""
        command_of, workload = None, self.case.workload
        if self.checkout and workload and workload_differs(workload, self.checkout):
            command_of = partial(command_in, self.checkout, workload, folder / loaded_code.file_name(0))
        try:
            launches = launches_for(self.case, lease, self.stages, folder, self.cache, command_of)
        except FluxperfError as error:
            raise CaseError("prepare", str(error)) from error
        if is_instrumented(self.case):
            launches = [self._instrumented(launch, folder, node) for node, launch in enumerate(launches)]
        return [self.for_its_revision(launch) for launch in launches]

    def for_its_revision(self, launch: Launch) -> Launch:
        """Return the launch with the variables that make it import the checkout's code, if the variant has one."""
        if self.checkout is None:
            return launch
        return replace(launch, variables=variables_in(self.checkout, launch.variables, self.cache))

    def _instrumented(self, launch: Launch, folder: Path, node: int) -> Launch:
        """Return the launch with the variables that load the instrument into its Python processes."""
        report = folder / file_name(node)
        inherited = launch.variables.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
        variables = {
            **launch.variables,
            **self.variables,
            "PYTHONPATH": os.pathsep.join(filter(None, (STARTUP, inherited))),
            "FLUXPERF_INSTRUMENT": str(report),
        }
        if self.lists_loaded_files:
            variables["FLUXPERF_LOADED_FILES"] = str(folder / loaded_code.file_name(node))
        # The run has not stalled as long as this file grows, and the script may print nothing.
        return replace(launch, variables=variables, watched=(*launch.watched, report))


def prepare_variant(case: Case, accelerator: Accelerator, cache: Path, folder: Path, observer: Observer) -> Variant:
    """Run the case's `prepare` stages that are not in the cache. The log of a failed stage is kept in `folder`."""
    refuse_unless_ready(case, cache)
    stages = stages_of(case, accelerator, cache)
    prepare(stages, folder, observer)
    return Variant(case, {stage.name: stage.folder for stage in stages}, cache)


def refuse_unless_ready(case: Case, cache: Path) -> None:
    """Raise an error if the case lacks a variable or a package. Its own interpreter is lent fluxperf."""
    _refuse_unset_variables(case)
    refuse_missing_imports(case)
    if case.python:
        environment.lend_package(cache)


def dry_run(case: Case, executor: Executor, cache: Path, folder: Path) -> str:
    """Return the commands that the case would run, as shell text."""
    _refuse_unset_variables(case)
    stages = stages_of(case, executor.accelerator, cache)
    variant = Variant(case, {stage.name: stage.folder for stage in stages}, cache)
    lease = executor.example_lease(request_for(case))
    launches, after = variant.launches(lease, folder), after_launches(case, lease, variant.stages, folder, cache)
    blocks = [
        *((f"prepare {stage.name}", stage.launch) for stage in stages),
        *((f"run, node {rank}" if case.nodes > 1 else "run", launch) for rank, launch in enumerate(launches)),
        *((f"after {name}", launch) for name, launch in after.items()),
    ]
    return "\n".join(line for title, launch in blocks for line in (f"# {title}", *shell_lines(launch)))


def _refuse_unset_variables(case: Case) -> None:
    if case.origin.unset:
        raise CaseError("prepare", "\n".join(case.origin.unset))
