"""The contents of a trace."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

VERSION = 1

Stage = Literal["settings", "initial weights", "inputs", "forward", "backward", "optimizer"]
Kind = Literal[
    "weights",
    "batch",
    "inputs",
    "enter",
    "exit",
    "loss",
    "gradient",
    "weight gradient",
    "all gradients",
    "applied gradients",
    "update",
    "all updates",
    "kept weights",
]
STAGES: dict[Kind, Stage] = {
    "weights": "initial weights",
    # What a data loader has handed out, and what a model got that no trained weight had a part in.
    "batch": "inputs",
    "inputs": "inputs",
    # A module's inputs and outputs, and the number that the backward pass starts from.
    "enter": "forward",
    "exit": "forward",
    "loss": "forward",
    # What a module's own code has passed back, and the weights' gradients after the pass.
    "gradient": "backward",
    "weight gradient": "backward",
    "all gradients": "backward",
    # The gradients that the optimizer got, after any clipping, and what it did with them.
    "applied gradients": "optimizer",
    "update": "optimizer",
    "all updates": "optimizer",
    # The trained weights as the next step finds them. A script may change them outside the optimizer.
    "kept weights": "optimizer",
}
Setting = bool | int | float | str | tuple[float, ...] | None


class Stored(BaseModel):
    """The base of the stored classes. Unknown fields are ignored, since a later release may add some."""

    model_config = ConfigDict(frozen=True, extra="ignore")


class Fingerprint(NamedTuple):
    """A tensor's root mean square, and its projections onto two fixed directions."""

    dtype: str
    size: int
    rms: float
    first: float
    second: float

    def distance(self, other: "Fingerprint", least_rms: float = 0.0) -> float:
        """Estimate the length of the tensors' difference, as a share of the longer one or else of `least_rms`."""
        if self.size != other.size:
            return 1.0
        projected = math.hypot(self.first - other.first, self.second - other.second) / math.sqrt(2)
        difference = max(abs(self.rms - other.rms), projected)
        return difference / max(self.rms, other.rms, least_rms) if difference else 0.0

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.rms + self.first + self.second)


class Event(NamedTuple):
    """Some tensors at one moment of a step."""

    kind: Kind
    module: str | None
    """`<model>:<path>`, or None outside all modules."""
    weight: str
    passes: int
    """How many backward passes of the step have ended. With accumulation that is the number of the batch."""
    noise: float
    """The distance that a repeated run has had here, or that the rounding of an updated weight may cause."""
    fingerprints: tuple[Fingerprint, ...]
    tracked: int = 0
    """How many of a module's inputs or outputs will get a gradient."""


class Step(Stored):
    rank: int
    number: int
    settings: dict[str, Setting]
    events: tuple[Event, ...] = ()


class Row(NamedTuple):
    """The time that one name takes in one module, in a typical step."""

    name: str
    phase: str
    module: str | None
    on_device: bool
    seconds: float
    calls: float
    doubt: float
    """How many of the seconds may be noise."""


class RankTime(Stored):
    rank: int
    seconds: float
    """The median time of a profiled step."""
    communication: float
    waiting: float
    """The share of the time for which it waited for a core."""


class Timing(Stored):
    steps: int
    ranks: tuple[RankTime, ...] = Field(min_length=1)
    """The slowest rank comes first, and the rows are its own."""
    rows: tuple[Row, ...] = ()
    depth: int | None = None
    """To how many parts the modules' paths were cut, to make the file small enough."""


class NonFinite(Stored):
    """Where the first value was made that is not finite."""

    step: int
    rank: int = 0
    stage: Stage = "forward"
    module: str | None = None
    value: str = "nan"


class Trace(Stored):
    version: int = VERSION
    case: str = ""
    platform: str = ""
    precision: str = ""
    framework: str = ""
    baseline: str | None = None
    """A digest of the baseline that it was stored with."""
    runs: int = 1
    """How many runs it is made of. The further ones give its noise."""
    problems: tuple[str, ...] = ()
    """Why a part of it is missing."""
    non_finite: NonFinite | None = None
    timing: Timing | None = None
    steps: tuple[Step, ...] = ()


def path_of(module: str | None) -> str | None:
    """Return the path that `named_modules()` gives, which is empty for the model itself."""
    return None if module is None else module.partition(":")[2]


def model_of(module: str | None) -> str | None:
    return None if module is None else module.partition(":")[0]


def depth_of(module: str | None) -> int:
    return path.count(".") + 1 if (path := path_of(module)) else 0


def cut(module: str | None, depth: int | None) -> str | None:
    """Return the module around this one whose path has at most `depth` parts."""
    if module is None or depth is None:
        return module
    model, _, path = module.partition(":")
    return f"{model}:{'.'.join(path.split('.')[:depth])}"


def is_within(module: str | None, outer: str | None) -> bool:
    return outer is not None and cut(module, depth_of(outer)) == outer


def module_around(modules: Sequence[str | None], any_block: bool = False) -> str | None:
    """Return the innermost module that holds all these, unless that is a whole model with other modules in it.

    With `any_block`, a `*` stands for the numbers in which the paths differ.
    """
    if None in modules or len(set(modules)) == 1:
        return None if None in modules else modules[0]
    common = []
    for parts in zip(*(str(module).replace(":", ".", 1).split(".") for module in modules), strict=False):
        if len(set(parts)) > 1 and not (any_block and all(map(str.isdigit, parts))):
            break
        common.append(parts[0] if len(set(parts)) == 1 else "*")
    return f"{common[0]}:{'.'.join(common[1:])}" if common[1:] else None


def rows_cut_to(rows: Iterable[Row], depth: int | None) -> tuple[Row, ...]:
    """Add the rows of deeper modules to those of the modules around them."""
    sums: dict[tuple[str, str, str | None, bool], tuple[float, float, float]] = {}
    for row in rows:
        key = row.name, row.phase, cut(row.module, depth), row.on_device
        seconds, calls, doubt = sums.get(key, (0.0, 0.0, 0.0))
        sums[key] = seconds + row.seconds, calls + row.calls, doubt + row.doubt
    return tuple(Row(*key, *values) for key, values in sums.items())
