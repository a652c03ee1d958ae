"""The steps that run a line in one framework, forward and backward. Each framework is one side of the comparison."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from pytest_fluxperf.workloads.paddle_api.engine.prepared_line import PreparedLine
from pytest_fluxperf.workloads.paddle_api.lines.values import TensorSpec, leaves
from pytest_fluxperf.workloads.paddle_api.outcome import EarlyVerdict, Verdict
from pytest_fluxperf.workloads.paddle_api.references.canonical import CANONICAL
from pytest_fluxperf.workloads.paddle_api.references.common import NoReference
from pytest_fluxperf.workloads.paddle_api.workers import phase

_PATTERNS: tuple[tuple[Verdict, re.Pattern[str]], ...] = (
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
    """An exception that a framework raised while it ran a line."""

    who: str
    phase: str
    text: str
    kind: Verdict | None = None
    """The verdict, if the text of the error is enough to decide it."""

    def __str__(self) -> str:
        return f"{self.who} raised in {self.phase}: {self.text}"


@dataclass
class SideRun:
    """The results of running a line in one framework. They are stored as Torch tensors for both frameworks."""

    who: str
    results: list[Any] = field(default_factory=list)
    gradients: dict[str, Any] | None = None
    """The gradient of each input, by name. It is None if no result can be differentiated."""
    refusal: Refusal | None = None
    non_finite: str = ""
    """The message from Paddle's own check for NaN and infinity."""
    mixed_dtypes: bool = False
    """Whether Torch refused inputs with different dtypes. The results are then those of a run in double precision."""

    def refused_in(self, phase: str) -> bool:
        return self.refusal is not None and self.refusal.phase == phase


class Side(ABC):
    who: str
    framework: Any

    @abstractmethod
    def leaves(self, prepared: PreparedLine, backward: bool) -> dict[TensorSpec, Any]:
        """Return new input tensors. With `backward`, the floating ones record gradients."""

    @abstractmethod
    def call(self, prepared: PreparedLine, tensors: dict[TensorSpec, Any]) -> Callable[[], Any]:
        """Prepare the arguments, and return a function that does nothing but call the API."""

    @abstractmethod
    def backward(
        self, prepared: PreparedLine, tensors: dict[TensorSpec, Any], results: list[Any]
    ) -> Callable[[], Any] | None:
        """Return a function that runs only the backward pass, or None if there is nothing to differentiate.

        The function can be called many times. It returns a gradient or None for each tensor.
        """

    @abstractmethod
    def export(self, value: Any) -> Any:
        """Convert a result into a Torch tensor or a plain Python value."""

    @abstractmethod
    def mixed_precision(self) -> AbstractContextManager[Any]: ...

    @abstractmethod
    def seed(self, seed: int) -> None: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    def run(self, prepared: PreparedLine, backward: bool = True, seed: int = 0) -> SideRun:
        """Run the line forward and, with `backward`, also backward. Record an exception as a refusal."""
        run, step = SideRun(self.who), "forward"
        suffix = f" with {prepared.special_kind}" if prepared.draw else ""
        phase.enter(self.who, step + suffix)
        try:
            if prepared.random or not prepared.reference or "lowrank" in prepared.name:
                # Use other bits of the seed than the input data uses. Otherwise a random mask would be correlated with
                # the data.
                self.seed(((prepared.seed >> 25) + seed) % 2**31 + 1)
            tensors = self.leaves(prepared, backward)
            results = self.forward(prepared, tensors)
            run.results = [self.export(value) for value in results]
            step = "backward"
            phase.enter(self.who, step + suffix)
            if backward and (differentiate := self.backward(prepared, tensors, results)):
                found = zip(tensors, differentiate(), strict=True)
                run.gradients = {prepared.label(spec): self.export(value) for spec, value in found if spec.floating}
        except NoReference as error:
            run.refusal = Refusal(self.who, step, str(error), "config_convert")
        except EarlyVerdict:
            raise
        except Exception as error:
            run.refusal = refusal_of(self.who, step, error)
        phase.enter("fluxperf", "the comparison")
        return run

    def forward(self, prepared: PreparedLine, tensors: dict[TensorSpec, Any]) -> list[Any]:
        """Call the API, and return its results as a flat list, in the form in which they are compared."""
        with self.mixed_precision():
            result = self.call(prepared, tensors)()
        if result is NotImplemented:
            raise TypeError("the operator does not take this operand")
        if prepared.name in CANONICAL:
            result = CANONICAL[prepared.name](self.framework, result)
        return self.flattened(result)

    def flattened(self, result: Any) -> list[Any]:
        """Return the results as a flat list. Nested lists without tensors, as from `tolist`, stay one result."""
        if not isinstance(result, list | tuple):
            return [result]
        return list(leaves(result)) if self._holds_tensor(result) else [result]

    def _holds_tensor(self, values: Sequence[Any]) -> bool:
        kinds = set(map(type, values))
        if any(issubclass(kind, self.framework.Tensor) for kind in kinds):
            return True
        nested = tuple(kind for kind in kinds if issubclass(kind, list | tuple))
        return bool(nested) and self._holds_tensor([*chain(*(value for value in values if isinstance(value, nested)))])


def refusal_of(who: str, step: str, error: Exception) -> Refusal:
    """Turn an exception into a refusal with a short message, and with a verdict if the message decides one."""
    text = f"{type(error).__name__}: {error}"
    kind = next(
        (kind for kind, pattern in _PATTERNS if pattern.search(text) and (kind == "oom" or who != "Torch")), None
    )
    text = _TRACE.sub("", text)
    return Refusal(
        who, step, " ".join(_NOISE.sub("", text.rpartition("Error Message Summary:")[2]).split())[:500], kind
    )
