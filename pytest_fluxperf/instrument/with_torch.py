"""Connects the instrument to PyTorch, on the CPU, on CUDA and on torch_npu."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable
from functools import cached_property, partial, wraps
from typing import TYPE_CHECKING, Any

from . import with_apex, with_deepspeed
from .recorder import Recorder, rank_from_variables
from .report import Number

if TYPE_CHECKING:
    from .hooks import Hook
    from .report import Losses

# Each of these modules has a class `GradScaler`. torch_npu's has methods of its own.
_SCALERS = ("torch.amp.grad_scaler", "torch.cuda.amp.grad_scaler", "torch_npu.npu.amp.grad_scaler")
_SAVING = {
    "torch": ("save",),
    "torch.distributed.checkpoint": ("save", "save_state_dict", "async_save"),
    "safetensors.torch": ("save_file",),
}


def attach(torch: Any, path: str) -> Recorder:
    device = TorchDevice(torch)
    recorder = Recorder(path, device)
    recorder.hooks.call(_TorchHooks(torch, device, recorder).install)
    return recorder


class _AfterEvent:
    """A number that can be read once the device has passed an event."""

    def __init__(self, event: Any, read: Callable[[], float]) -> None:
        self.is_ready, self._read = event.query, read

    def __float__(self) -> float:
        return float(self._read())


class TorchDevice:
    """Asks PyTorch about the device that the training runs on, and never waits for that device."""

    name = "torch"

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self.device: Any = None
        self.accelerator: Any = None
        """The module `torch.cuda` or `torch.npu`, or None on the CPU."""
        self._last_event: Any = None

    def note_device(self, tensor: Any) -> None:
        """Remember the tensor's device. An accelerator wins, since an optimizer or a loss may be moved to the CPU."""
        if self.accelerator is None:
            self.device = device = tensor.device
            self.accelerator = None if device.type == "cpu" else getattr(self._torch, device.type, None)

    def read(self, tensor: Any) -> Number | float:
        """Start to copy a scalar to the host. That is done at once, since the script may change it in place."""
        # A DTensor would talk to the other ranks.
        tensor = getattr(tensor, "_local_tensor", tensor)
        # `is_cpu` is much quicker, and old versions of PyTorch lack it.
        if getattr(tensor, "is_cpu", False) or tensor.device.type == "cpu":
            self.device = self.device or tensor.device
            return float(tensor.item())
        self.note_device(tensor)
        copy = tensor.detach().to("cpu", non_blocking=True)
        return _AfterEvent(self._event(tensor.device), copy.item)

    def device_seconds(self) -> Number | None:
        # On an NPU, `elapsed_time` waits until the queue of operators is empty. The host's clock is used there.
        if self.accelerator is None or self.device.type != "cuda":
            return None
        start, end = self._last_event, self._event(self.device, enable_timing=True)
        self._last_event = end
        return _AfterEvent(end, lambda: start.elapsed_time(end) / 1000) if start else None

    def is_capturing(self) -> bool:
        """Return whether a device graph is being captured. Nothing runs then, and asking an event would break it."""
        accelerator = self.accelerator
        return (
            accelerator is not None
            and hasattr(accelerator, "is_current_stream_capturing")
            and accelerator.is_current_stream_capturing()
        )

    def describe(self) -> dict[str, Any]:
        distributed, accelerator = self._torch.distributed, self.accelerator
        if distributed.is_available() and distributed.is_initialized():
            rank, world_size = distributed.get_rank(), distributed.get_world_size()
        else:
            # Horovod has its ranks from MPI. DataParallel uses several devices from one process.
            used = sum(accelerator.max_memory_allocated(index) > 0 for index in self._indices())
            rank, world_size = rank_from_variables(), int(os.environ.get("OMPI_COMM_WORLD_SIZE", used or 1))
        facts = {"rank": rank, "world_size": world_size, "device": self.device and str(self.device)}
        if self.device and self.device.type == "cuda":
            devices = map(accelerator.get_device_properties, self._indices())
            facts["uuids"] = [str(device.uuid) for device in devices if hasattr(device, "uuid")]
        if hasattr(accelerator, "get_device_properties"):
            facts["memory_bytes"] = getattr(accelerator.get_device_properties(self.device), "total_memory", None)
        return facts

    def wait_for_the_device(self) -> None:
        if hasattr(self.accelerator, "synchronize"):
            self.accelerator.synchronize(self.device)

    def peak_memory_bytes(self) -> int | None:
        accelerator = self.accelerator
        return accelerator.max_memory_allocated(self.device) if hasattr(accelerator, "max_memory_allocated") else None

    def _indices(self) -> range:
        return range(self.accelerator.device_count() if hasattr(self.accelerator, "max_memory_allocated") else 0)

    def _event(self, device: Any, **options: bool) -> Any:
        accelerator = getattr(self._torch, device.type)
        event = accelerator.Event(**options)
        event.record(accelerator.current_stream(device))
        return event


class _TorchHooks:
    """Turns PyTorch's calls into the recorder's events.

    There is no hook on a module's `forward`: it would cost time for each module, and Dynamo would trace it.
    """

    def __init__(self, torch: Any, device: TorchDevice, recorder: Recorder) -> None:
        self._torch, self._device, self._recorder, self._hooks = torch, device, recorder, recorder.hooks
        self._is_switching_mode = False

    def install(self) -> None:
        torch, hooks, recorder = self._torch, self._hooks, self._recorder
        hooks.wrap_outermost(torch.autograd, "backward", self._backward, recorder.in_backward)
        hooks.wrap(torch.autograd, "grad", recorder.gradients_without_backward)
        for name in ("__init__", "__setstate__"):
            hooks.wrap(torch.optim.Optimizer, name, self._new_optimizer)
        for name in _SCALERS:
            hooks.when_imported(name, self._wrap_scaler)
        for name, functions in _SAVING.items():
            hooks.when_imported(name, partial(self._wrap_saving, functions))
        for block in (torch.no_grad, torch.inference_mode):
            hooks.wrap(block, "__enter__", recorder.enter_no_grad, unless=recorder.updating)
            hooks.wrap(block, "__exit__", recorder.exit_no_grad, unless=recorder.updating)
        self._wrap_train()
        iterator = torch.utils.data.dataloader._BaseDataLoaderIter
        # These are the sizes of the batches that a loader has asked its workers for, and has not yet handed out.
        iterator._fluxperf_sizes = cached_property(lambda iterator: deque())
        iterator._fluxperf_sizes.__set_name__(iterator, "_fluxperf_sizes")
        hooks.wrap(iterator, "_reset", lambda iterator, *args, **kwargs: iterator._fluxperf_sizes.clear())
        iterator._next_index = self._next_index = _counting_indices(iterator._next_index)
        hooks.wrap(iterator, "__next__", self._next_batch)
        hooks.when_imported("torch._dynamo", self._hide_from_dynamo)
        with_deepspeed.attach(recorder, self._read_losses)
        with_apex.attach(recorder, self._keep_unscaled)

    def _hide_from_dynamo(self, dynamo: Any) -> None:
        """Keep Dynamo from compiling the hooks, while it still compiles the functions that they are around."""
        hooks = self._hooks
        hooks.is_compiling = getattr(getattr(self._torch, "compiler", None), "is_compiling", dynamo.is_compiling)
        # `dynamo.disable` does the same, but takes longer than the hooks themselves.
        hooks.set_compiler = self._torch._C._dynamo.eval_frame.set_eval_frame
        wrappers = hooks.wrapped(id, print), hooks.wrapped_outermost(id, print, []), self._train, self._next_index
        for function in (hooks.call, hooks.run, *wrappers):
            dynamo.eval_frame.skip_code(function.__code__)

    def _backward(self, tensors: Any = (), *args: Any, **kwargs: Any) -> None:
        if not (self._device.accelerator and self._device.is_capturing()):
            self._recorder.backward(self._read_losses(tensors))

    def _read_losses(self, tensors: Any) -> Losses:
        losses: Losses = ()
        for tensor in tensors if isinstance(tensors, (list, tuple)) else (tensors,):
            # Tools that estimate memory run a step on tensors that have no values.
            if getattr(tensor, "is_meta", True) or hasattr(tensor, "fake_mode"):
                continue
            if (unscaled := getattr(tensor, "_fluxperf_unscaled", None)) is not None:
                losses += ((unscaled, 1.0),)
            elif tensor.numel() == 1:
                losses += ((self._device.read(tensor), None),)
            else:
                self._device.note_device(tensor)
        return losses

    def _new_optimizer(self, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        # PyTorch's own step hooks are missing before 2.0, and do not tell when a step has raised an exception.
        self._hooks.wrap(type(optimizer), "step", self._optimizer_step)
        self._recorder.add_optimizer(optimizer)

    def _optimizer_step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Hook | None:
        if self._device.device is None:
            for group in optimizer.param_groups:
                for parameter in group["params"][:1]:
                    self._device.note_device(parameter)
        is_capturing = self._device.accelerator and self._device.is_capturing()
        return None if is_capturing else self._recorder.optimizer_step(optimizer)

    def _wrap_scaler(self, module: Any) -> None:
        self._hooks.wrap(module.GradScaler, "scale", self._scale)
        self._hooks.wrap(module.GradScaler, "step", self._scaler_step)

    def _scale(self, scaler: Any, outputs: Any = None) -> Hook:
        self._keep_unscaled(outputs, (yield))

    def _keep_unscaled(self, loss: Any, scaled: Any) -> None:
        """Keep the loss with its scaled copy, which may overflow."""
        is_scalar = isinstance(scaled, self._torch.Tensor) and scaled.numel() == 1
        if is_scalar and scaled is not loss and not self._device.is_capturing():
            scaled._fluxperf_unscaled = self._device.read(loss)

    def _scaler_step(self, scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Hook | None:
        if not scaler.is_enabled() or self._device.is_capturing():
            return None
        # The script may have computed more with the scaled loss, or have scaled it in compiled code.
        if scaler._scale is not None:
            self._recorder.set_scale(self._device.read(scaler._scale))
        return self._recorder.update(optimizer)

    def _wrap_saving(self, functions: tuple[str, ...], module: Any) -> None:
        for name in functions:
            self._hooks.wrap(module, name, self._recorder.save)

    def _wrap_train(self) -> None:
        """Hook `Module.train`. Many scripts call it in each step, and it calls itself for each of their modules."""
        plain = self._torch.nn.Module.train
        hooked = self._hooks.wrapped(plain, self._switch_mode)

        def train(self: Any, mode: bool = True) -> Any:
            return plain(self, mode) if mode == getattr(self, "training", mode) else hooked(self, mode)

        train.__doc__ = plain.__doc__
        self._torch.nn.Module.train = self._train = train

    def _switch_mode(self, model: Any, mode: bool) -> Hook:
        if not self._is_switching_mode:
            self._recorder.switch_mode(model, mode)
            self._is_switching_mode = True
            yield
            self._is_switching_mode = False

    def _next_batch(self, iterator: Any) -> Hook:
        sizes = iterator._fluxperf_sizes
        dataset, is_first = getattr(iterator, "_dataset", None), getattr(iterator, "_num_yielded", None) == 0
        has_gradients = self._torch.is_grad_enabled()
        return self._recorder.fetch(dataset, is_first, has_gradients, lambda batch: sizes.popleft() if sizes else 0)


def _counting_indices(plain: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Count the indices of each batch. The batch's tensors may be packed, or have another dimension first."""

    @wraps(plain)
    def _next_index(iterator: Any) -> Any:
        indices = plain(iterator)
        try:
            size = len(indices) if iterator._auto_collation else 0
        except (AttributeError, TypeError):
            size = 0
        iterator._fluxperf_sizes.append(size)
        return indices

    _next_index._fluxperf_hook = True  # type: ignore[attr-defined]
    return _next_index
