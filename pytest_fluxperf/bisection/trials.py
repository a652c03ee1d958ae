"""The questions that a search asks, their answers, and what it finds in the end."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from pytest_fluxperf.errors import Failure
from pytest_fluxperf.explain.explanation import Explanation
from pytest_fluxperf.explain.model import Stored
from pytest_fluxperf.gate.comparing.sequential import Decision

Outcome = Literal["found", "range", "not-reproduced", "undecided"]
Purpose = Literal["confirm", "search", "verify"]


class Symptom(Stored):
    """One way in which a run is worse than the good end's."""

    kind: Literal["fault", "curve", "check", "figure", "speed"]
    """A `fault` is a crash or the like. A `curve` is a loss that leaves its band, a `figure` is one number with a
    tolerance, and a `check` is any other comparison. Only rounds can show a loss of `speed`."""
    failure: Failure
    name: str
    """The metric. For a fault, its headline without what differs from run to run."""
    headline: str = ""
    until: int | None = None
    """The step by which it has shown. None means that a run must go on to its end."""

    @property
    def has_size(self) -> bool:
        """Whether a run can show more or less of it."""
        return self.kind in ("figure", "curve") or self.failure in ("loss", "weights")


class Question(Stored):
    """Asks how a point does beside a reference point. With no symptom it asks for every difference."""

    purpose: Purpose
    point: str
    reference: str
    symptom: Symptom | None = None
    unseeded: bool = False
    """The reference differs from itself, so it is run twice, and the tolerances grow to cover that."""


class MadeRun(Stored):
    point: str
    folder: str
    seconds: float
    last_step: int | None


class Trial(Stored):
    """The answer to a question: one run of its point, or one round beside the reference."""

    symptoms: tuple[Symptom, ...] = ()
    """The symptoms that were asked for and seen. Those of speed are listed wherever rounds could measure them."""
    size: float = 0.0
    """How far it is from the reference. For a round, the logarithm of its speed over the reference's."""
    clock_error: float = 0.0
    broken: str | None = None
    """The point that did not run, or that failed in another way. It may be the reference."""
    remark: str = ""
    """How it broke. Of the two ends, why they may not have run their own code."""
    runs: tuple[MadeRun, ...] = ()


Lab = Callable[[Question], Trial]
"""Makes fresh runs to answer a question, each time that it is called."""


@dataclass(frozen=True)
class Verification:
    """What fresh runs show of a suspect beside the point before it."""

    verdict: Literal["worse", "same", "undecided", "broken"]
    share: float = 0.0
    """How much of the change between the two ends it makes."""
    is_whole: bool = False
    """Whether that is all of it, for all that the trials can tell."""
    speed: Decision | None = None
    size: float | None = None
    """By which share of the reference's value it moves a figure."""
    repeats: int = 0
    """The rounds, or the pairs of runs, that this rests on."""


@dataclass(frozen=True)
class Finding:
    outcome: Outcome
    before: str | None = None
    after: str | None = None
    """The last good point and the first bad one."""
    suspects: tuple[str, ...] = ()
    """The commits, newest first, or the packages that may have done it."""
    verified: Verification | None = None
    symptom: Symptom | None = None
    whole: Decision | None = None
    """The change in speed between the two ends."""
    notes: tuple[str, ...] = ()
    rest: tuple[tuple[str, str], ...] = ()
    """The good and the bad end of each stretch of commits that holds more of the change."""
    is_out_of_budget: bool = False
    explanation: Explanation | None = None


class Undecided(Exception):
    """The search cannot go on. The text says why."""


class Unsteady(Undecided):
    """The symptom comes and goes at one of the two ends, so it cannot tell good from bad."""
