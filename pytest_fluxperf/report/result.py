"""A result: plain data, from which every report is made."""

from typing import Any, Literal

from pydantic import Field

from pytest_fluxperf.accelerators import Accelerator
from pytest_fluxperf.cases.values import Direction
from pytest_fluxperf.errors import Failure
from pytest_fluxperf.explain.explanation import Explanation
from pytest_fluxperf.explain.model import Stored
from pytest_fluxperf.gate.attempts import Purpose
from pytest_fluxperf.gate.recording.candidate import Candidate
from pytest_fluxperf.gate.verdict import Check
from pytest_fluxperf.report.comparison import Comparison

VERSION = 1
NOTABLE_WAIT = 1.0
"""Reports leave out a wait for devices that is shorter than this many seconds."""
Outcome = Literal["passed", "failed", "skipped", "xfailed"]
_FAILURES_OF_SOUND_RUNS = {
    "throughput",
    "loss",
    "memory",
    "accuracy",
    "weights",
    "reference",
    "no-baseline",
    "stale-baseline",
    "undecided",
}


class AttemptResult(Stored):
    ended_by: str
    purpose: Purpose
    folder: str
    """Its folder, relative to the output folder."""
    exit_code: int | None
    hosts: list[str]
    devices: list[int]
    started: float
    """When it started, in seconds since 1970."""
    seconds: float
    waited_seconds: float
    throughput: float | None
    window: tuple[int, int] | None
    set_aside: list[int]
    """The steps that were left out of the throughput, as stalls."""
    failures: list[Failure]


class Recorded(Stored):
    """When and why a baseline was recorded."""

    date: str
    commit: str | None = None
    dirty: bool = False
    reason: str | None = None


class CurvePlot(Stored):
    points: list[tuple[int, float | None]]
    """The steps and values that the gate compares. In a long run, a value is the mean since the point before."""
    band: list[tuple[int, float, float]] = Field(default_factory=list)
    """Each step, with the baseline's value and the distance from it that is allowed."""
    first_bad: int | None = None


class DevicePlot(Stored):
    """The samples of one device. Each list has one value for each span of the run, or None where there is none."""

    name: str
    seconds: list[float]
    """The time since the run's start."""
    use_percent: list[float | None]
    memory_gb: list[float | None]
    clock_mhz: list[float | None]
    temperature_c: list[float | None]
    throttled: list[int]
    shared: list[int]
    """The places in the lists at which the device was throttled, and at which it was shared with a stranger."""


class Plots(Stored):
    """A run's series in a few hundred points, however long it was."""

    curves: dict[str, CurvePlot] = Field(default_factory=dict)
    step_times: list[tuple[int, float]] = Field(default_factory=list)
    window: tuple[int, int] | None = None
    stalls: list[tuple[int, float]] = Field(default_factory=list)
    devices: list[DevicePlot] = Field(default_factory=list)


class Subject(Stored):
    """The facts about a test that are known before it runs."""

    id: str
    """The case id, with `::<part>` for a part."""
    case: str
    part: str | None = None
    node_id: str
    network: str
    batch_size: int
    precision: str
    device_count: int
    accelerators: list[Accelerator]
    """The accelerators on which the case can run."""
    unit: str


class Result(Subject):
    version: int = VERSION
    outcome: Outcome
    failures: list[Failure] = Field(default_factory=list)
    headline: str = ""
    """What went wrong, or why the case was skipped."""
    xfail: str | None = None
    """The reason that excuses the failure, where the outcome is `xfailed`."""
    details: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    partial: bool = False
    """The run was resumed or shortened, so it has only some of the steps of its case."""
    noisy: bool = False
    """Whether it passed although one of its runs was too slow."""
    accelerator: Accelerator | None = None
    platform: str | None = None
    """The platform that it ran on."""
    baseline_platform: str | None = None
    """The platform whose baseline it was compared with. That may be a whole accelerator, such as `cpu`."""
    chosen_platform: str | None = None
    """The name that `--baseline-platform` gave. The history keeps the result under it."""
    machine: str | None = None
    devices: list[int] = Field(default_factory=list)
    folder: str | None = None
    """Its folder, relative to the output folder."""
    attempts: list[AttemptResult] = Field(default_factory=list)
    metrics: dict[str, float | int | None] = Field(default_factory=dict)
    directions: dict[str, Direction] = Field(default_factory=dict)
    """For each metric, whether `higher` or `lower` is better. None means that a change either way counts."""
    checks: list[Check] = Field(default_factory=list)
    not_gated: dict[str, str] = Field(default_factory=dict)
    commit: str | None = None
    dirty: bool = False
    """Whether the working tree had uncommitted changes when pytest started."""
    versions: dict[str, str] = Field(default_factory=dict)
    baseline: str | None = None
    """The file that it was judged by, below the baselines folder."""
    baseline_digest: str | None = None
    """A digest of the figures that it was compared with. It tells the history when a change was accepted."""
    changed: list[str] = Field(default_factory=list)
    """The software that differs from the baseline's."""
    recorded: Recorded | None = None
    recipe: str | None = None
    """A digest of the settings that the id leaves out. Figures compare only where it is the same."""
    verdicts: dict[str, int] = Field(default_factory=dict)
    """How many items got each item status."""
    comparison: Comparison | None = None
    """How it compares with another variant. With this, `checks` have that variant's figures as their baseline."""
    explanation: Explanation | None = None
    """Why it failed, if `--fluxperf-explain` has traced it."""
    deleted_weights: list[str] = Field(default_factory=list)
    """The files of weights that were deleted from its folder, since it passed."""
    finished: float | None = None
    """When it finished, in seconds since 1970."""
    plots: Plots | None = None
    """The points of the charts. Only a case's own result.json holds them."""
    candidate: Candidate | None = None
    """What `accept` would record. Only a case's own result.json holds it."""

    @property
    def waited_seconds(self) -> float:
        """Return how long the case waited for devices or in a cluster's queue. That is not part of its time."""
        return sum(attempt.waited_seconds for attempt in self.attempts)

    @property
    def seconds(self) -> float:
        """Return how long the case ran. For a comparison that includes the other side and all rounds."""
        return (self.comparison and self.comparison.seconds) or sum(attempt.seconds for attempt in self.attempts)

    def seconds_of(self, attempt: AttemptResult) -> float:
        """Return how long an attempt held its devices. A comparison is one attempt, followed by its rounds."""
        return self.seconds if len(self.attempts) == 1 else attempt.seconds

    @property
    def compared_with(self) -> str:
        """Return the name of what the checks compare it with."""
        return self.comparison.against[:40] if self.comparison and not self.baseline else "baseline"

    @property
    def measured(self) -> bool:
        """Return whether the case ran soundly to its end, so that its figures compare with those of other runs."""
        cut_short = any(attempt.ended_by == "loss" for attempt in self.attempts)
        return bool(self.attempts) and set(self.failures) <= _FAILURES_OF_SOUND_RUNS and not cut_short

    @property
    def never_ran(self) -> bool:
        """Return whether pytest stopped before the case had made a run."""
        return self.failures == ["interrupted"] and not self.attempts

    @classmethod
    def of(cls, subject: Subject, **fields: object) -> "Result":
        return cls.model_validate({**dict(subject), **fields})

    def __getitem__(self, key: str) -> Any:
        """Return a field in the form that results.json holds."""
        return self.model_dump(mode="json", include={key})[key]
