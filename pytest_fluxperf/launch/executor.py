"""The seam between a case and the place where it runs."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from pytest_fluxperf.cases.values import Accelerator
from pytest_fluxperf.devices.device import Variables
from pytest_fluxperf.devices.ports import Ports
from pytest_fluxperf.launch.versions import Interpreter
from pytest_fluxperf.observer import Observer

Stop = Literal["window", "stop_after", "non-finite", "loss", "wrong-devices", "interrupted"]
"""The reasons for which fluxperf stops a run that it follows."""
Ending = Literal["exit", "timeout", "stall", "error", "lost"] | Stop
"""`error`: it could not start, or its log could not be written. `lost`: its supervisor or node went."""


@dataclass(frozen=True)
class Request:
    devices: int
    nodes: int = 1
    exclusive: bool = False
    cooldown: float = 0.0
    timeouts: tuple[float, ...] = ()
    """The time limit of each run that the lease is for. It is empty if the runs have no limit."""
    name: str = ""
    """What a scheduler may list it as."""


@dataclass(frozen=True)
class Node:
    host: str
    devices: tuple[int, ...]
    variables: Variables
    """Show a child these devices and no others."""
    address: str = "127.0.0.1"
    """Where the other nodes reach it."""


@dataclass(frozen=True)
class Lease:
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
class Launch:
    """One command on one node."""

    argv: tuple[str, ...]
    variables: Variables
    """What differs from the inherited environment."""
    cwd: Path
    log: Path
    steps_file: Path | None = None
    cores: tuple[int, ...] = ()
    files: Mapping[Path, str] = field(default_factory=dict)
    """To be written first."""
    scratch: Path | None = None
    """A private folder for the launcher. Only the ranks' logs are kept from it."""
    timeout: float | None = None
    stall_timeout: float | None = None
    secrets: Mapping[str, str] = field(default_factory=dict)
    """Values that the log must not hold, and the names that stand for them."""


@dataclass(frozen=True)
class Run:
    """How a run ended."""

    ended_by: Ending
    exit_code: int | None
    """Negative for a signal."""
    started: float
    seconds: float
    detail: str = ""
    leftovers: int = 0
    """Processes that outlived the command and had to be ended."""
    survivors: tuple[int, ...] = ()
    """Processes that KILL has not ended. The devices stay leased until they go."""
    displaced: bool = False
    """It was lost through no fault of its own: a node failed, or its devices were taken for other work."""
    crashes: tuple[tuple[int, int], ...] = ()
    """Where there are several nodes: the rank and the status of each that exited with a failure, in order."""

    @property
    def succeeded(self) -> bool:
        """Whether the command ended by itself, with exit status 0."""
        return self.ended_by == "exit" and self.exit_code == 0


class Process(Protocol):
    def wait(self, seconds: float) -> Run | None:
        """The run, if it ends within `seconds`. By then its processes are gone."""

    def stop(self, reason: Ending) -> None:
        """Ask for the run to end. `wait` then gives it."""

    def close(self) -> None:
        """End whatever still runs."""


class Executor(Protocol):
    @property
    def accelerator(self) -> Accelerator: ...

    @property
    def size(self) -> int:
        """How many devices may be in use at once."""

    @property
    def platform(self) -> str | None:
        """The platform, where it is known before a lease."""

    @property
    def warnings(self) -> Sequence[str]:
        """What to say of the pool before any case runs."""

    def refusal(self, request: Request) -> str | None:
        """Why no lease could ever meet the request."""

    def acquire(self, request: Request, observer: Observer) -> AbstractContextManager[Lease]:
        """Waits for devices. Raises CaseError if there are none to be had."""

    def sample(self, request: Request) -> Lease:
        """A lease that holds nothing, for a dry run."""

    def versions(self, lease: Lease, interpreter: Interpreter, observer: Observer) -> Sequence[Mapping[str, str]]:
        """Return, for each node of the lease, the versions of the interpreter's packages and of the driver."""

    def start(self, lease: Lease, launches: Sequence[Launch]) -> Process:
        """Start one launch on each node of the lease. Call it again for a further run, once this one has ended."""
