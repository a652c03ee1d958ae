"""Works out what each node runs, from a case and its lease."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pytest_fluxperf.cases.loading.validation import describe
from pytest_fluxperf.cases.placeholders import Placeholders
from pytest_fluxperf.cases.reader_choice import ReaderChoice
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.workload import RunSettings, params_of, workload_of
from pytest_fluxperf.devices.device import Variables
from pytest_fluxperf.devices.sampling.records import file_name
from pytest_fluxperf.devices.sampling.sampler import Sampling
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.launch import environment, vendor_settings
from pytest_fluxperf.launch.executor import Launch, Lease, Request
from pytest_fluxperf.launch.launchers import LAUNCHERS, NodeContext
from pytest_fluxperf.launch.outputs.planning import claims_of, search_for
from pytest_fluxperf.node_files import name_on_node

LOG = "train.log"
STEPS = "steps.jsonl"
CommandOf = Callable[[RunSettings[Any], Mapping[str, Any]], Sequence[str]]
"""Makes a workload's command in place of the installed workload, from the settings and the params as written."""


def log_name(rank: int) -> str:
    """Return the name of the log file of the node with this rank."""
    return name_on_node(LOG, rank)


def request_for(*cases: Case, alone: bool = False) -> Request:
    """Return the request for a lease on which these cases can run, one after the other.

    Give a case once for each of its runs, since a Slurm job must have time for all of them.
    """
    first, workload = cases[0], workload_of(cases[0])
    if any((case.devices, case.nodes) != (first.devices, first.nodes) for case in cases):
        raise FluxperfError(f"the variants of {first.id} differ in 'devices' or 'nodes', so they cannot share a lease")
    timeouts = tuple(case.timeout or 0.0 for case in cases for _ in range(1 + len(case.after)))
    return Request(
        devices=first.devices,
        nodes=first.nodes,
        exclusive=alone or any(case.exclusive for case in cases),
        cooldown=max(case.cooldown for case in cases),
        # Any number of parts share a lease, and the limit is for each of them.
        timeouts=timeouts if all(timeouts) and not (workload and workload.parts) else (),
        name=first.id,
    )


def paths_to_claim(case: Case, accelerator: str) -> list[str]:
    """Return globs for the files that a run of the case may write its output to, outside its own folder."""
    # The real folders are not known yet. One that a stage fills is the same for all cases that have the stage.
    own_folder = Path("/{output_dir}")
    stages = {name: Path("/{prepare}", name) for name in case.prepare}
    globs = claims_of(case, placeholders_for(case, accelerator, stages, own_folder), own_folder / STEPS)
    return [one for one in globs if not one.startswith(f"{own_folder}/")]


def launcher_of(case: Case) -> str:
    workload = workload_of(case)
    return case.launcher.name if case.launcher else workload.launcher if workload else "none"


def placeholders_for(case: Case, accelerator: str, stages: Mapping[str, Path], folder: Path) -> Placeholders:
    """Return the placeholders of a run whose output goes to `folder`."""
    params = params_of(case)
    facts = {
        "accelerator": accelerator,
        "python": environment.interpreter(case),
        "launcher": launcher_of(case),
        "output_dir": folder,
        "steps_file": folder / STEPS,
    }
    cwd = environment.working_folder(case, Placeholders(case, params, stages, **facts))
    return Placeholders(case, params, stages, cwd=cwd, **facts)


def launches_for(
    case: Case, lease: Lease, stages: Mapping[str, Path], folder: Path, cache: Path, command_of: CommandOf | None = None
) -> list[Launch]:
    """Return what each node of the lease runs for the case, with its output going to `folder`."""
    placeholders = placeholders_for(case, lease.accelerator, stages, folder)
    words = _words(case, lease, folder, placeholders, command_of)
    return _launches(case, lease, words, placeholders, folder, cache)


def after_launches(
    case: Case, lease: Lease, stages: Mapping[str, Path], folder: Path, cache: Path
) -> dict[str, Launch]:
    """Return each `after` command of the run in `folder`, by name. It runs on the first node, with no launcher."""
    launches = {}
    for name, command in case.after.items():
        own_folder = folder / f"after-{name}"
        placeholders = placeholders_for(case, lease.accelerator, stages, folder).with_values(
            steps_file=own_folder / STEPS
        )
        words, first_node = placeholders.command(command) or [""], replace(lease, nodes=lease.nodes[:1])
        (launch,) = _launches(as_after_command(case), first_node, words, placeholders, own_folder, cache)
        launches[name] = replace(launch, sampling=None)
    return launches


def as_after_command(case: Case) -> Case:
    """Return the case as it applies to an `after` command: without what says how its training starts and is read."""
    plain = {"workload": None, "launcher": None, "nodes": 1, "instrument": False, "logs": (), "reader": ReaderChoice()}
    origin = replace(case.origin, loads_instrument=False)
    return case.model_copy(update={**plain, "steps": None, "stop_after": None, "origin": origin})


def _launches(
    case: Case, lease: Lease, words: Sequence[str], placeholders: Placeholders, folder: Path, cache: Path
) -> list[Launch]:
    python, launcher, cwd = environment.interpreter(case), launcher_of(case), Path(placeholders.text("{cwd}"))
    program = environment.program(words, python)
    launches = []
    for rank, node in enumerate(lease.nodes):
        context = NodeContext(case, lease, rank, python, folder)
        prefix = LAUNCHERS[launcher](context)
        own = environment.child_variables(case, placeholders, cache)
        current = {**os.environ, **own}
        binding, cores = vendor_settings.core_binding(current, node.cores)
        # The lease comes last: nothing in a case or its environment can take other devices or ports.
        variables = {
            **own,
            **binding,
            **(vendor_settings.deepspeed_timeout(current) if lease.accelerator == "npu" else {}),
            **prefix.variables,
            **_rendezvous(context),
            **node.variables,
            "FLUXPERF_STEPS": str(folder / STEPS),
        }
        sampling = Sampling(folder / file_name(rank), node.host, lease.accelerator, node.sampled)
        launches.append(
            Launch(
                argv=(*prefix.argv, *program),
                variables=variables,
                cwd=cwd,
                log=folder / log_name(rank),
                watched=(folder / STEPS,),
                cores=node.devices if lease.accelerator == "cpu" else cores,
                files=prefix.files,
                scratch=prefix.scratch,
                timeout=case.timeout,
                # Only pytest sees the steps of a table, so it then keeps the stall timeout itself.
                stall_timeout=None if case.reader.file else case.stall_timeout,
                secrets=environment.redactor_for(case).names,
                sampling=sampling if node.sampled else None,
                outputs=search_for(case, program, placeholders, variables, folder, rank),
            )
        )
    return launches


def _words(
    case: Case, lease: Lease, folder: Path, placeholders: Placeholders, command_of: CommandOf | None
) -> Sequence[str]:
    """Return the case's command without its launcher, with all placeholders filled in."""
    workload = workload_of(case)
    if workload is None:
        return placeholders.command(case.command or ()) or [""]
    try:
        params = workload.params.model_validate(placeholders.tree(case.params))
    except ValidationError as error:
        raise describe(error.errors(), workload.params, case.params, case.origin.place, ("params",)) from None
    settings = RunSettings[workload.params](  # type: ignore[name-defined]
        params=params,
        batch_size=case.batch_size,
        grad_accum=case.grad_accum,
        precision=case.precision,
        devices=case.devices,
        accelerator=lease.accelerator,
        steps=case.steps,
        output_dir=folder,
        port=lease.ports.service,
    )
    words = command_of(settings, placeholders.tree(case.params)) if command_of else workload.command(settings)
    return [str(word) for word in words]


def _rendezvous(node: NodeContext) -> Variables:
    """Return the variables through which the ranks find each other."""
    ports = node.lease.ports
    variables: dict[str, str | None] = {"MASTER_ADDR": node.master, "MASTER_PORT": str(ports.master)}
    if node.nodes > 1:
        # A script that calls a launcher itself needs these.
        variables |= {"NNODES": str(node.nodes), "NODE_RANK": str(node.rank)}
    if node.lease.accelerator == "npu":
        # A range, where one is inherited, would win over the base port.
        variables |= {"HCCL_IF_BASE_PORT": str(ports.hccl.start), "HCCL_HOST_SOCKET_PORT_RANGE": None}
    return variables
