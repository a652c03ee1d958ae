"""Asks Slurm what a job holds on a node. The job's environment says that only for GPUs."""

import os
import re
import socket
import subprocess
from dataclasses import dataclass

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.wording import printable

_ANSWER_SECONDS = 60
_DETAIL = re.compile(r"^ +Nodes=(\S+) CPU_IDs=(\S*) Mem=\S* GRES(?:_IDX)?=(\S*)", re.MULTILINE)
# A name, then a type and a count, then notes: `npu:2(IDX:0-1)`, `gpu:a100:4(S:0)`, `npu(CNT:2)`.
_RESOURCE = re.compile(r"([^:,()]+)([^,()]*)(?:\(([^()]*)\))?")


@dataclass(frozen=True)
class Units:
    """An amount of one generic resource."""

    count: int
    indices: tuple[int, ...]
    """The positions in the node's list of device files. It is empty if gres.conf names no files."""


@dataclass(frozen=True)
class Grant:
    """What Slurm has given to a job on one node."""

    node: str
    address: str
    cpus: tuple[int, ...]
    """The job's CPUs, by Slurm's own numbering."""
    held: str
    """The generic resources that the job holds on this node."""
    offered: str
    """All generic resources of the node."""


def ask(*argv: str) -> str:
    """Run one of Slurm's commands and return its output."""
    # A user's defaults for these commands would filter or reformat the answer.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SINFO_"))}
    try:
        done = subprocess.run(
            argv,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_ANSWER_SECONDS,
            start_new_session=True,
        )
    except OSError as error:
        raise FluxperfError(f"cannot run {argv[0]}: {error.strerror}") from error
    except subprocess.TimeoutExpired:
        raise FluxperfError(f"{argv[0]} gave no answer in {_ANSWER_SECONDS}s") from None
    if done.returncode:
        raise FluxperfError(f"{argv[0]} says '{printable(' '.join((done.stderr or done.stdout).split()))[:300]}'")
    return done.stdout


def grant_here(job: str) -> Grant | None:
    """Return what the job holds on this host.

    Return None if this host is no node of the job, as in a shell that `salloc` started on a login node.
    """
    own, host = os.environ.get("SLURMD_NODENAME"), socket.gethostname().partition(".")[0]
    for names, cpus, held in _DETAIL.findall(ask("scontrol", "--details", "show", "job", job)):
        for fields in nodes(names):
            name = fields.get("NodeName", "")
            if name == own if own else host in (name, fields.get("NodeHostName", "").partition(".")[0]):
                return Grant(name, fields.get("NodeAddr", name), numbers(cpus), held, fields.get("Gres", ""))
    return None


def nodes(*names: str) -> list[dict[str, str]]:
    """Return the fields that scontrol shows for each of these nodes, or for all nodes if none is named."""
    lines = ask("scontrol", "--oneliner", "--all", "show", "node", *names).splitlines()
    # If a name occurs twice, the first is the real field. Free text, such as a comment, comes later.
    return [dict(reversed(re.findall(r"(\w+)=(\S*)", line))) for line in lines]


def units(listing: str, resource: str) -> Units:
    """Return how much of one resource a list of generic resources has. `resource` is a name, or `name:type`."""
    count, indices = 0, list[int]()
    for name, rest, notes in _RESOURCE.findall(listing):
        if f"{name}{rest}:".startswith(f"{resource}:"):
            own = numbers(notes) if notes.startswith("IDX:") else ()
            written = re.search(r":([0-9]{1,6})$", notes if notes.startswith("CNT:") else rest)
            count += len(own) or (int(written[1]) if written else 1)
            indices += own
    return Units(count, tuple(sorted(indices)))


def numbers(ranges: str) -> tuple[int, ...]:
    """Expand ranges into numbers: `0-2,5` gives 0, 1, 2 and 5."""
    pairs = re.findall(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", ranges)
    return tuple(number for first, last in pairs for number in range(int(first), int(last or first) + 1))
