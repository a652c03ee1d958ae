"""The side that runs a line in Paddle."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import paddle
import torch

from pytest_fluxperf.workloads.paddle_api.engine.prepared_line import PreparedLine, storage_of
from pytest_fluxperf.workloads.paddle_api.engine.side import Side, SideRun
from pytest_fluxperf.workloads.paddle_api.lines.values import DType, Place, TensorSpec, mapped, specs_in
from pytest_fluxperf.workloads.paddle_api.references.sparse import SPARSE, WITH_DENSE_CHANNELS

_NAN_FLAG = "FLAGS_check_nan_inf"
LEGACY_NAMES = {"bfloat16": "BF16", "float16": "FP16", "float32": "FP32", "float64": "FP64"} | {
    f"float8_{form}": f"FP8_{form.upper()}" for form in ("e4m3fn", "e5m2")
}


@dataclass
class PaddleSide(Side):
    device: str = "cpu"
    store: str = "cpu"
    """The Torch device that results go to."""
    amp: str | None = None
    who: str = "Paddle"
    framework = paddle

    def run(self, prepared: PreparedLine, backward: bool = True, seed: int = 0) -> SideRun:
        self.activate()
        run = super().run(prepared, backward, seed)
        message = run.refusal.text if run.refusal else ""
        found = "NAN OR INF" in message.upper()
        if (found or "Tensor not initialized yet" in message) and paddle.get_flags(_NAN_FLAG)[_NAN_FLAG]:
            # Paddle's check stops at any NaN or infinity, even a correct one. In a graph it also stops at an optional
            # result that was not computed. Run again without the check, and let the results decide.
            paddle.set_flags({_NAN_FLAG: False})
            try:
                run = super().run(prepared, backward, seed)
            finally:
                paddle.set_flags({_NAN_FLAG: True})
            run.non_finite = message if found else ""
        return run

    def activate(self) -> None:
        if paddle.get_device() != self.device:
            paddle.set_device(self.device)

    def leaves(self, prepared: PreparedLine, backward: bool) -> dict[TensorSpec, Any]:
        tensors = {}
        for spec, values in prepared.inputs.items():
            place = self._place(spec.place) if spec.place else None
            if spec.strides and spec.size:
                tensor = self._tensor(storage_of(spec, values), place).as_strided(spec.shape, spec.strides).detach()
            else:
                tensor = self._tensor(values, place)
            tensor.stop_gradient = not (backward and prepared.differentiable(spec))
            tensors[spec] = tensor
        return tensors

    def call(self, prepared: PreparedLine, tensors: dict[TensorSpec, Any]) -> Callable[[], Any]:
        return self.call_on(prepared, self.operands(prepared, tensors))

    def operands(self, prepared: PreparedLine, tensors: dict[TensorSpec, Any]) -> dict[TensorSpec, Any]:
        """Return the tensors as the API takes them, which for a sparse API is as COO tensors."""
        operands = dict(tensors)
        for name in SPARSE.get(prepared.name, ()):
            for spec in specs_in(prepared.given.get(name)):
                operands[spec] = tensors[spec].to_sparse_coo(len(spec.shape) - (prepared.name in WITH_DENSE_CHANNELS))
        return operands

    def call_on(self, prepared: PreparedLine, operands: dict[TensorSpec, Any]) -> Callable[[], Any]:
        """Return a function that calls the API on tensors that already have the form that it takes."""
        call, operands = prepared.call, dict(operands)
        for spec in operands if prepared.writes else ():
            operands[spec] = operands[spec] if operands[spec].stop_gradient else operands[spec].clone()
        args, values, changed = mapped(
            (call.args, tuple(call.kwargs.values()), prepared.changed), lambda value: self._argument(value, operands)
        )
        return self.invocation(prepared, args, dict(zip(call.kwargs, values, strict=True)), changed)

    def invocation(self, prepared: PreparedLine, args: Any, kwargs: dict[str, Any], changed: Any) -> Callable[[], Any]:
        """Return a function that makes the call. For an in-place call, it returns the argument `changed`."""
        function = prepared.function
        if changed is None or "._C_ops." in prepared.call.api:
            return lambda: function(*args, **kwargs)
        return lambda: (function(*args, **kwargs), changed)[1]

    def backward(
        self, prepared: PreparedLine, tensors: dict[TensorSpec, Any], results: list[Any]
    ) -> Callable[[], Any] | None:
        outputs, cotangents, integer_results = list[Any](), [], []
        for position, result in enumerate(results):
            if isinstance(result, paddle.Tensor) and not result.stop_gradient and _has_data(result):
                dtype = getattr(torch, _dtype_name(result.dtype))
                if dtype.is_floating_point or dtype.is_complex:
                    result = result.to_dense() if result.is_sparse() else result
                    # Paddle refuses to differentiate a result that is also an input, or that appears twice.
                    needs_copy = result.is_leaf or any(result is other for other in outputs)
                    outputs.append(result.clone() if needs_copy else result)
                    cotangents.append(self._tensor(prepared.cotangent(position, result.shape, dtype), result.place))
                elif not result.is_sparse():
                    integer_results.append(result)
        inputs = [tensor for tensor in tensors.values() if not tensor.stop_gradient]
        if integer_results and inputs and not outputs:
            # Paddle marks some integer results as differentiable. There is no gradient to compare, and Paddle may raise
            # an error, but asking for the gradient must not crash the process.
            with suppress(Exception):
                paddle.grad(integer_results, inputs, retain_graph=True, allow_unused=True)
        if not outputs or not inputs:
            return None

        def differentiate() -> list[Any]:
            found = iter(paddle.grad(outputs, inputs, cotangents, retain_graph=True, allow_unused=True))
            return [None if tensor.stop_gradient else next(found) for tensor in tensors.values()]

        return differentiate

    def export(self, value: Any) -> Any:
        if not isinstance(value, paddle.Tensor):
            return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        if not _has_data(value):
            return None
        value = value.to_dense() if value.is_sparse() else value
        if value.is_selected_rows():
            return _dense_rows(value)
        if self.store != "cpu" and value.place.is_gpu_place() and value.size:
            self.synchronize()
            return torch.from_dlpack(value.detach().contiguous()).to(self.store, copy=True)
        array, dtype = value.numpy(), getattr(torch, _dtype_name(value.dtype))
        # NumPy has neither bfloat16 nor float8, so Paddle gives their bits.
        tensor = torch.from_numpy(
            array if array.flags.writeable and min(array.strides, default=0) >= 0 else array.copy()
        )
        return (tensor if tensor.dtype == dtype else tensor.view(dtype)).to(self.store)

    def mixed_precision(self) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = paddle.amp.auto_cast(dtype=self.amp) if self.amp else nullcontext()
        return context

    def seed(self, seed: int) -> None:
        paddle.seed(seed)

    def synchronize(self) -> None:
        if self.device != "cpu":
            paddle.device.synchronize()

    def _tensor(self, values: Any, place: Any = None) -> Any:
        """Copy a Torch tensor into a new Paddle tensor."""
        if values.is_cuda and values.numel() and place is None and self.device.startswith("gpu"):
            copy = values.to("cuda:0", copy=True)
            torch.cuda.synchronize()
            return paddle.from_dlpack(copy)
        values = values.cpu()
        if values.dtype.is_floating_point and values.dtype.itemsize == 1:
            return paddle.to_tensor(values.float().numpy(), place=place).astype(
                str(values.dtype).removeprefix("torch.")
            )
        array = (values.view(torch.uint16) if values.dtype == torch.bfloat16 else values).numpy()
        return paddle.to_tensor(array, place=place)

    def _argument(self, value: Any, operands: dict[TensorSpec, Any]) -> Any:
        """Convert one argument of the line into the value that Paddle takes."""
        if isinstance(value, TensorSpec):
            return operands[value]
        if isinstance(value, Place):
            return self._place(value)
        if not isinstance(value, DType):
            return value
        if value.form == "VarType":
            return getattr(paddle.base.core.VarDesc.VarType, LEGACY_NAMES.get(value.name, value.name.upper()))
        if value.form == "python":
            return {"bool": bool, "int": int, "float": float, "complex": complex}[value.name]
        return np.dtype(value.name).type if value.form == "numpy" else getattr(paddle, value.name)

    def _place(self, place: Place) -> Any:
        """Return Paddle's place for a place in a line. A GPU, NPU or XPU means the device that is being tested."""
        if place.kind not in ("gpu", "npu", "xpu") or self.device == "cpu":
            return paddle.CPUPlace()
        if self.device.startswith("gpu"):
            return paddle.CUDAPlace(place.index % paddle.device.cuda.device_count())
        return paddle.empty([0]).place


@cache
def _dtype_name(dtype: Any) -> str:
    """Return the name of a dtype. It is cached, because Paddle searches all its dtypes each time."""
    return str(dtype.name).lower()


def _has_data(tensor: Any) -> bool:
    """Return whether a tensor holds data. An optional result that was not computed has no dtype or no memory."""
    if _dtype_name(tensor.dtype) == "undefined":
        return False
    return bool(tensor.is_sparse() or tensor.is_selected_rows() or tensor._is_initialized() or 0 in tensor.shape)


def _dense_rows(gradient: Any) -> Any:
    """Convert the gradient of a sparse embedding into a dense Torch tensor."""
    rows = gradient.get_selected_rows()
    values = torch.from_numpy(np.array(rows.get_tensor()))
    return values.new_zeros(rows.height(), *values.shape[1:]).index_add(0, torch.tensor(rows.rows()), values)
