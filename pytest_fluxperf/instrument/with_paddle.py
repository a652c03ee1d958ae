"""Connects the instrument to Paddle's dynamic mode."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING, Any

from .recorder import Recorder, rank_from_variables
from .report import Number

if TYPE_CHECKING:
    from .hooks import Hook

# Paddle cannot copy from an NPU without waiting for it. Losses are collected there, and read this many seconds apart.
_SECONDS_BETWEEN_READS = 2.0


def attach(paddle: Any, path: str) -> Recorder:
    device = PaddleDevice(paddle)
    recorder = Recorder(path, device)
    recorder.hooks.call(_PaddleHooks(paddle, device, recorder).install)
    return recorder


class _Copy:
    """A copy of a scalar that is read later."""

    def __init__(self, tensor: Any, is_ready: Any) -> None:
        self._tensor, self.is_ready = tensor, is_ready

    def __float__(self) -> float:
        return float(self._tensor.item())


class PaddleDevice:
    """Asks Paddle about the device that the training runs on."""

    name = "paddle"

    def __init__(self, paddle: Any) -> None:
        self._paddle = paddle
        self._next_read = 0.0

    def read(self, tensor: Any) -> Number | float:
        """Start to copy a scalar to the host. That is done at once, since the script may change it in place."""
        paddle, place = self._paddle, tensor.place
        if place.is_cpu_place():
            return float(tensor.item())
        if place.is_gpu_place():
            copy, event = tensor.detach()._copy_to(paddle.CUDAPinnedPlace(), False), paddle.device.Event()
            event.record()
            return _Copy(copy, event.query)
        if (now := time.monotonic()) >= self._next_read:
            self._next_read = now + _SECONDS_BETWEEN_READS
        due = self._next_read
        return _Copy(tensor.detach().clone(), lambda: time.monotonic() >= due)

    def device_seconds(self) -> None:
        return None

    def wait_for_the_device(self) -> None:
        if self._paddle.get_device() != "cpu":
            self._paddle.device.synchronize()

    def describe(self) -> dict[str, Any]:
        distributed = self._paddle.distributed
        has_joined = distributed.is_initialized()
        return {
            "rank": distributed.get_rank() if has_joined else rank_from_variables(),
            "world_size": distributed.get_world_size() if has_joined else 1,
            "device": self._paddle.get_device(),
        }

    def peak_memory_bytes(self) -> int | None:
        device, name = self._paddle.device, self._paddle.get_device()
        if name.startswith("gpu"):
            return int(device.cuda.max_memory_allocated())
        return int(device.max_memory_allocated()) if name != "cpu" and hasattr(device, "max_memory_allocated") else None


class _PaddleHooks:
    """Turns Paddle's calls into the recorder's events."""

    def __init__(self, paddle: Any, device: PaddleDevice, recorder: Recorder) -> None:
        self._paddle, self._device, self._recorder, self._hooks = paddle, device, recorder, recorder.hooks

    def install(self) -> None:
        paddle, hooks, recorder = self._paddle, self._hooks, self._recorder
        hooks.when_imported("paddle.jit.sot", self._hide_from_to_static)
        for owner in (paddle.Tensor, paddle.autograd):
            hooks.wrap_outermost(owner, "backward", self._backward, recorder.in_backward)
        hooks.wrap(paddle.optimizer.Optimizer, "__init__", self._new_optimizer)
        # AdamW does not call the `__init__` of its base class.
        hooks.wrap(paddle.optimizer.AdamW, "__init__", self._new_optimizer)
        hooks.wrap(paddle.amp.GradScaler, "scale", self._scale)
        for name in ("step", "minimize"):
            hooks.wrap(paddle.amp.GradScaler, name, self._scaler_step)
        hooks.wrap(paddle, "save", recorder.save)
        hooks.wrap(paddle.no_grad, "__enter__", recorder.enter_no_grad, unless=recorder.updating)
        hooks.wrap(paddle.no_grad, "__exit__", recorder.exit_no_grad, unless=recorder.updating)
        hooks.wrap(paddle.nn.Layer, "train", lambda layer: self._switch_mode(layer, True))
        hooks.wrap(paddle.nn.Layer, "eval", lambda layer: self._switch_mode(layer, False))
        hooks.when_imported("paddle.io.dataloader.dataloader_iter", self._wrap_loaders)

    def _hide_from_to_static(self, sot: Any) -> None:
        """Keep `to_static` from translating the hooks."""
        core = self._paddle.framework.core
        self._hooks.is_compiling, self._hooks.set_compiler = sot.psdb.in_sot, core.set_eval_frame
        core.eval_frame_skip_file_prefix((os.path.dirname(__file__) + os.sep,))

    def _backward(self, tensors: Any = (), *args: Any, **kwargs: Any) -> None:
        tensors = tensors if isinstance(tensors, (list, tuple)) else (tensors,)
        self._recorder.backward(tuple(self._loss(tensor) for tensor in tensors if self._is_scalar(tensor)))

    def _is_scalar(self, tensor: Any) -> bool:
        return isinstance(tensor, self._paddle.Tensor) and all(size == 1 for size in tensor.shape)

    def _loss(self, tensor: Any) -> tuple[Number | float, float | None]:
        unscaled = getattr(tensor, "_fluxperf_unscaled", None)
        return (self._device.read(tensor), None) if unscaled is None else (unscaled, 1.0)

    def _new_optimizer(self, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        for name in ("step", "minimize"):
            self._hooks.wrap(type(optimizer), name, self._optimizer_step)
        self._recorder.add_optimizer(optimizer)

    def _optimizer_step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Hook | None:
        return self._recorder.optimizer_step(optimizer) if self._paddle.in_dynamic_mode() else None

    def _scale(self, scaler: Any, var: Any = None) -> Hook:
        """Keep the loss with its scaled copy, which may overflow."""
        scaled = yield
        if scaled is not var and self._is_scalar(scaled):
            scaled._fluxperf_unscaled = self._device.read(var)

    def _scaler_step(self, scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Hook | None:
        if not (scaler.is_enable() and self._paddle.in_dynamic_mode()):
            return None
        self._recorder.set_scale(self._device.read(scaler._scale))
        return self._recorder.update(optimizer)

    def _switch_mode(self, layer: Any, to_training: bool) -> None:
        if layer.training != to_training:
            self._recorder.switch_mode(layer, to_training)

    def _wrap_loaders(self, module: Any) -> None:
        for iterator in (module._DataLoaderIterSingleProcess, module._DataLoaderIterMultiProcess):
            self._hooks.wrap(iterator, "__next__", self._next_batch)

    def _next_batch(self, iterator: Any) -> Hook:
        is_first, iterator._fluxperf_has_started = not hasattr(iterator, "_fluxperf_has_started"), True
        most = getattr(iterator._batch_sampler, "batch_size", None) or 0
        has_gradients = self._paddle.is_grad_enabled()
        return self._recorder.fetch(iterator._dataset, is_first, has_gradients, lambda batch: _rows(batch, most))


def _rows(batch: Any, most: int) -> int:
    """Return the length of a batch's first tensor, or 0 if that is more than the loader's batch size."""
    while isinstance(batch, (dict, list, tuple)) and batch:
        batch = next(iter(batch.values() if isinstance(batch, dict) else batch))
    shape = getattr(batch, "shape", None)
    return int(shape[0]) if shape and shape[0] <= most else 0
