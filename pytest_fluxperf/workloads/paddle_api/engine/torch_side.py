"""The side that runs a line's reference in Torch."""

import inspect
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch

from pytest_fluxperf.workloads.paddle_api.engine.prepared_line import NUMBER_PARAMETERS, PreparedLine, storage_of
from pytest_fluxperf.workloads.paddle_api.engine.side import Side, SideRun
from pytest_fluxperf.workloads.paddle_api.lines.values import DType, TensorSpec, mapped
from pytest_fluxperf.workloads.paddle_api.references.common import NoReference
from pytest_fluxperf.workloads.paddle_api.references.differences import DIFFERENCES
from pytest_fluxperf.workloads.paddle_api.references.sparse import SPARSE, WITH_DENSE_CHANNELS

_DTYPE_NAMES = {"uint16": "bfloat16", "float": "float64", "double": "float64", "int": "int64", "complex": "complex128"}
_REAL_PARAMETERS = ("scale_factor", "start", "stop", "end", "step", "base")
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
    """Whether to compute in double precision."""
    perturbation: float = 0.0
    """The share by which each element of a floating input is moved up or down at random."""
    float32_attributes: bool = False
    """Whether to round the floats among the arguments to float32."""
    who: str = "Torch"
    framework = torch

    def run(self, prepared: PreparedLine, backward: bool = True, seed: int = 0) -> SideRun:
        run = super().run(prepared, backward, seed)
        if not self.wide and run.refusal and _LACKS_DTYPE.search(run.refusal.text):
            wide = replace(self, wide=True, amp=None).run(prepared, backward, seed)
            if not wide.refusal:
                mixed = run.refused_in("forward") and len({spec.dtype for spec in prepared.operands}) > 1
                return replace(_to_line_dtype(wide, run, prepared), mixed_dtypes=mixed)
        return run

    def leaves(self, prepared: PreparedLine, backward: bool) -> dict[TensorSpec, Any]:
        tensors = {}
        for spec, values in prepared.inputs.items():
            values = self._copy_input(values)
            if spec.strides and spec.size:
                values = storage_of(spec, values).as_strided(spec.shape, spec.strides)
            tensors[spec] = values.requires_grad_(backward and prepared.differentiable(spec))
        return tensors

    def call(self, prepared: PreparedLine, tensors: dict[TensorSpec, Any]) -> Callable[[], Any]:
        reference = prepared.reference
        if reference is None:
            raise NoReference(f"{prepared.call.api} has no reference")
        if prepared.binding_error:
            raise NoReference(f"the arguments do not fit the reference: {prepared.binding_error}")
        arguments = {name: self._argument(name, value, tensors) for name, value in prepared.given.items()}
        for name in SPARSE.get(prepared.name, ()):
            # An element that a sparse tensor does not store has no gradient.
            stored = arguments[name] != 0
            stored = stored.any(-1, keepdim=True) if prepared.name in WITH_DENSE_CHANNELS else stored
            arguments[name] = torch.where(stored, arguments[name], arguments[name].detach())
        bound = inspect.BoundArguments(reference.signature, arguments)
        function, args, kwargs = reference.function, bound.args, bound.kwargs
        difference = DIFFERENCES.get(prepared.name)
        if prepared.tensors and (prepared.call.in_place or (difference and difference.keeps_dtype)):
            dtype = tensors[prepared.tensors[0]].dtype
            return lambda: _cast(function(*args, **kwargs), dtype)
        return lambda: function(*args, **kwargs)

    def backward(
        self, prepared: PreparedLine, tensors: dict[TensorSpec, Any], results: list[Any]
    ) -> Callable[[], Any] | None:
        outputs = {i: result for i, result in enumerate(results) if torch.is_tensor(result) and result.requires_grad}
        inputs = [tensor for tensor in tensors.values() if tensor.requires_grad]
        if not outputs or not inputs:
            return None
        cotangents = []
        for position, output in outputs.items():
            fed = prepared.cotangent(position, output.shape, output.dtype)
            # Autograd does not write to this tensor, so it is copied only when it must be perturbed.
            cotangents.append((self._copy_input(fed) if self.perturbation else fed).to(output.device, output.dtype))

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

    def _copy_input(self, values: Any) -> Any:
        """Return a copy of the values on this side's device, widened and perturbed if this side asks for that."""
        floating = values.is_floating_point() or values.is_complex()
        wide = torch.complex128 if values.is_complex() else torch.float64
        values = values.to(self.device, wide if self.wide and floating else values.dtype, copy=True)
        if self.perturbation and floating:
            values *= (
                torch.randint(2, values.shape, dtype=torch.float64).mul_(2).sub_(1).mul_(self.perturbation).add_(1)
            )
        return values

    def _argument(self, name: str, value: Any, tensors: dict[TensorSpec, Any]) -> Any:
        """Convert one argument of the line into the value that the reference takes."""
        if isinstance(value, DType) or (isinstance(value, str) and name.endswith("dtype") and name != "compute_dtype"):
            text = (value.name if isinstance(value, DType) else value).removeprefix("paddle.")
            dtype = getattr(torch, _DTYPE_NAMES.get(text, text), None)
            if not isinstance(dtype, torch.dtype):
                raise TypeError(f"unknown dtype {text}")
            return dtype

        def convert(item: Any) -> Any:
            if not isinstance(item, TensorSpec):
                return torch.tensor(item).item() if self.float32_attributes and type(item) is float else item
            if name not in NUMBER_PARAMETERS:
                return tensors[item]
            numbers = tensors[item] if name in _REAL_PARAMETERS else tensors[item].long()
            return numbers.item() if item is not value and item.size == 1 else numbers.tolist()

        return mapped(value, convert)


def _cast(result: Any, dtype: Any) -> Any:
    return result.to(dtype) if torch.is_tensor(result) else result


def _to_line_dtype(wide: SideRun, refused: SideRun, prepared: PreparedLine) -> SideRun:
    """Convert a double-precision run into what Torch would have given if it had a kernel for the line's dtype."""
    dtypes = {prepared.label(spec): getattr(torch, spec.dtype) for spec in prepared.tensors if spec.floating}
    real = next(iter(dtypes.values()), torch.float32).to_real()
    narrow = {
        torch.float64: real,
        torch.complex128: torch.promote_types(real, torch.complex64) if real.itemsize > 1 else None,
    }
    results = [_cast(r, narrow.get(r.dtype) or r.dtype) if torch.is_tensor(r) else r for r in wide.results]
    gradients = wide.gradients and {name: _cast(value, dtypes[name]) for name, value in wide.gradients.items()}
    return SideRun(wide.who, refused.results or results, gradients)
