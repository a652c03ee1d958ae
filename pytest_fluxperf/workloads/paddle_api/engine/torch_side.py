"""A line in Torch."""

import inspect
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch

from pytest_fluxperf.workloads.paddle_api.engine.side import Side, Trial
from pytest_fluxperf.workloads.paddle_api.engine.subject import PLAIN, Subject, storage_of
from pytest_fluxperf.workloads.paddle_api.lines.values import DType, TensorSpec, mapped
from pytest_fluxperf.workloads.paddle_api.references.differences import DIFFERENCES
from pytest_fluxperf.workloads.paddle_api.references.idioms import Untranslatable
from pytest_fluxperf.workloads.paddle_api.references.sparse import SPARSE, WITH_DENSE_CHANNELS

_DTYPE_NAMES = {"uint16": "bfloat16", "float": "float64", "double": "float64", "int": "int64", "complex": "complex128"}
_REAL = ("scale_factor", "start", "stop", "end", "step", "base")
_LACKS_DTYPE = re.compile(
    r"not implemented for '|[Uu]nsupported dtype|[Ll]ow precision dtypes|must be either float or double"
    r"|Half|BFloat16|Float8|floating point (?:or complex )?(?:d?type|tensor)|same d?type|expected scalar type"
)


@dataclass
class TorchSide(Side):
    device: str = "cpu"
    store: str = "cpu"
    amp: str | None = None
    wide: bool = False
    """Computes in double precision."""
    nudge: float = 0.0
    """Moves each floating input by up to this share of itself."""
    single_attributes: bool = False
    who: str = "Torch"
    framework = torch

    def run(self, subject: Subject, backward: bool = True, seed: int = 0) -> Trial:
        trial = super().run(subject, backward, seed)
        if not self.wide and trial.refusal and _LACKS_DTYPE.search(trial.refusal.text):
            wide = replace(self, wide=True, amp=None).run(subject, backward, seed)
            if not wide.refusal:
                return _narrowed(wide, trial, subject)
        return trial

    def leaves(self, subject: Subject, backward: bool) -> dict[TensorSpec, Any]:
        tensors = {}
        for spec, values in subject.inputs.items():
            values = self._prepared(values)
            if spec.strides and spec.size:
                values = storage_of(spec, values).as_strided(spec.shape, spec.strides)
            tensors[spec] = values.requires_grad_(backward and subject.differentiable(spec))
        return tensors

    def call(self, subject: Subject, tensors: dict[TensorSpec, Any]) -> Callable[[], Any]:
        reference = subject.reference
        if reference is None:
            raise Untranslatable(f"{subject.call.api} has no reference")
        if subject.misfit:
            raise Untranslatable(f"the arguments do not fit the reference: {subject.misfit}")
        arguments = {name: self._argument(name, value, tensors) for name, value in subject.given.items()}
        for name in SPARSE.get(subject.name, ()):
            # What is not stored has no gradient.
            stored = arguments[name] != 0
            stored = stored.any(-1, keepdim=True) if subject.name in WITH_DENSE_CHANNELS else stored
            arguments[name] = torch.where(stored, arguments[name], arguments[name].detach())
        bound = inspect.BoundArguments(reference.signature, arguments)
        function, args, kwargs = reference.function, bound.args, bound.kwargs
        difference = DIFFERENCES.get(subject.name)
        if subject.tensors and (subject.call.in_place or (difference and difference.keeps_dtype)):
            dtype = tensors[subject.tensors[0]].dtype
            return lambda: _as(function(*args, **kwargs), dtype)
        return lambda: function(*args, **kwargs)

    def backward(
        self, subject: Subject, tensors: dict[TensorSpec, Any], results: list[Any]
    ) -> Callable[[], Any] | None:
        outputs = {i: result for i, result in enumerate(results) if torch.is_tensor(result) and result.requires_grad}
        inputs = [tensor for tensor in tensors.values() if tensor.requires_grad]
        if not outputs or not inputs:
            return None
        cotangents = []
        for position, output in outputs.items():
            fed = subject.cotangent(position, output.shape, output.dtype)
            # Autograd does not write to it, so only a nudge needs a copy.
            cotangents.append((self._prepared(fed) if self.nudge else fed).to(output.device, output.dtype))

        def differentiate() -> list[Any]:
            found = iter(torch.autograd.grad([*outputs.values()], inputs, cotangents, True, allow_unused=True))
            return [next(found) if tensor.requires_grad else None for tensor in tensors.values()]

        return differentiate

    def export(self, value: Any) -> Any:
        return value.detach().resolve_conj().resolve_neg().to(self.store) if torch.is_tensor(value) else value

    def mixed_precision(self) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = nullcontext()
        return torch.autocast(self.device.partition(":")[0], getattr(torch, self.amp)) if self.amp else context

    def seed(self, seed: int) -> None:
        (torch.default_generator.manual_seed if self.device == "cpu" else torch.manual_seed)(seed)

    def synchronize(self) -> None:
        if self.device != "cpu":
            torch.cuda.synchronize()

    def _prepared(self, values: Any) -> Any:
        floating = values.is_floating_point() or values.is_complex()
        wide = torch.complex128 if values.is_complex() else torch.float64
        values = values.to(self.device, wide if self.wide and floating else values.dtype, copy=True)
        if self.nudge and floating:
            values *= torch.randint(2, values.shape, dtype=torch.float64).mul_(2).sub_(1).mul_(self.nudge).add_(1)
        return values

    def _argument(self, name: str, value: Any, tensors: dict[TensorSpec, Any]) -> Any:
        if isinstance(value, DType) or (isinstance(value, str) and name.endswith("dtype") and name != "compute_dtype"):
            text = (value.name if isinstance(value, DType) else value).removeprefix("paddle.")
            dtype = getattr(torch, _DTYPE_NAMES.get(text, text), None)
            if not isinstance(dtype, torch.dtype):
                raise TypeError(f"unknown dtype {text}")
            return dtype

        def convert(item: Any) -> Any:
            if not isinstance(item, TensorSpec):
                return torch.tensor(item).item() if self.single_attributes and type(item) is float else item
            if name not in PLAIN:
                return tensors[item]
            numbers = tensors[item] if name in _REAL else tensors[item].long()
            return numbers.item() if item is not value and item.size == 1 else numbers.tolist()

        return mapped(value, convert)


def _as(result: Any, dtype: Any) -> Any:
    return result.to(dtype) if torch.is_tensor(result) else result


def _narrowed(wide: Trial, refused: Trial, subject: Subject) -> Trial:
    """What Torch would have given, had it a kernel for the line's dtype."""
    dtypes = {subject.label(spec): getattr(torch, spec.dtype) for spec in subject.tensors if spec.floating}
    real = next(iter(dtypes.values()), torch.float32).to_real()
    narrow = {
        torch.float64: real,
        torch.complex128: torch.promote_types(real, torch.complex64) if real.itemsize > 1 else None,
    }
    results = [_as(r, narrow.get(r.dtype) or r.dtype) if torch.is_tensor(r) else r for r in wide.results]
    gradients = wide.gradients and {name: _as(value, dtypes[name]) for name, value in wide.gradients.items()}
    return Trial(wide.who, refused.results or results, gradients)
