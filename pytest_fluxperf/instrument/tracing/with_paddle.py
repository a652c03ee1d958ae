"""Connects tracing to Paddle's dynamic mode, and runs Paddle's profiler."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain
from typing import Any

from ..hooks import Hooks
from ..with_paddle import PaddleDevice
from .access import Profiler, Span
from .timeline import MARKER, marker_span

_FLAGS = {"deterministic algorithms": "FLAGS_cudnn_deterministic", "NaN checks": "FLAGS_check_nan_inf"}
_COLLECTIVES = ("all_reduce", "allreduce", "all_gather", "allgather", "reduce_scatter", "all_to_all", "broadcast")
# The optimizers keep their state in attributes too, so the settings are named here.
_SETTINGS = ("weight_decay", "beta1", "beta2", "epsilon", "momentum", "rho", "use_nesterov", "amsgrad", "centered")


class Access:
    name = "paddle"

    def __init__(self, paddle: Any) -> None:
        self._paddle, self.module_class = paddle, paddle.nn.Layer

    def rank(self) -> int:
        return int(PaddleDevice(self._paddle).describe()["rank"])

    def wrap_backward(self, hooks: Hooks, hook: Callable[..., Any]) -> None:
        for owner in (self._paddle.Tensor, self._paddle.autograd):
            owner.backward = hooks.wrapped(owner.backward, lambda tensors=(), *args, **kwargs: hook(tensors))

    def wrap_loaders(self, hooks: Hooks, hook: Callable[..., Any]) -> None:
        def wrap(module: Any) -> None:
            for iterator in (module._DataLoaderIterSingleProcess, module._DataLoaderIterMultiProcess):
                iterator.__next__ = hooks.wrapped(iterator.__next__, hook)

        hooks.when_imported("paddle.io.dataloader.dataloader_iter", wrap)

    def wrap_profilers(self, hooks: Hooks, hook: Callable[..., Any]) -> None:
        hooks.when_imported("paddle.profiler", lambda module: hooks.wrap(module.Profiler, "__init__", hook))

    def when_compiler_is_imported(self, hooks: Hooks, function: Callable[[Any], None]) -> None:
        hooks.when_imported("paddle.jit.sot", function)

    def start_profiler(self, stem: str) -> Profiler:
        return _PaddleProfiler(self._paddle.get_device(), stem)

    def is_running_eagerly(self) -> bool:
        return bool(self._paddle.in_dynamic_mode())

    def computes_gradients(self) -> bool:
        return bool(self._paddle.is_grad_enabled())

    def children(self, module: Any) -> Iterable[tuple[str, Any]]:
        return [(name, child) for name, child in vars(module).get("_sub_layers", {}).items() if child is not None]

    def wrapped_module(self, module: Any) -> Any:
        return module._layers if isinstance(module, self._paddle.DataParallel) else None

    def own_weights(self, module: Any) -> Iterable[tuple[str, Any]]:
        found = chain(module._parameters.items(), module._buffers.items())
        return [(name, weight) for name, weight in found if self.is_tensor(weight)]

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, self._paddle.core.eager.Tensor)

    def has_history(self, tensor: Any) -> bool:
        return not (tensor.is_leaf or tensor.stop_gradient)

    def wants_gradient(self, tensor: Any) -> bool:
        return not tensor.stop_gradient

    def gradient(self, weight: Any) -> Any:
        return weight.grad if weight.is_leaf and not weight.stop_gradient else None

    def values(self, tensor: Any) -> Any:
        if not tensor._is_initialized() or not (tensor.is_dense() or tensor.is_dist()) or 0 in tensor.shape:
            return None
        local = (tensor._local_value() if tensor.is_dist() else tensor).detach()
        return self._paddle.as_real(local) if local.is_complex() else local

    def reading(self) -> AbstractContextManager[Any]:
        return self._paddle.amp.auto_cast(enable=False)  # type: ignore[no-any-return]

    def as_float(self, tensor: Any) -> Any:
        tensor = tensor.astype("float32")
        # `clip` would also lower an infinity to the largest number.
        return self._paddle.where(tensor < -1e9, self._paddle.full_like(tensor, -1e9), tensor)

    def constant(self, values: Sequence[float], like: Any) -> Any:
        return self._paddle.to_tensor(values, dtype="float32", place=like.place)

    def follow_gradients(
        self, tensors: Sequence[Any], maker: str | None, user: str | None, note: Callable[[str | None, Any], None]
    ) -> None:
        """Hook each tensor. Its gradient is the sum over its users, so it counts as that of the module around them."""
        for tensor in filter(self.has_history, tensors):
            if not hasattr(tensor, "_fluxperf_users"):
                tensor._fluxperf_users = users = _Users()
                tensor.register_hook(partial(users.note, note))
            tensor._fluxperf_users.add(maker, user)

    def trained_weights(self, optimizer: Any) -> list[Any]:
        listed = optimizer._param_groups or []
        weights = chain.from_iterable(one["params"] if isinstance(one, dict) else [one] for one in listed)
        return [weight for weight in weights if not weight.stop_gradient]

    def optimizer_settings(self, optimizer: Any) -> list[dict[str, Any]]:
        own = vars(optimizer)
        settings = {"lr": optimizer.get_lr(), **{name: own[f"_{name}"] for name in _SETTINGS if f"_{name}" in own}}
        settings["clip_norm"] = getattr(own.get("_grad_clip"), "clip_norm", None)
        groups = [group for group in optimizer._param_groups or () if isinstance(group, dict)]
        return [settings, *({name: value for name, value in group.items() if name != "params"} for group in groups)]

    def flags(self) -> dict[str, Any]:
        core = self._paddle.framework.core
        known = core.globals()
        flags = {name: known[flag] for name, flag in _FLAGS.items() if flag in known}
        tracer = self._paddle.base.framework._dygraph_tracer()
        flags["autocast"] = "off" if tracer._amp_level == core.AmpLevel.O0 else str(tracer._amp_dtype)
        return flags


class _Users:
    """The modules that one tensor was passed to."""

    def __init__(self) -> None:
        self._calls: list[tuple[str | None, str | None]] = []

    def add(self, maker: str | None, user: str | None) -> None:
        self._calls.append((maker, user))

    def note(self, note: Callable[[str | None, Any], None], gradient: Any) -> None:
        # A module that has passed the tensor on is taken not to have used it.
        passers = {maker for maker, _ in self._calls[1:]}
        users = {user for _, user in self._calls if user not in passers} or {self._calls[-1][1]}
        if None in users or len(users) == 1:
            note(None if None in users else users.pop(), gradient)
            return
        model, _, _ = self._calls[-1][1].partition(":")  # type: ignore[union-attr]
        paths = [str(user).partition(":")[2].split(".") for user in users]
        note(f"{model}:{'.'.join(os.path.commonprefix(paths))}", gradient)  # noqa: RUF071


class _PaddleProfiler:
    def __init__(self, device: str, stem: str) -> None:
        self._module, self._path = importlib.import_module("paddle.profiler"), f"{stem}.json"
        kinds, kind = self._module.ProfilerTarget, device.partition(":")[0]
        on_device = {"cpu": [], "gpu": [kinds.GPU], "xpu": [kinds.XPU]}.get(kind, [kinds.CUSTOM_DEVICE])
        # Without a handler it would write a file into the script's folder.
        self._profiler = self._module.Profiler(targets=[kinds.CPU, *on_device], on_trace_ready=lambda profiler: None)
        self._profiler.start()

    def marker(self, name: str) -> AbstractContextManager[Any]:
        return self._module.RecordEvent(name)  # type: ignore[no-any-return]

    def stop(self) -> None:
        self._profiler.stop()

    def spans(self) -> list[Span]:
        self._profiler.export(self._path, "json")
        return spans_of(self._profiler.profiler_result.get_data().values())


def spans_of(threads: Iterable[Any]) -> list[Span]:
    """Return the spans of the training's thread, given the root of each thread's tree of events."""
    for root in threads:
        spans = list(_spans_below(root))
        if any(span.kind == "step" for span in spans):
            return spans
    return []


def _spans_below(root: Any) -> Iterator[Span]:
    waiting = list(root.children_node)
    while waiting:
        node = waiting.pop()
        waiting += node.children_node
        kernels = chain(node.device_node, *(call.device_node for call in node.runtime_node))
        device = sum(kernel.end_ns - kernel.start_ns for kernel in kernels)
        if node.name.startswith(MARKER):
            yield marker_span(node.name, node.start_ns, node.end_ns, device)
        else:
            name = node.name.replace(" dygraph", "").replace("Global_", "")
            yield Span(_kind(name, node.type.name), name, node.start_ns, node.end_ns, device)


def _kind(name: str, category: str) -> str:
    if category == "Dataloader":
        return "data"
    if category == "Communication" or (category == "Operator" and any(word in name.lower() for word in _COLLECTIVES)):
        return "communication"
    if category != "Operator":
        return "other"
    # The backward pass of a PyLayer is Python code, and recomputation is one of those.
    return "node" if "PyLayer" in name else "operator"
