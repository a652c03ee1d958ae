"""The messages between pytest and the agents, and how they are sent through srun."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import TypeAdapter

from pytest_fluxperf.accelerators import Accelerator
from pytest_fluxperf.devices.device import Device
from pytest_fluxperf.launch.executor import Ending, Launch, Run
from pytest_fluxperf.launch.versions import Interpreter

# Slurm keeps a task's line whole only up to 1024 bytes.
_PIECE = 800
_LINE = re.compile(rb"fluxperf ([0-9]{1,6}) ([+.])(.*)\|")


@dataclass(frozen=True)
class NodeRequest:
    """What an agent is to look for. It is on the command line, so it holds no secret."""

    accelerator: Accelerator
    resource: str
    count: int
    patience: float


@dataclass(frozen=True)
class NodeInfo:
    """What an agent has found on its node."""

    host: str
    address: str
    devices: tuple[Device, ...]
    numbers: tuple[int, ...]
    """The numbers that the devices have on the whole node."""
    versions: dict[str, str]
    """The versions of the driver and its toolkit."""
    port: int


@dataclass(frozen=True)
class Order:
    """A message to all agents. An empty one only tells the relay that the agents have started."""

    launches: tuple[Launch, ...] = ()
    stop: Ending | None = None
    interpreter: Interpreter | None = None
    """Asks for the versions of this interpreter's packages."""


@dataclass(frozen=True)
class Report:
    """A message from one agent. An empty one only says that the agent is alive."""

    job: str
    node_info: NodeInfo | None = None
    trouble: str | None = None
    """Why the node cannot be used. It is sent instead of `node_info`."""
    versions: dict[str, str] | None = None
    signal: int | None = None
    run: Run | None = None


_Message = TypeVar("_Message", NodeRequest, Order, Report)
_ADAPTERS: dict[type, TypeAdapter[Any]] = {kind: TypeAdapter(kind) for kind in (NodeRequest, Order, Report)}


def encode(message: NodeRequest | Order | Report) -> str:
    """Return the message as one line of ASCII."""
    return json.dumps(_plain(_ADAPTERS[type(message)].dump_python(message)))


def decode(kind: type[_Message], text: str | bytes) -> _Message:
    message: _Message = _ADAPTERS[kind].validate_python(json.loads(text))
    return message


def pieces(rank: int, text: str) -> Iterator[bytes]:
    """Split a report into lines that are short enough for Slurm to keep whole."""
    for start in range(0, len(text), _PIECE):
        more = "+" if start + _PIECE < len(text) else "."
        yield f"fluxperf {rank} {more}{text[start : start + _PIECE]}|\n".encode()


class ReportJoiner:
    """Joins the pieces of each agent's reports, and skips other output, such as that of a site's prolog."""

    def __init__(self) -> None:
        self._rest = b""
        self._begun: dict[int, bytes] = {}

    def feed(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        """Yield each report that is now complete, with its agent's rank."""
        *lines, self._rest = (self._rest + data).split(b"\n")
        for found in filter(None, map(_LINE.search, lines)):
            rank = int(found[1])
            self._begun[rank] = self._begun.get(rank, b"") + found[3]
            if found[2] == b".":
                yield rank, self._begun.pop(rank)


def _plain(value: Any) -> Any:
    """Convert a value to JSON's types. pydantic's own conversion refuses a path or a variable that is not UTF-8."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, int | float) else str(value)
