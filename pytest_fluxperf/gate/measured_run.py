"""A run that has ended, with everything that was measured of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.errors import Fault
from pytest_fluxperf.gate.faults.holes import Hole
from pytest_fluxperf.gate.weights import Fingerprint, fingerprint_of
from pytest_fluxperf.launch.executor import Lease, Run
from pytest_fluxperf.metrics.device_samples import DeviceSamples
from pytest_fluxperf.metrics.measurement import Measurement


@dataclass(frozen=True)
class MeasuredRun:
    """What a lease runner returns. It knows no baseline."""

    case: Case
    folder: Path
    lease: Lease
    versions: Mapping[str, str]
    """The versions of the run's interpreter, its packages and the driver."""
    end: Run
    measurement: Measurement
    stop_at: int | None
    """The step at which the run was to be stopped."""
    log_tail: str
    looked_for: str
    """The lines that were looked for in the log, to show to a user whose run gave no steps."""
    device_samples: DeviceSamples | None = None
    """What the driver said about the devices during the run."""
    output_files: tuple[Path, ...] = ()
    """The files outside its folder to which it wrote its output, or the table of its steps."""
    steps_log: Path | None = None
    """The output file that gave its steps, if one did."""
    warnings: tuple[str, ...] = ()
    faults: tuple[Fault, ...] = ()
    """How the run broke: a crash, a timeout, a NaN or the wrong devices."""
    gaps: tuple[Fault, ...] = ()
    """What the case asks for and the run lacks. Gaps are looked for only in a run that did not break."""
    holes: tuple[Hole, ...] = ()
    """The stretches for which the loss or the step times are missing."""
    zero_loss: Fault | None = None
    """Holes and a loss of 0 keep a run from being recorded. A baseline that already has them still accepts them."""

    @property
    def sound(self) -> bool:
        """Whether the run did all that its case asks for."""
        return not (self.faults or self.gaps or self.holes or self.zero_loss)

    @cached_property
    def sampled_memory_bytes(self) -> int | None:
        """The peak memory according to the driver, for a run that reports none itself."""
        samples = None if self.measurement.peak_memory_bytes else self.device_samples
        return samples.peak_memory_bytes if samples else None

    @cached_property
    def device_troubles(self) -> list[str]:
        """A sentence for each device that was throttled during the run, or shared with another program."""
        start = self.end.started
        return self.device_samples.troubles(start, start + self.end.seconds) if self.device_samples else []

    @cached_property
    def fingerprint(self) -> Fingerprint | None:
        """How the weights moved, if the instrument has reported that and the case gates it."""
        reports = self.measurement.weight_reports if self.case.tolerance_for("weights") else ()
        return fingerprint_of(reports, self.measurement.last_step) if reports else None

    @property
    def reached_its_stop(self) -> bool:
        return self.stop_at is not None and (self.measurement.last_step or 0) >= self.stop_at
