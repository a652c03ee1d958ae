"""Running a line in one framework, forward and backward."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from pytest_fluxperf.workloads.paddle_api.engine.subject import Subject
from pytest_fluxperf.workloads.paddle_api.lines.values import TensorSpec, leaves
from pytest_fluxperf.workloads.paddle_api.outcome import Settled, Verdict
from pytest_fluxperf.workloads.paddle_api.references.canonical import CANONICAL
from pytest_fluxperf.workloads.paddle_api.references.idioms import Untranslatable
from pytest_fluxperf.workloads.paddle_api.workers import phase

_KINDS: tuple[tuple[Verdict, re.Pattern[str]], ...] = (
    (
        "oom",
        re.compile(r"(?i)MemoryError|out of memory|ResourceExhausted|bad_alloc|can't allocate|fail\w* to alloc"),
    ),
    ("paddle_cuda", re.compile(r"CUDA error|cudaError[A-Z]|illegal memory access|ACL error|(?i:memory corruption)")),
    (
        "no_kernel",
        re.compile(
            r"[Kk]ernel.* is not registered|The kernel of \(\w+\) for input tensors is unimplemented"
            r"|[Nn]ot (?:support|implement)\w* .{0,30}\b(?:CPU|cpu)|NOT supported quant"
            r"|ops.legacy' has no attribute|[Oo]nly supports? .{0,20}(?:GPU|CUDA)"
            r"|(?:not|n't) compiled with|(?:Paddle|PaddlePaddle) is not compiled"
        ),
    ),
)
_TRACE = re.compile(r"\w+: In transformed code:.*\n    (?=\w*Error: )", re.DOTALL)
_NOISE = re.compile(r"\s*(?:\[Hint:|\(at /).*", re.DOTALL)


@dataclass(frozen=True)
class Refusal:
    who: str
    phase: str
    text: str
    kind: Verdict | None = None
    """The verdict, where the error's text decides it."""

    def __str__(self) -> str:
        return f"{self.who} raised in {self.phase}: {self.text}"


@dataclass
class Trial:
    """What one framework made of a line. Its tensors are Torch's, whichever framework that was."""

    who: str
    results: list[Any] = field(default_factory=list)
    gradients: dict[str, Any] | None = None
    """By input. None if no result can be differentiated."""
    refusal: Refusal | None = None
    non_finite: str = ""
    """What Paddle's own check for NaN and infinity said."""

    def refused_in(self, phase: str) -> bool:
        return self.refusal is not None and self.refusal.phase == phase


class Side(ABC):
    who: str
    framework: Any

    @abstractmethod
    def leaves(self, subject: Subject, backward: bool) -> dict[TensorSpec, Any]:
        """Fresh tensors, of which the floating ones record gradients if `backward`."""

    @abstractmethod
    def call(self, subject: Subject, tensors: dict[TensorSpec, Any]) -> Callable[[], Any]:
        """The bare call, with its arguments made."""

    @abstractmethod
    def backward(
        self, subject: Subject, tensors: dict[TensorSpec, Any], results: list[Any]
    ) -> Callable[[], Any] | None:
        """The bare backward pass, which gives a gradient or None for each tensor and can be repeated."""

    @abstractmethod
    def export(self, value: Any) -> Any:
        """A result as a Torch tensor or a plain value."""

    @abstractmethod
    def mixed_precision(self) -> AbstractContextManager[Any]: ...

    @abstractmethod
    def seed(self, seed: int) -> None: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    def run(self, subject: Subject, backward: bool = True, seed: int = 0) -> Trial:
        trial, step = Trial(self.who), "forward"
        phase.enter(self.who, step)
        try:
            if subject.random or not subject.reference or "lowrank" in subject.name:
                # From other bits than the generators of the data use, or a mask would follow the data.
                self.seed(((subject.seed >> 25) + seed) % 2**31 + 1)
            tensors = self.leaves(subject, backward)
            with self.mixed_precision():
                result = self.call(subject, tensors)()
            if subject.name in CANONICAL:
                result = CANONICAL[subject.name](self.framework, result)
            results = self.flattened(result)
            trial.results = [self.export(value) for value in results]
            step = "backward"
            phase.enter(self.who, step)
            if backward and (differentiate := self.backward(subject, tensors, results)):
                found = zip(tensors, differentiate(), strict=True)
                trial.gradients = {subject.label(spec): self.export(value) for spec, value in found if spec.floating}
        except Untranslatable as error:
            trial.refusal = Refusal(self.who, step, str(error), "config_convert")
        except Settled:
            raise
        except Exception as error:
            trial.refusal = refusal_of(self.who, step, error)
        phase.enter("fluxperf", "the comparison")
        return trial

    def flattened(self, result: Any) -> list[Any]:
        """Nested lists of plain values, as from `tolist`, stay one result."""
        return list(leaves(result)) if self._holds_tensor([result]) else [result]

    def _holds_tensor(self, values: Sequence[Any]) -> bool:
        kinds = set(map(type, values))
        if any(issubclass(kind, self.framework.Tensor) for kind in kinds):
            return True
        nested = tuple(kind for kind in kinds if issubclass(kind, list | tuple))
        return bool(nested) and self._holds_tensor([*chain(*(value for value in values if isinstance(value, nested)))])


def refusal_of(who: str, step: str, error: Exception) -> Refusal:
    text = f"{type(error).__name__}: {error}"
    kind = next((kind for kind, pattern in _KINDS if pattern.search(text) and (kind == "oom" or who != "Torch")), None)
    text = _TRACE.sub("", text)
    return Refusal(
        who, step, " ".join(_NOISE.sub("", text.rpartition("Error Message Summary:")[2]).split())[:500], kind
    )
