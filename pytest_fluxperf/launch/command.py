"""From a case and its lease to what each node runs."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import ValidationError

from pytest_fluxperf.cases.placeholders import Placeholders
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.validation import describe
from pytest_fluxperf.cases.workload import Job, params_of, workload_of
from pytest_fluxperf.devices.device import Variables
from pytest_fluxperf.launch import environment
from pytest_fluxperf.launch.executor import Launch, Lease, Request
from pytest_fluxperf.launch.launchers import LAUNCHERS, Spot

LOG = "train.log"
STEPS = "steps.jsonl"


def log_name(rank: int) -> str:
    """Of the node with that rank."""
    return f"train.{rank}.log" if rank else LOG


def request_for(case: Case, alone: bool = False) -> Request:
    workload = workload_of(case)
    return Request(
        devices=case.devices,
        nodes=case.nodes,
        exclusive=case.exclusive or alone,
        cooldown=case.cooldown,
        # Parts share a lease, and the limit is for each of them.
        timeout=None if workload and workload.parts else case.timeout,
        python=case.python,
        pythonpath=case.env.get("PYTHONPATH", os.environ.get("PYTHONPATH")),
        name=case.id,
    )


def launcher_of(case: Case) -> str:
    workload = workload_of(case)
    return case.launcher.name if case.launcher else workload.launcher if workload else "none"


def launches_for(case: Case, lease: Lease, stages: Mapping[str, Path], folder: Path, cache: Path) -> list[Launch]:
    python, launcher, params = environment.interpreter(case), launcher_of(case), params_of(case)
    facts = {
        "accelerator": lease.accelerator,
        "python": python,
        "launcher": launcher,
        "output_dir": folder,
        "steps_file": folder / STEPS,
    }
    cwd = environment.working_folder(case, Placeholders(case, params, stages, **facts))
    placeholders = Placeholders(case, params, stages, cwd=cwd, **facts)
    program = environment.program(_words(case, lease, folder, placeholders), python)
    launches = []
    for rank, node in enumerate(lease.nodes):
        spot = Spot(case, lease, rank, python, folder)
        prefix = LAUNCHERS[launcher](spot)
        # The lease comes last: nothing in a case or its environment can take other devices or ports.
        variables = {
            **environment.child_variables(case, placeholders, cache),
            **prefix.variables,
            **_rendezvous(spot),
            **node.variables,
            "FLUXPERF_STEPS": str(folder / STEPS),
        }
        launches.append(
            Launch(
                argv=(*prefix.argv, *program),
                variables=variables,
                cwd=cwd,
                log=folder / log_name(rank),
                steps_file=folder / STEPS,
                cores=node.devices if lease.accelerator == "cpu" else (),
                files=prefix.files,
                scratch=prefix.scratch,
                timeout=case.timeout,
                stall_timeout=case.stall_timeout,
                secrets=environment.redactor_for(case).names,
            )
        )
    return launches


def _words(case: Case, lease: Lease, folder: Path, placeholders: Placeholders) -> Sequence[str]:
    workload = workload_of(case)
    if workload is None:
        return placeholders.command(case.command or ()) or [""]
    try:
        params = workload.params.model_validate(placeholders.tree(case.params))
    except ValidationError as error:
        raise describe(error.errors(), workload.params, case.params, case.origin.place, ("params",)) from None
    job = Job[workload.params](  # type: ignore[name-defined]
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
    return [str(word) for word in workload.command(job)]


def _rendezvous(spot: Spot) -> Variables:
    ports = spot.lease.ports
    variables: dict[str, str | None] = {"MASTER_ADDR": spot.master, "MASTER_PORT": str(ports.master)}
    if spot.nodes > 1:
        # For a script that calls a launcher itself.
        variables |= {"NNODES": str(spot.nodes), "NODE_RANK": str(spot.rank)}
    if spot.lease.accelerator == "npu":
        # A range, where one is inherited, would win over the base port.
        variables |= {"HCCL_IF_BASE_PORT": str(ports.hccl.start), "HCCL_HOST_SOCKET_PORT_RANGE": None}
    return variables
