"""Connects tracing to PyTorch."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any

from ..hooks import Hooks
from ..with_torch import TorchDevice
from .access import Profiler
from .torch_profiler import TorchProfiler
from .with_torch_npu import NpuProfiler

_OWNER = "fluxperf module"
# The child that holds the real module, by the class of the wrapper.
_WRAPPERS = {
    **dict.fromkeys(("DistributedDataParallel", "DataParallel", "DeepSpeedEngine"), "module"),
    "OptimizedModule": "_orig_mod",
    "FullyShardedDataParallel": "_fsdp_wrapped_module",
    "CheckpointWrapper": "_checkpoint_wrapped_module",
}
_FLAGS = {
    "tf32 in matrix products": "backends.cuda.matmul.allow_tf32",
    "tf32 in convolutions": "backends.cudnn.allow_tf32",
    "hf32 in matrix products": "npu.matmul.allow_hf32",
    "hf32 in convolutions": "npu.conv.allow_hf32",
    "float32 matmul precision": "get_float32_matmul_precision",
    "deterministic algorithms": "are_deterministic_algorithms_enabled",
    "cudnn benchmark": "backends.cudnn.benchmark",
    "anomaly detection": "is_anomaly_enabled",
    "threads": "get_num_threads",
}


class Access:
    name = "torch"

    def __init__(self, torch: Any) -> None:
        self._torch, self.module_class = torch, torch.nn.Module
        self._device = TorchDevice(torch)

    def rank(self) -> int:
        return int(TorchDevice(self._torch).describe()["rank"])

    def wrap_backward(self, hooks: Hooks, hook: Callable[..., Any]) -> None:
        autograd = self._torch.autograd
        autograd.backward = hooks.wrapped(autograd.backward, lambda tensors=(), *args, **kwargs: hook(tensors))

    def wrap_loaders(self, hooks: Hooks, hook: Callable[..., Any]) -> None:
        iterator = self._torch.utils.data.dataloader._BaseDataLoaderIter
        iterator.__next__ = hooks.wrapped(iterator.__next__, hook)

    def wrap_profilers(self, hooks: Hooks, hook: Callable[..., Any]) -> None:
        for profiler in (self._torch.profiler.profile, self._torch.autograd.profiler.profile):
            hooks.wrap(profiler, "__init__", hook)
        hooks.when_imported("torch_npu.profiler", lambda module: hooks.wrap(module.profile, "__init__", hook))

    def when_compiler_is_imported(self, hooks: Hooks, function: Callable[[Any], None]) -> None:
        hooks.when_imported("torch._dynamo", function)

    def start_profiler(self, stem: str) -> Profiler:
        device = self._device.device.type if self._device.device else "cpu"
        if device == "npu":
            return NpuProfiler(self._torch, sys.modules["torch_npu"], stem)
        return TorchProfiler(self._torch, stem, device)

    def is_running_eagerly(self) -> bool:
        return not (self._torch._C._get_tracing_state() or self._device.is_capturing())

    def computes_gradients(self) -> bool:
        return bool(self._torch.is_grad_enabled())

    def children(self, module: Any) -> Iterable[tuple[str, Any]]:
        return [(name, child) for name, child in vars(module).get("_modules", {}).items() if child is not None]

    def wrapped_module(self, module: Any) -> Any:
        child = _WRAPPERS.get(type(module).__name__)
        return vars(module).get("_modules", {}).get(child) if child else None

    def own_weights(self, module: Any) -> Iterable[tuple[str, Any]]:
        found = chain(module._parameters.items(), module._buffers.items())
        return [(name, weight) for name, weight in found if weight is not None]

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, self._torch.Tensor)

    def has_history(self, tensor: Any) -> bool:
        return tensor.grad_fn is not None

    def wants_gradient(self, tensor: Any) -> bool:
        return bool(tensor.requires_grad)

    def gradient(self, weight: Any) -> Any:
        return weight.grad if weight.is_leaf else None

    def values(self, tensor: Any) -> Any:
        torch = self._torch
        # A DTensor would talk to the other ranks.
        tensor = getattr(tensor, "_local_tensor", tensor)
        if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta or tensor.is_nested or tensor.is_quantized:
            return None
        # A subclass that computes in its own way may be fake or quantized. A tensor under `vmap` has no storage.
        is_special = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        if is_special or torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            return None
        self._device.note_device(tensor)
        tensor = tensor.detach()
        if tensor.layout != torch.strided:
            tensor = tensor.coalesce().values() if tensor.is_sparse else tensor.values()
        # FSDP frees the storage of a weight that is not in use.
        if not tensor.numel() or not tensor.untyped_storage().size():
            return None
        return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor

    @contextmanager
    def reading(self) -> Iterator[None]:
        # Selective checkpointing counts the operators of a forward pass, and expects the same in the recomputation.
        with self._torch._C._DisableTorchDispatch(), self._torch._C._DisableAutocast():
            yield

    def as_float(self, tensor: Any) -> Any:
        return tensor.float().clamp(min=-1e9)

    def constant(self, values: Sequence[float], like: Any) -> Any:
        return self._torch.tensor(values, dtype=self._torch.float32, device=like.device)

    def follow_gradients(
        self, tensors: Sequence[Any], maker: str | None, user: str | None, note: Callable[[str | None, Any], None]
    ) -> None:
        """Give the nodes of the graph that have no owner yet to `maker`, and hook the edges that leave those nodes.

        A hook on a tensor would see the sum over all its users. A module's own backward hooks add nodes, which changes
        the order of such sums, and so the loss.
        """
        waiting = [tensor.grad_fn for tensor in tensors if tensor.grad_fn is not None]
        claim = object()
        while waiting:
            node = waiting.pop()
            if _OWNER in node.metadata:
                continue
            node.metadata[_OWNER], leaving = claim, []
            for index, (earlier, _) in enumerate(node.next_functions):
                if hasattr(earlier, "variable"):
                    # A weight's gradient is read after the pass. Any other leaf is the input of a recomputation.
                    leaving += [] if isinstance(earlier.variable, self._torch.nn.Parameter) else [index]
                elif earlier is not None and _OWNER not in earlier.metadata:
                    waiting.append(earlier)
                elif earlier is not None and earlier.metadata[_OWNER] is not claim:
                    leaving.append(index)
            if leaving:
                node.register_hook(partial(_note_leaving, note, maker, leaving))

    def trained_weights(self, optimizer: Any) -> list[Any]:
        weights = (weight for group in optimizer.param_groups for weight in group["params"])
        return [weight for weight in weights if weight.requires_grad or weight.grad is not None]

    def optimizer_settings(self, optimizer: Any) -> list[dict[str, Any]]:
        return [{name: value for name, value in group.items() if name != "params"} for group in optimizer.param_groups]

    def flags(self) -> dict[str, Any]:
        torch = self._torch
        flags: dict[str, Any] = {}
        device = self._device.device.type if self._device.device else "cpu"
        for name, path in _FLAGS.items():
            if (".cud" in path and device != "cuda") or (path.startswith("npu") and device != "npu"):
                continue
            try:
                value = torch
                for part in path.split("."):
                    value = getattr(value, part)
                flags[name] = value() if callable(value) else value
            except (AttributeError, RuntimeError):
                # PyTorch refuses to give an old flag once the script has set its successor.
                continue
        if hasattr(torch, "get_autocast_dtype"):
            is_on = torch.is_autocast_enabled(device)
            flags["autocast"] = str(torch.get_autocast_dtype(device)).rpartition(".")[2] if is_on else "off"
        return flags


def _note_leaving(note: Callable[..., None], module: str | None, edges: list[int], gradients: Any, _: Any) -> None:
    for index in edges:
        if gradients[index] is not None:
            note(module, gradients[index])
