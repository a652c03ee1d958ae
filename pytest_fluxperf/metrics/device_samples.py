"""Reads the samples of a run's devices, and works out their peak memory and what may have slowed them."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median_low

from pydantic import ConfigDict, TypeAdapter, ValidationError

from pytest_fluxperf.devices.sampling.records import FILES, VERSION, End, Header, Sample
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.wording import first_few

_RECORD: TypeAdapter[Header | Sample | End] = TypeAdapter(Header | Sample | End, config=ConfigDict(allow_inf_nan=False))
# Throttling in a smaller share of the samples is too rare to explain a slow run.
_NOTABLE_SHARE = 0.1
# An idle device's memory moves by a few MB.
_IN_USE_MB = 64
# The peak is the level that this share of the samples reach. A shorter spike is sampled in one run and not in the next.
_PEAK_SHARE = 0.1
# This many samples must lie this close to the peak. Otherwise the run ended while its memory was still growing.
_STEADY_SAMPLES = 3
_STEADY_WITHIN = 0.02
# A longer gap between samples, as a share of the run, may hide the peak.
_LONGEST_GAP = 1 / 3


@dataclass(frozen=True)
class DeviceSeries:
    """The samples of one device during one run."""

    name: str
    """Such as `npu 3`, or `npu 3 of node2` in a run on several nodes."""
    idle_mb: int | None
    started: float
    ended: float
    samples: Sequence[Sample]

    @property
    def peak_mb(self) -> int | None:
        """Return the most memory that the run held steadily, or None if the samples cannot tell."""
        levels = [(sample, sample.memory_mb) for sample in self.samples if sample.memory_mb is not None]
        if self.idle_mb is None or not levels or any(sample.strangers for sample in self.samples):
            return None
        times = [self.started, *(sample.time for sample, _ in levels), self.ended]
        if max(later - earlier for earlier, later in pairwise(times)) > (self.ended - self.started) * _LONGEST_GAP:
            return None
        # When the device was leased, the driver may still have been freeing the memory of the run before.
        idle = min(self.idle_mb, *(level for _, level in levels))
        # Where the run's processes can be told from others, the memory in samples without them is not the run's.
        own = [level for sample, level in levels if sample.strangers is not None] or [level for _, level in levels]
        held = sorted((level - idle for level in own if level - idle >= _IN_USE_MB), reverse=True)
        if len(held) < _STEADY_SAMPLES:
            return None if held else 0
        peak = held[max(_STEADY_SAMPLES, math.ceil(len(held) * _PEAK_SHARE)) - 1]
        return peak if sum(abs(level - peak) <= peak * _STEADY_WITHIN for level in held) >= _STEADY_SAMPLES else None

    def troubles(self, start: float, end: float) -> Iterator[str]:
        samples = [sample for sample in self.samples if start <= sample.time <= end]
        known = [sample for sample in samples if sample.throttled is not None]
        throttled = [sample for sample in known if sample.throttled]
        if throttled and len(throttled) >= len(known) * _NOTABLE_SHARE:
            yield f"{self.name} was throttled in {_share(throttled, known)}: {_throttling(throttled)}"
        if shared := [sample for sample in samples if sample.strangers]:
            ids = [str(pid) for pid in sorted({pid for sample in shared for pid in sample.strangers or ()})]
            who = f"process {ids[0]} is" if len(ids) == 1 else f"processes {first_few(ids)} are"
            yield f"{self.name} was shared with a stranger in {_share(shared, samples)}: {who} not part of the run"


@dataclass(frozen=True)
class DeviceSamples:
    """The samples of all devices of one run."""

    devices: Sequence[DeviceSeries]
    complete: bool = True
    """Whether the file of every node could be read."""

    @property
    def peak_memory_bytes(self) -> int | None:
        """Return the peak on the fullest device, without what it held when idle.

        It is None if any device has too few samples or was shared, since a gate must not be red from noise.
        """
        peaks = [device.peak_mb for device in self.devices]
        if None in peaks or not any(peaks) or not self.complete:
            return None
        # Both drivers count in units of 2**20 bytes.
        return max(filter(None, peaks)) << 20

    def troubles(self, start: float, end: float) -> list[str]:
        """Return a sentence for each device that was throttled or shared between two Unix times."""
        return [trouble for device in self.devices for trouble in device.troubles(start, end)]


def read_device_samples(folder: Path) -> DeviceSamples | None:
    """Read the files of all nodes in a run's folder. Return None if they hold no sample."""
    files = [list(_records(path)) for path in sorted(folder.glob(FILES), key=lambda path: (len(path.name), path.name))]
    nodes = [list(_devices(records, with_host=len(files) > 1)) for records in files]
    devices = [device for node in nodes for device in node]
    return DeviceSamples(devices, all(nodes)) if any(device.samples for device in devices) else None


def _records(path: Path) -> Iterator[Header | Sample | End]:
    """Yield the records of a file. Lines that a full disk or a kill has damaged are skipped."""
    with suppress(OSError), path.open("rb") as file:
        _refuse_later_version(path, file.readline())
        file.seek(0)
        for line in file:
            with suppress(ValidationError):
                yield _RECORD.validate_json(line)


def _refuse_later_version(path: Path, first_line: bytes) -> None:
    with suppress(ValueError, LookupError, TypeError):
        if (version := json.loads(first_line)["version"]) > VERSION:
            raise FluxperfError(f"{path} has version {version}, and this fluxperf reads {VERSION}; upgrade fluxperf")


def _devices(records: Sequence[Header | Sample | End], with_host: bool) -> Iterator[DeviceSeries]:
    if not records or not isinstance(header := records[0], Header):
        return
    samples = [record for record in records if isinstance(record, Sample)]
    # The end is missing if pytest or the node's agent was killed.
    last = samples[-1].time if samples else header.started
    ended = next((record.ended for record in records if isinstance(record, End)), last)
    for device in header.devices:
        name = f"{'gpu' if header.accelerator == 'cuda' else header.accelerator} {device.id}"
        own = [sample for sample in samples if sample.device == device.id and sample.time <= ended]
        yield DeviceSeries(
            f"{name} of {header.host}" if with_host else name, device.idle_mb, header.started, ended, own
        )


def _share(some: Sequence[Sample], among: Sequence[Sample]) -> str:
    return f"{max(len(some) / len(among), 0.01):.0%} of the samples ({len(some)} of {len(among)})"


def _throttling(samples: Sequence[Sample]) -> str:
    """Say how far the clock fell, how hot the device was, and which causes the driver gave."""
    facts = []
    if clocks := [(one.clock_mhz, one.full_clock_mhz) for one in samples if one.clock_mhz and one.full_clock_mhz]:
        facts.append("its clock was {} MHz instead of {}".format(*median_low(clocks)))
    if temperatures := [sample.temperature_c for sample in samples if sample.temperature_c is not None]:
        facts.append(f"it was at up to {max(temperatures):g} C")
    causes = Counter(cause for sample in samples for cause in sample.throttled or ())
    return ", ".join([*facts, "the cause was " + " and ".join(cause for cause, _ in causes.most_common())])
