"""The interface between a case and the place where it runs, which is this host or a Slurm cluster."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from pytest_fluxperf.accelerators import Accelerator
from pytest_fluxperf.devices.device import Variables
from pytest_fluxperf.devices.ports import Ports
from pytest_fluxperf.devices.sampling.records import SampledDevice
from pytest_fluxperf.devices.sampling.sampler import Sampling
from pytest_fluxperf.launch.versions import Interpreter
from pytest_fluxperf.observer import Observer

Stop = Literal["window", "stop_after", "non-finite", "loss", "wrong-devices", "interrupted"]
"""The reasons for which fluxperf stops a run that it follows."""
Ending = Literal["exit", "timeout", "stall", "error", "lost"] | Stop
"""How a run ended. `error`: it could not start, or its log could not be written. `lost`: its supervisor or its node
is gone.
"""


@dataclass(frozen=True)
class Request:
    """What a lease must provide."""

    devices: int
    nodes: int = 1
    exclusive: bool = False
    cooldown: float = 0.0
    timeouts: tuple[float, ...] = ()
    """The time limit of each run that the lease is for. It is empty if the runs have no limit."""
    name: str = ""
    """The name under which a scheduler may list the lease."""


@dataclass(frozen=True)
class Node:
    """The part of a lease that is on one host."""

    host: str
    devices: tuple[int, ...]
    variables: Variables
    """The variables that show a child these devices and no others."""
    address: str = "127.0.0.1"
    """The address at which the other nodes reach it."""
    uuids: tuple[str, ...] = ()
    """The UUIDs of its GPUs as NVML gives them, in the order in which a child sees them. Other devices have none."""
    cores: tuple[tuple[int, ...], ...] = ()
    """Each accelerator's share of the host's CPU cores, in the same order."""
    sampled: tuple[SampledDevice, ...] = ()
    """The devices that are sampled during a run."""


@dataclass(frozen=True)
class Lease:
    """Devices and ports that no other case uses while they are held."""

    accelerator: Accelerator
    nodes: tuple[Node, ...]
    ports: Ports
    platform: str
    warnings: tuple[str, ...] = ()
    locks: tuple[int, ...] = ()
    """Descriptors that the supervisor keeps open for as long as the run has a process."""

    @property
    def devices(self) -> list[int]:
        return [device for node in self.nodes for device in node.devices]


@dataclass(frozen=True)
class OutputSearch:
    """Tells a supervisor to find the files to which the run writes its output, and to copy them as they grow."""

    index: Path
    """The file in which it lists those files and the processes that write them."""
    copies: Path
    """The folder for the copies."""
    named: tuple[str, ...] = ()
    """The case's `logs`, as absolute globs."""
    expected: tuple[str, ...] = ()
    """Globs of the files that the script's text redirects to. They find the output of a very short process."""
    remembered: tuple[str, ...] = ()
    """Files that earlier runs of the case wrote to. Their sizes are noted before the start."""
    is_unclear: bool = False
    """The script redirects to a file that its text does not tell."""
    ranks: int = 1


@dataclass(frozen=True)
class Launch:
    """One command on one node."""

    argv: tuple[str, ...]
    variables: Variables
    """The variables that differ from the inherited environment."""
    cwd: Path
    log: Path
    cores: tuple[int, ...] = ()
    files: Mapping[Path, str] = field(default_factory=dict)
    """Files to write before the command starts, with their text."""
    scratch: Path | None = None
    """A private folder for the launcher. Only the ranks' logs are kept from it."""
    timeout: float | None = None
    stall_timeout: float | None = None
    secrets: Mapping[str, str] = field(default_factory=dict)
    """Values that the log must not hold, and the names that stand for them."""
    sampling: Sampling | None = None
    watched: tuple[Path, ...] = ()
    """Files that the run reports to. It has not stalled as long as one of them grows."""
    outputs: OutputSearch | None = None
    """With None, no output file is looked for, and the run ends as soon as its command has returned."""


@dataclass(frozen=True)
class Run:
    """How a run ended."""

    ended_by: Ending
    exit_code: int | None
    """The exit status. It is negative if a signal ended the command."""
    started: float
    seconds: float
    detail: str = ""
    leftovers: int = 0
    """The number of processes that outlived the command and had to be ended."""
    survivors: tuple[int, ...] = ()
    """Processes that KILL has not ended. The devices stay leased until they go."""
    displaced: bool = False
    """Whether the run was lost through no fault of its own: a node failed, or its devices were taken for other work."""
    crashes: tuple[tuple[int, int], ...] = ()
    """With several nodes, the rank and the exit status of each node that failed, in the order in which they ended."""

    @property
    def succeeded(self) -> bool:
        """Return whether the command ended by itself, with exit status 0."""
        return self.ended_by == "exit" and self.exit_code == 0


class Process(Protocol):
    """A run that has been started."""

    def wait(self, seconds: float) -> Run | None:
        """Wait up to `seconds` for the run and all its processes to end. Return how it ended, or None."""

    def stop(self, reason: Ending) -> None:
        """Ask the run to end. `wait` then returns how it ended."""

    def close(self) -> None:
        """End whatever still runs."""


class Executor(Protocol):
    """Leases devices and starts runs on them."""

    @property
    def accelerator(self) -> Accelerator: ...

    @property
    def size(self) -> int:
        """Return how many devices may be in use at once."""

    @property
    def platform(self) -> str | None:
        """Return the platform, or None if only a lease can tell it."""

    @property
    def warnings(self) -> Sequence[str]:
        """Return the warnings about the pool, which are shown before any case runs."""

    def refusal(self, request: Request) -> str | None:
        """Say why no lease could ever meet the request, or return None if one could."""

    def acquire(self, request: Request, observer: Observer) -> AbstractContextManager[Lease]:
        """Wait for devices and lease them. Raise CaseError if none can be had."""

    def example_lease(self, request: Request) -> Lease:
        """Return an example of a lease that holds no device, for a dry run."""

    def versions(self, lease: Lease, interpreter: Interpreter, observer: Observer) -> Sequence[Mapping[str, str]]:
        """Return, for each node of the lease, the versions of the interpreter's packages and of the driver."""

    def start(self, lease: Lease, launches: Sequence[Launch]) -> Process:
        """Start one launch on each node of the lease. Call it again for a further run, once this one has ended."""
