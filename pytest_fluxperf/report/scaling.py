"""Scaling efficiency: the speed of N devices against N times the speed of one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pytest_fluxperf.report.result import Result
from pytest_fluxperf.wording import counted, number

HEADING = ("scaling", "speed", "speed-up", "efficiency", "against")
ALIGN = "<>>><"


@dataclass(frozen=True)
class Scaling:
    result: Result
    reference: Result
    """The same case on one device, or else on the fewest that it ran on."""

    @property
    def speedup(self) -> float:
        return _speed(self.result) / _speed(self.reference)

    @property
    def efficiency(self) -> float:
        return self.speedup * self.reference.device_count / self.result.device_count

    @property
    def cells(self) -> tuple[str, ...]:
        speed, reference = f"{number(_speed(self.result))} {self.result.unit}", self.reference
        against = f"{number(_speed(reference))} on {counted(reference.device_count, 'device')}"
        return self.result.id, speed, f"{self.speedup:.2f}x", f"{self.efficiency:.1%}", against


def scalings(results: Sequence[Result]) -> Iterator[Scaling]:
    """Yield a comparison for each case that also ran on fewer devices."""
    families: dict[tuple[str | None, ...], list[Result]] = {}
    for result in sorted(results, key=lambda result: result.device_count):
        if result.measured and _speed(result):
            shape = f"_bs{result.batch_size}_{result.precision}"
            name = result.id.replace(f"{shape}_{result.device_count}p", shape, 1)
            families.setdefault((name, result.platform, result.recipe), []).append(result)
    for key in sorted(families, key=str):
        fewest, *others = families[key]
        yield from (Scaling(result, fewest) for result in others)


def rows(results: Sequence[Result]) -> list[tuple[str, ...]]:
    return [one.cells for one in scalings(results)]


def _speed(result: Result) -> float:
    return result.metrics.get("throughput") or 0.0
