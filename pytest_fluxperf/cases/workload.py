"""Describes a workload to the pytest process, which never imports the workload's framework."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel

from pytest_fluxperf import registry
from pytest_fluxperf.accelerators import Accelerator
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.errors import FluxperfError

P = TypeVar("P", bound=BaseModel)
_LANGUAGE_MODEL = re.compile(
    r"(?<![a-z])((al|ro|de|distil)?berta?|(nano|mini|chat)?gpt|t5|m?bart|llm|nlp|[cm]?lm|sft|dpo)(?![a-z])"
    r"|llama|qwen(?![-_]?image)|mistral|mixtral|deepseek|chatglm|baichuan|internlm|gemma|tokenizer|seq[-_]len"
)


class RunSettings(BaseModel, Generic[P]):
    """What one run is to do. A program can take it as one argument, `settings.model_dump_json()`."""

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
    """The kind of failure that it causes. A metric of the kind `throughput` or `memory` also takes that tolerance,
    and is left out of baselines that are shared across hardware."""
    better: Literal["higher", "lower"] | None = None
    """The direction in which it may change without limit. None limits it in both directions."""


@dataclass(frozen=True, kw_only=True)
class RequiredReports:
    """What a run must report. One that lacks any of it fails as `no-metrics`."""

    steps: bool = True
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    """By name. A name that ends in `*` declares a family of metrics, none of which is required."""
    outputs: bool = False
    checks: bool = False
    verdicts: bool = False
    weights: bool = False
    """The program trains with PyTorch or Paddle, and is given the instrument, which reports how its weights move."""
    resumes: bool = False
    """These params start the run from a checkpoint, so it need not report the steps before that."""


@dataclass(frozen=True)
class Workload(Generic[P]):
    """A kind of case. Register one in the entry point group `fluxperf.workloads`."""

    params: type[P]
    """Checks the case's `params`. Scalars reach it as text, which pydantic converts."""
    command: Callable[[RunSettings[P]], Sequence[str]]
    """The program's arguments, without a launcher. A first word `python` is the case's interpreter.
    It may raise `FluxperfError` to refuse the settings."""
    _: KW_ONLY
    launcher: Literal["none", "accelerate", "torchrun", "paddle"] = "none"
    unit: str = "images/s"
    requires: Callable[[P], RequiredReports] | None = None
    """Gives what a run with these params must report. By default it must report its steps."""
    owes: Callable[[P], RequiredReports] = lambda params: RequiredReports()
    """The first release's name for `requires`."""
    parts: Callable[[P, Path], Sequence[str]] | None = None
    """Splits a case into parts, each a test of its own, given the params and the case's folder. The program is
    started once, and takes one part after another from `Probe.parts`."""
    example: Path | None = None
    """A folder with `cases/` and `baselines/`, which `fluxperf init --example` copies."""
    imports: tuple[str, ...] = ()
    """The top-level modules that the program needs."""
    install: str = ""
    """What to tell a user who lacks one of them, such as the extra that brings it."""


@dataclass(frozen=True, kw_only=True)
class PublishingWorkload(Workload[P]):
    """A workload that keeps files of its own, which must be correct however a case ends.

    It needs the class `Case`, so it is not public.
    """

    publish: Callable[[Case, Any, Path], None]
    """It gets the case, None and the output folder as the case starts, and again with the result in place of None."""


def workload_of(case: Case) -> Workload[Any] | None:
    if case.workload is None:
        return None
    workload = registry.load("workload", case.workload)
    if not isinstance(workload, Workload):
        raise FluxperfError(f"the entry point of workload '{case.workload}' must name a Workload object")
    return workload


def refuse_missing_imports(case: Case) -> None:
    """Raise an error if the workload needs a module that is not installed.

    Only pytest's own environment can be asked. Another interpreter reports by itself what it lacks.
    """
    workload = workload_of(case)
    if not workload or case.python or "PYTHONPATH" in case.env:
        return
    if missing := [name for name in workload.imports if not find_spec(name)]:
        fix = workload.install or "install it"
        raise FluxperfError(f"the workload '{case.workload}' needs {', '.join(missing)}; {fix}")


def params_of(case: Case) -> dict[str, Any]:
    """Return the case's `params` as written, merged over the defaults of its workload."""
    workload = workload_of(case)
    fields = workload.params.model_fields if workload else {}
    defaults = {
        name: info.get_default(call_default_factory=True) for name, info in fields.items() if not info.is_required()
    }
    return {**defaults, **case.params}


def parts_of(case: Case) -> Sequence[str]:
    """Return the names of the case's parts. A case that is one test has none."""
    workload = workload_of(case)
    if not workload or not workload.parts or case.origin.unset:
        return ()
    folder = case.origin.place.folder.absolute() / (case.cwd or "")
    if not (parts := workload.parts(workload.params.model_validate(case.params), folder)):
        raise case.origin.place.error("the case has no parts, so nothing would be checked; correct its 'params'")
    return parts


def required_reports(case: Case) -> RequiredReports:
    workload = workload_of(case)
    if workload is None:
        return RequiredReports()
    return (workload.requires or workload.owes)(workload.params.model_validate(case.params))


def names_a_language_model(text: str) -> bool:
    """Return whether a network's name or a command has a word that belongs to a language model."""
    return bool(_LANGUAGE_MODEL.search(text.lower()))


def unit_of(case: Case) -> str:
    """Return the unit in which the case's speed is shown."""
    words = (case.network, *(word.rpartition("/")[2] for word in case.command or ()))
    is_text = not case.workload and not case.measure.unit and names_a_language_model(" ".join(words))
    return "samples/s" if is_text else declared_unit(case)


def declared_unit(case: Case) -> str:
    """Return the unit that the case or its workload names, or else the default. The history tells cases apart by it."""
    workload = workload_of(case)
    return case.measure.unit or (workload.unit if workload else "images/s")
