"""The contents of a baseline."""

from statistics import median
from typing import Annotated, Any

from pydantic import Field, field_validator, model_validator

from pytest_fluxperf.accelerators import ACCELERATORS
from pytest_fluxperf.cases.schema import DEFINING_KEYS, Case
from pytest_fluxperf.cases.values import Model, canonical
from pytest_fluxperf.gate.weights import Fingerprint
from pytest_fluxperf.metrics.method import Method

VERSION = 2
"""Version 2 only added fields, so a file of version 1 is read as it is."""

Point = tuple[int, float] | tuple[int, float, float, int]
"""A step and its value. In a long curve also the mean and the count of the values since the point before."""


class Curve(Model):
    count: int
    digest: str
    """A digest of every step and value, for the tolerance `exact`."""
    points: Annotated[tuple[Point, ...], Field(min_length=1)]

    @model_validator(mode="after")
    def _is_whole(self) -> "Curve":
        steps = [point[0] for point in self.points]
        if steps != sorted(set(steps)) or sum(p[3] if len(p) == 4 else 1 for p in self.points) != self.count:
            raise ValueError("its points are out of order, or some are missing")
        return self


class Figures(Model):
    """The recorded figures of a case, or of one part of it."""

    method: Method | None = None
    """How the figures were measured. The first release recorded no method."""
    throughput: tuple[Annotated[float, Field(gt=0)], ...] = ()
    """The throughput of each recorded run. A new run is compared with their median."""
    speed_profile: tuple[tuple[int, Annotated[float, Field(gt=0)]], ...] = ()
    """Some steps, each with the throughput up to that step as a share of the whole. It is empty for a steady run."""
    left_out_seconds: float = 0.0
    """How much time the warm-up and the stalls added, which the throughput leaves out. It is the most of any run."""
    first_loss: tuple[int, float] | None = None
    """The first step and its loss, where the curve is too long to hold that step by itself."""
    final_loss: float | None = None
    peak_memory_bytes: int | None = None
    sampled_memory_bytes: int | None = None
    """The peak memory according to the driver, where the run reports none itself."""
    duration_seconds: float | None = None
    first_step: int | None = None
    last_step: int | None = None
    timed_steps: tuple[int, int, int] | None = None
    """The first and the last step that have a time, and how many have one."""
    samples_per_step: tuple[float, float] | None = None
    """The mean and the standard deviation of the samples a step, where the run reports them."""
    weights: Fingerprint | None = None
    """How the weights moved early in the run."""
    checks: tuple[str, ...] = ()
    """The names of the checks that the program made itself."""
    metrics: dict[str, float] = Field(default_factory=dict)
    outputs: dict[str, str] = Field(default_factory=dict)
    verdicts: dict[str, str] = Field(default_factory=dict)
    curves: dict[str, Curve] = Field(default_factory=dict)

    @field_validator("throughput", mode="before")
    @classmethod
    def _one_run(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @property
    def median_throughput(self) -> float | None:
        return median(self.throughput) if self.throughput else None


class Provenance(Model):
    date: str
    commit: str | None = None
    dirty: bool = False
    """The working tree had changes that were not committed."""
    reason: str | None = None
    versions: dict[str, str] = Field(default_factory=dict)


class Baseline(Figures):
    version: int
    case: str
    settings: dict[str, Any]
    unit: str | None = None
    parts: dict[str, Figures] = Field(default_factory=dict)
    provenance: Provenance

    @field_validator("settings")
    @classmethod
    def _canonical(cls, settings: dict[str, Any]) -> Any:
        return canonical(settings)

    def stale_keys(self, settings: dict[str, Any], platform: str) -> list[str]:
        """Return the defining keys that differ from `settings`, each with its old and its new value."""
        # A file for any hardware holds no speed, and the loss does not depend on how the ranks are spread.
        keys = [key for key in DEFINING_KEYS if key != "nodes" or platform not in ACCELERATORS]
        old, new = (_flat({key: tree.get(key) for key in keys}) for tree in (self.settings, settings))
        return [
            f"{key}: {old.get(key, 'unset')} -> {new.get(key, 'unset')}"
            for key in {**old, **new}
            # The unit is only a label.
            if old.get(key) != new.get(key) and key != "measure.unit"
        ]


def settings_of(case: Case) -> dict[str, Any]:
    """Return the settings of a case in the form that a baseline holds them."""
    identity = {key: getattr(case, key) for key in ("network", "batch_size", "precision", "devices")}
    settings: dict[str, Any] = canonical({**identity, **case.definition})
    return settings


def _flat(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat.update(_flat(value, f"{prefix}{key}."))
        elif value is not None:
            flat[prefix + key] = value
    return flat
