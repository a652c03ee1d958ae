"""The keys of a case, with their types and defaults."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, InstanceOf, field_validator, model_validator

from pytest_fluxperf.accelerators import ACCELERATORS, Accelerator
from pytest_fluxperf.cases import values
from pytest_fluxperf.cases.document import Place, Table, Text
from pytest_fluxperf.cases.reader_choice import ReaderChoice
from pytest_fluxperf.cases.reference import Reference, with_platform
from pytest_fluxperf.cases.values import Count, Model, Tolerance, ToleranceOrOff, typed_as
from pytest_fluxperf.errors import Failure
from pytest_fluxperf.redaction import is_secret

DEFAULT_TOLERANCES = {
    "throughput": Tolerance(rel=0.05),
    "loss": Tolerance(rel=0.02),
    "memory": Tolerance(rel=0.10),
    "weights": Tolerance(rel=0.15),
}
ID_KEYS = ("network", "name", "batch_size", "precision", "devices")
# A baseline is stale once one of these is written differently.
DEFINING_KEYS = ("grad_accum", "nodes", "steps", "stop_after", "measure", "params", "instrument")


def slug(text: str) -> str:
    """Return the text in a form that is safe as a file name and in a `-k` expression."""
    return re.sub(r"[^A-Za-z0-9_.-]+|\.{2,}", "-", text)


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("remove the NUL character")
    return text


def _matching(pattern: str, fix: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(fix)
        return text

    return AfterValidator(check)


def _named(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


def _with_names(commands: Any) -> Any:
    if isinstance(commands, str | list):
        raise ValueError("give each command a name, as in 'evaluate: python eval.py'")
    return commands


Word = Annotated[str, AfterValidator(_no_nul), typed_as("string", "number", "boolean")]
Name = Annotated[str, _matching(r"[^\x00-\x1f]+", "write a name on one line"), typed_as("string", "number")]
Command = Annotated[
    tuple[Word, ...], Field(min_length=1), BeforeValidator(lambda v: v, json_schema_input_type=list[Word] | str)
]
Variable = Annotated[str, _matching(r"[A-Za-z_]\w*", "name a variable with letters, digits and '_'")]
Stage = Annotated[str, _matching(r"(?a)\w[\w-]{0,63}", "name a stage with letters, digits, '_' and '-'")]
Mark = Annotated[
    str,
    _matching(
        r"(?!(?:skip|skipif|xfail|parametrize|usefixtures|filterwarnings)$)[A-Za-z][\w-]*",
        "name a mark with letters, digits and '_', and use the keys 'skip' and 'xfail' for those",
    ),
]
Glob = Annotated[str, _matching(r"[^\x00-\x1f]*[^\x00-\x20/]", "name files, such as 'logs/train_*.log'")]
AcceleratorWord = Annotated[Accelerator, BeforeValidator(values.keyword)]


class Launcher(Model):
    name: Annotated[Literal["none", "accelerate", "torchrun", "paddle"], BeforeValidator(values.folded)]
    config_file: Path | None = None
    """An accelerate config. Its devices, ports and precision give way to the case's."""

    @model_validator(mode="after")
    def _config_is_for_accelerate(self) -> "Launcher":
        if self.config_file and self.name != "accelerate":
            raise ValueError("only accelerate takes a 'config_file'; remove it")
        return self


class Measure(Model):
    window: tuple[Annotated[int, Field(ge=0)], Annotated[int, Field(ge=0)]] | None = None
    """The first and last step that speed is measured over. By default, all steps after the warm-up."""
    unit: Name | None = None
    tail: Count | None = None
    """How many steps at the end the final loss is the mean of."""
    samples_per_step: Annotated[float, Field(gt=0)] | None = None
    estimator: Annotated[Literal["total", "mean-rate"], BeforeValidator(values.folded)] = "total"

    @field_validator("window", mode="before")
    @classmethod
    def _from_range(cls, window: Any) -> Any:
        window = re.split(r"\s*(?:[-–~:,]|\.\.)\s*", window) if isinstance(window, str) else window
        if isinstance(window, list) and len(window) != 2:
            raise ValueError("write [first step, last step]")
        return window

    @field_validator("window")
    @classmethod
    def _ascending(cls, window: tuple[int, int] | None) -> tuple[int, int] | None:
        if window and window[0] > window[1]:
            raise ValueError("write the first step, then the last")
        return window


class ExpectedFailure(Model):
    reason: Annotated[str, typed_as("string", "number", "boolean")]
    """Why the case is expected to fail."""
    failures: Annotated[
        tuple[Annotated[Failure, BeforeValidator(values.folded)], ...] | None,
        Field(min_length=1),
        BeforeValidator(values.as_list, json_schema_input_type=list[Failure] | Failure),
    ] = None
    """The kinds of failure that are excused. By default, all are."""

    def excuses(self, failures: Iterable[Failure]) -> bool:
        """Return whether all these failures are expected. A case that was never tried is not excused."""
        found = set(failures)
        return not found & {"interrupted", "no-devices"} and found <= set(self.failures or found)

    def __str__(self) -> str:
        return self.reason


def _with_reason(value: Any) -> Any:
    return values.reason(value) and {"reason": value} if isinstance(value, str) else value


class Settings(Model):
    """The keys that are left of a case once `extends`, `when` and `matrix` are applied."""

    network: Name
    """The model's name."""
    name: Name | None = None
    """The first part of the case id. By default, the network."""
    workload: str | None = None
    """A registered workload."""
    params: dict[str, Any] = Field(default_factory=dict)
    """The workload's settings, or values for {params.x} in the command."""
    command: Command | None = None
    """Instead of a workload: an argument list, or a string split as a shell would."""
    batch_size: Count = 1
    """Samples per device and micro-step."""
    grad_accum: Count = 1
    """Micro-steps per step."""
    precision: Annotated[Literal["fp32", "fp16", "bf16", "fp8"], BeforeValidator(values.keyword)] = "fp32"
    devices: Annotated[Count, BeforeValidator(values.device_count), typed_as("integer", "string")] = 1
    """Devices in all."""
    nodes: Count = 1
    """Hosts that the devices are spread over."""
    accelerator: Annotated[
        tuple[AcceleratorWord, ...],
        Field(min_length=1),
        BeforeValidator(values.as_list, json_schema_input_type=list[Accelerator] | Accelerator),
    ] = ACCELERATORS
    """Where the case can run."""
    steps: Count | None = None
    """Optimizer steps. A run that reports fewer is incomplete."""
    stop_after: Count | None = None
    """End the run at this step and count it complete."""
    resumes: bool = False
    """The run may start from a checkpoint. It is then judged on the steps that it has."""
    python: Word | None = None
    """The child's interpreter. By default, pytest's."""
    launcher: Annotated[Launcher | None, BeforeValidator(_named, json_schema_input_type=Launcher | str)] = None
    env: dict[Variable, Word | None] = Field(default_factory=dict)
    """The child's variables. An empty value, null, removes an inherited one."""
    cwd: Word | None = None
    """The child's folder. By default, the case file's."""
    prepare: dict[Stage, Command] = Field(default_factory=dict)
    """Named set-up commands, run in order and cached."""
    after: Annotated[dict[Stage, Command], BeforeValidator(_with_names)] = Field(default_factory=dict)
    """Named commands that run in order on the same lease once training has ended. They report metrics and checks."""
    logs: Annotated[tuple[Glob, ...], BeforeValidator(values.as_list, json_schema_input_type=list[str] | str)] = ()
    """Files that the run writes, as globs from `cwd`, to be read as its log. By default they are found."""
    instrument: bool = False
    """Measure inside the training process, with no change to the script."""
    reader: Annotated[ReaderChoice, BeforeValidator(_named, json_schema_input_type=ReaderChoice | str)] = ReaderChoice()
    measure: Measure = Measure()
    tolerance: dict[str, ToleranceOrOff] = Field(default_factory=dict)
    """For throughput, loss, memory or any metric: 5%, {rel: 5%, abs: 0.001, better: higher}, exact or off."""
    reference: Annotated[Reference | None, BeforeValidator(with_platform, json_schema_input_type=Reference | str)] = (
        None
    )
    """A platform whose baseline the loss is judged by as well, or {platform, first_loss, mean_loss, throughput}."""
    timeout: values.Limit = None
    stall_timeout: values.Limit = 35 * 60.0
    """The longest time with no new step and no output."""
    cooldown: values.Seconds = 0.0
    """How long the devices rest after a run."""
    exclusive: bool = False
    """No other case runs on the host meanwhile."""
    marks: Annotated[tuple[Mark, ...], BeforeValidator(values.as_list, json_schema_input_type=list[str] | str)] = ()
    skip: values.Reason = None
    xfail: Annotated[
        ExpectedFailure | None, BeforeValidator(_with_reason, json_schema_input_type=ExpectedFailure | str | bool)
    ] = None
    """Why the case is expected to fail, or {reason, failures} to excuse only some kinds of failure."""


@dataclass(frozen=True)
class Origin:
    """How a case came from its file."""

    place: Place
    written: Table
    """The keys before defaults and variables are filled in."""
    suffix: str
    """What the matrix adds to the id."""
    redefined: tuple[str, ...]
    """The keys with which the command line changed the id, or what a baseline is recorded for."""
    unset: tuple[str, ...]
    """An error for each variable that the environment lacks. They count only if the case is to run."""
    misfit: str | None = None
    """Why the overrides cannot be applied, if so. The case is then loaded without them, and refused if it is to run."""
    lost_its_window: bool = False
    """The command line ends the run before its window starts, so all its steps are measured."""
    loads_instrument: bool = False
    """A policy needs the instrument in the run. The steps still come from where the case says."""

    @property
    def overridden(self) -> bool:
        return bool(self.redefined)

    @property
    def shortened(self) -> bool:
        """Whether all that the command line changed is the step at which the run is stopped."""
        return self.redefined == ("stop_after",)


class Case(Settings):
    origin: InstanceOf[Origin]

    @cached_property
    def id(self) -> str:
        name = slug(self.name or self.network).lstrip(".-") or "case"
        return f"{name}_bs{self.batch_size}_{self.precision}_{self.devices}p{self.origin.suffix}"

    @property
    def last_step(self) -> int | None:
        """Return the step at which the case file says that a run is complete."""
        return min(filter(None, (self.steps, self.stop_after)), default=None)

    @property
    def samples_per_step(self) -> float:
        """Return the samples in one step over all devices, for a run that does not report them."""
        return self.measure.samples_per_step or self.batch_size * self.devices * self.grad_accum

    @property
    def definition(self) -> Table:
        """Return the keys that make a baseline stale, as they are written and as a baseline holds them."""
        written = {**self.origin.written, "instrument": self.instrument}
        return {key: _masked(values.canonical(written[key])) for key in DEFINING_KEYS if written.get(key)}

    def with_instrument_loaded(self) -> "Case":
        """Return the case with the instrument loaded into its runs, whether or not it gives the steps."""
        return self.model_copy(update={"origin": replace(self.origin, loads_instrument=True)})

    def inherits_tolerance(self, metric: str) -> bool:
        """Return whether the metric's tolerance comes from `defaults` or `extends`, and not from the case itself."""
        written = self.origin.written.get("tolerance") or {}
        return any(key == metric and isinstance(key, Text) and key.place.inherited for key in written)

    def tolerance_for(self, metric: str) -> Tolerance | None:
        """Return the case's tolerance for a metric, or else the default one. None means that it is not gated."""
        return self.tolerance_over(metric, DEFAULT_TOLERANCES.get(metric))

    def tolerance_over(self, metric: str, default: Tolerance | None) -> Tolerance | None:
        """Return the metric's tolerance, or else `default`. One that sets only `better` is as wide as `default`."""
        written = self.tolerance.get(metric, default)
        if written and default and written.model_fields_set == {"better"}:
            return default.model_copy(update={"better": written.better})
        return written


def _masked(node: Any) -> Any:
    """Return the tree with each secret value replaced."""
    if not isinstance(node, dict):
        return node
    return {
        key: "(secret)" if is_secret(key) and isinstance(value, str) and "${" not in value else _masked(value)
        for key, value in node.items()
    }
