"""What pytest and the agents tell each other, and how it crosses srun."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import TypeAdapter

from pytest_fluxperf.cases.values import Accelerator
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
    host: str
    address: str
    devices: tuple[Device, ...]
    numbers: tuple[int, ...]
    """Of the devices, on the whole node."""
    versions: dict[str, str]
    """The versions of the driver and its toolkit."""
    port: int


@dataclass(frozen=True)
class Order:
    """To all agents. One that holds nothing only tells the keeper that they have started."""

    launches: tuple[Launch, ...] = ()
    stop: Ending | None = None
    interpreter: Interpreter | None = None
    """Asks for the versions of this interpreter's packages."""


@dataclass(frozen=True)
class Report:
    """From one agent. One that holds nothing says that it is alive."""

    job: str
    node_info: NodeInfo | None = None
    trouble: str | None = None
    """Instead of a node_info."""
    versions: dict[str, str] | None = None
    signal: int | None = None
    run: Run | None = None


_Message = TypeVar("_Message", NodeRequest, Order, Report)
_ADAPTERS: dict[type, TypeAdapter[Any]] = {kind: TypeAdapter(kind) for kind in (NodeRequest, Order, Report)}


def encode(message: NodeRequest | Order | Report) -> str:
    """One line of ASCII."""
    return json.dumps(_plain(_ADAPTERS[type(message)].dump_python(message)))


def decode(kind: type[_Message], text: str | bytes) -> _Message:
    message: _Message = _ADAPTERS[kind].validate_python(json.loads(text))
    return message


def pieces(rank: int, text: str) -> Iterator[bytes]:
    for start in range(0, len(text), _PIECE):
        more = "+" if start + _PIECE < len(text) else "."
        yield f"fluxperf {rank} {more}{text[start : start + _PIECE]}|\n".encode()


class Joiner:
    """Sorts the agents' pieces from each other, and from whatever a site's prolog prints."""

    def __init__(self) -> None:
        self._rest = b""
        self._begun: dict[int, bytes] = {}

    def feed(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        """Each message that is now whole, with its rank."""
        *lines, self._rest = (self._rest + data).split(b"\n")
        for found in filter(None, map(_LINE.search, lines)):
            rank = int(found[1])
            self._begun[rank] = self._begun.get(rank, b"") + found[3]
            if found[2] == b".":
                yield rank, self._begun.pop(rank)


def _plain(value: Any) -> Any:
    """pydantic's own JSON refuses a path or a variable that is not UTF-8."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, int | float) else str(value)
