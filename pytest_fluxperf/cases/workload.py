"""The light half of a workload: what the pytest process needs to know about it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel

from pytest_fluxperf import registry
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.values import Accelerator
from pytest_fluxperf.errors import FluxperfError

P = TypeVar("P", bound=BaseModel)


class Job(BaseModel, Generic[P]):
    """What one run is to do. A program can take it as one argument, `job.model_dump_json()`."""

    params: P
    batch_size: int
    grad_accum: int
    precision: Literal["fp32", "fp16", "bf16", "fp8"]
    devices: int
    accelerator: Accelerator
    steps: int | None
    output_dir: Path
    port: int
    """A free TCP port that is this run's alone."""


@dataclass(frozen=True)
class Metric:
    """How a figure that a workload reports with `Probe.metric` is judged."""

    kind: Literal["throughput", "memory", "accuracy"] = "accuracy"
    """The failure that it causes. `throughput` and `memory` also lend it their tolerance, and keep it out of
    baselines that are shared across hardware."""
    better: Literal["higher", "lower"] | None = None
    """The way in which it may move freely. With neither, it is bounded both ways."""


@dataclass(frozen=True)
class Owed:
    """What a run must report. One that lacks any of it fails as `no-metrics`."""

    steps: bool = True
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    outputs: bool = False
    checks: bool = False


@dataclass(frozen=True)
class Workload(Generic[P]):
    """A kind of case. Register one in the entry point group `fluxperf.workloads`."""

    params: type[P]
    """Checks the case's `params`. Scalars reach it as text, which pydantic converts."""
    command: Callable[[Job[P]], Sequence[str]]
    """The program's arguments, without a launcher. A first word `python` is the case's interpreter.
    It may raise `FluxperfError` to refuse a job."""
    launcher: Literal["none", "accelerate", "torchrun", "paddle"] = "none"
    unit: str = "images/s"
    owes: Callable[[P], Owed] = lambda params: Owed()


def workload_of(case: Case) -> Workload[Any] | None:
    if case.workload is None:
        return None
    workload = registry.load("workload", case.workload)
    if not isinstance(workload, Workload):
        raise FluxperfError(f"the entry point of workload '{case.workload}' must name a Workload object")
    return workload


def params_of(case: Case) -> dict[str, Any]:
    """The case's `params` as written, over the defaults of its workload."""
    workload = workload_of(case)
    fields = workload.params.model_fields if workload else {}
    defaults = {
        name: info.get_default(call_default_factory=True) for name, info in fields.items() if not info.is_required()
    }
    return {**defaults, **case.params}


def owed_by(case: Case) -> Owed:
    workload = workload_of(case)
    return workload.owes(workload.params.model_validate(case.params)) if workload else Owed()


def unit_of(case: Case) -> str:
    workload = workload_of(case)
    return case.measure.unit or (workload.unit if workload else "images/s")
