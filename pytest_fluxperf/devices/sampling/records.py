"""The lines of a file of device samples. Each is one JSON object: a header, the samples, and an end."""

import json
from dataclasses import asdict, dataclass

from pytest_fluxperf.node_files import name_on_node

VERSION = 1
FILES = "device-samples*.jsonl"


def file_name(rank: int) -> str:
    """Return the name of the file of the node with this rank."""
    return name_on_node("device-samples.jsonl", rank)


@dataclass(frozen=True)
class SampledDevice:
    id: int
    """The number that the result shows for it."""
    key: str
    """The name by which the driver finds it: a GPU's UUID, or `npu-<card>-<chip>`."""
    idle_mb: int | None
    """The memory that it held when it was leased. It is None if that is unknown, or if the device was not idle."""


@dataclass(frozen=True)
class Header:
    version: int
    host: str
    accelerator: str
    devices: tuple[SampledDevice, ...]
    started: float


@dataclass(frozen=True)
class Sample:
    """The state of one device at one time. A value that the driver did not give is None."""

    time: float
    device: int
    use_percent: float | None = None
    memory_mb: int | None = None
    temperature_c: float | None = None
    clock_mhz: int | None = None
    full_clock_mhz: int | None = None
    throttled: tuple[str, ...] | None = None
    """The causes for which the clock was lowered. It is empty if the device was not throttled."""
    strangers: tuple[int, ...] | None = None
    """The ids of the processes that shared the device with the run. It is None if that cannot be told."""


@dataclass(frozen=True)
class DriverError:
    """Why a sample could not be taken. It is there for a person who reads the file."""

    time: float
    error: str


@dataclass(frozen=True)
class End:
    ended: float


def line_of(record: Header | Sample | DriverError | End) -> bytes:
    return json.dumps(asdict(record), separators=(",", ":")).encode() + b"\n"
