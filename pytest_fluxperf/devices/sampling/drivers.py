"""Takes one sample of each device, through npu-smi or NVML."""

import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import cycle
from typing import Any, NamedTuple, Protocol

from pytest_fluxperf.devices.hardware import npu_smi
from pytest_fluxperf.devices.sampling.records import Sample, SampledDevice

# A device lowers its clock when it has nothing to do: an idle 910B runs at 800 of 1800 MHz. So a low clock counts as
# throttling only while the device is at least this busy.
_BUSY_PERCENT = 50
# Under full load a healthy device stays a little below its full clock, such as a 950 at 1600 of 1650 MHz.
_LOW_CLOCK = 0.95
_ANSWER_SECONDS = 20.0
# The bits of NVML's clock event reasons. The others mean that the GPU is idle, or that someone has set its clocks.
_POWER_CAP = 0x4
_SLOWDOWNS = {"heat": 0x20 | 0x40, "the power brake": 0x80}
# This one is also set together with those above.
_HARDWARE_SLOWDOWN = 0x8


class Reading(NamedTuple):
    sample: Sample
    pids: Sequence[int]
    """The processes on the device, by the ids that the driver gives them."""


class Driver(Protocol):
    def read(self) -> Iterator[Reading]:
        """Yield a reading of each device that answers. Raise if the driver does not work."""


class NpuSmi:
    def __init__(self, devices: Sequence[SampledDevice]) -> None:
        self._ids = {npu_smi.position_of(device.key): device.id for device in devices}
        self._cards = cycle(sorted({card for card, _ in self._ids}))

    def read(self) -> Iterator[Reading]:
        text, now = _ask("info"), time.time()
        info = npu_smi.parse_info(text)
        chips = [chip for chip in info.chips if chip.position in self._ids]
        if not chips:
            raise OSError(f"npu-smi lists none of the run's NPUs, and says '{' '.join(text.split())[:300]}'")
        # The table has no clocks, and they take one call for each card. So the cards take turns.
        card, clocks = next(self._cards), {}
        with suppress(OSError, subprocess.TimeoutExpired):
            clocks = npu_smi.parse_clocks(_ask("info", "-t", "common", "-i", str(card)), card)
        for chip in chips:
            sample = Sample(now, self._ids[chip.position], chip.use_percent, chip.used_mb, chip.temperature_c)
            if clock := clocks.get(chip.position):
                # The use in the table is from a moment before, so the one that came with the clock is taken.
                low = _is_slowed(clock.use_percent, clock.current_mhz, clock.rated_mhz)
                throttled = ("not given by npu-smi",) if low else ()
                sample = replace(
                    sample, clock_mhz=clock.current_mhz, full_clock_mhz=clock.rated_mhz, throttled=throttled
                )
            yield Reading(sample, info.processes.get(chip.position, ()))


class Nvml:
    def __init__(self, devices: Sequence[SampledDevice]) -> None:
        import pynvml

        self._nvml, self._devices = pynvml, devices
        pynvml.nvmlInit()

    def read(self) -> Iterator[Reading]:
        nvml = self._nvml
        for device in self._devices:
            # A GPU that has fallen off the bus must not hide the others.
            if (gpu := self._query(["HandleByUUID"], device.key)) is None:
                continue
            rates, memory = self._query(["UtilizationRates"], gpu), self._query(["MemoryInfo"], gpu)
            use = rates.gpu if rates else None
            clock = self._query(["ClockInfo"], gpu, nvml.NVML_CLOCK_SM)
            full_clock = self._query(["MaxClockInfo"], gpu, nvml.NVML_CLOCK_SM)
            reasons = self._query(["CurrentClocksEventReasons", "CurrentClocksThrottleReasons"], gpu)
            sample = Sample(
                time=time.time(),
                device=device.id,
                use_percent=use,
                memory_mb=memory.used >> 20 if memory else None,
                temperature_c=self._query(["TemperatureV", "Temperature"], gpu, nvml.NVML_TEMPERATURE_GPU),
                clock_mhz=clock,
                full_clock_mhz=full_clock,
                throttled=None if reasons is None else _causes(reasons, _is_slowed(use, clock, full_clock)),
            )
            yield Reading(sample, [process.pid for process in self._query(["ComputeRunningProcesses"], gpu) or ()])

    def _query(self, names: Sequence[str], *arguments: object) -> Any:
        """Return the answer of the first of these queries that the library, the driver and the board all support."""
        for name in names:
            with suppress(AttributeError, self._nvml.NVMLError):
                return getattr(self._nvml, f"nvmlDeviceGet{name}")(*arguments)
        return None


DRIVERS: dict[str, Callable[[Sequence[SampledDevice]], Driver]] = {"npu": NpuSmi, "cuda": Nvml}


def _ask(*arguments: str) -> str:
    # If KILL does not end a hung npu-smi, this waits for it, so no further ones pile up behind it.
    done = subprocess.run(
        ["npu-smi", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=_ANSWER_SECONDS,
        check=False,
    )
    return done.stdout.decode(errors="replace")


def _is_slowed(use_percent: float | None, clock: int | None, full_clock: int | None) -> bool:
    return bool(clock and full_clock and clock < full_clock * _LOW_CLOCK and (use_percent or 0) >= _BUSY_PERCENT)


def _causes(reasons: int, slowed: bool) -> tuple[str, ...]:
    """Return the causes of throttling that NVML's mask names."""
    causes = [cause for cause, bits in _SLOWDOWNS.items() if reasons & bits]
    if reasons & _HARDWARE_SLOWDOWN and not causes:
        causes.append("a hardware slowdown")
    # A healthy GPU under full load touches its power cap all the time.
    if reasons & _POWER_CAP and slowed:
        causes.append("the power cap")
    return tuple(causes)
