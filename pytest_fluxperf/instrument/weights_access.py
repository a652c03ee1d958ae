"""Copies some of each trained tensor's weights to the host, in PyTorch and in Paddle, without waiting for the device.

Only slices are used, because a tensor of indexes would have to be copied to the device first, which waits for it.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, Protocol


class Copy:
    """Sampled weights on their way to the host: a tensor for each device, and the event that marks its arrival."""

    def __init__(self, parts: list[tuple[Any, Any]]) -> None:
        self._parts = parts
        self._values: list[float] = []

    def has_arrived(self) -> bool:
        return all(event is None or event.query() for _, event in self._parts)

    def values(self) -> list[float]:
        """Return the weights. This waits if they have not arrived."""
        for tensor, event in self._parts:
            if event is not None and not event.query():
                event.synchronize()
            self._values += tensor.tolist()
        self._parts = []
        return self._values


class TensorAccess(Protocol):
    """What the weight tracker needs from a framework."""

    def groups(self, optimizer: Any) -> Sequence[Any]:
        """Return the optimizer's groups. Each has its tensors under the key `params`."""

    def is_trained(self, tensor: Any) -> bool:
        """Return whether the tensor holds weights that the optimizer may change."""

    def shape(self, tensor: Any) -> Sequence[int]:
        """Return the shape of the part of the tensor that this rank holds."""

    def sizes(self, tensors: Sequence[Any]) -> list[int]:
        """Return how many weights of each tensor this rank holds."""

    def copy(self, tensors: Sequence[Any], positions: Sequence[range]) -> Copy:
        """Start to copy the weights at these positions of each flattened tensor."""


class TorchAccess:
    def __init__(self) -> None:
        self._torch: Any = sys.modules["torch"]
        self._plain_types = (self._torch.nn.Parameter, self._torch.Tensor)

    def groups(self, optimizer: Any) -> Sequence[Any]:
        return optimizer.param_groups  # type: ignore[no-any-return]

    def is_trained(self, tensor: Any) -> bool:
        # A float32 copy of 16-bit weights may need no gradient, and is given one all the same.
        has_gradient = tensor.requires_grad or tensor.grad is not None
        return bool(has_gradient and tensor.layout == self._torch.strided and not tensor.is_meta)

    def shape(self, tensor: Any) -> Sequence[int]:
        return self._local(tensor).shape  # type: ignore[no-any-return]

    def sizes(self, tensors: Sequence[Any]) -> list[int]:
        return list(map(self._torch.Tensor.numel, self._locals(tensors)))

    def copy(self, tensors: Sequence[Any], positions: Sequence[range]) -> Copy:
        with self._torch.no_grad():
            runs = groupby(map(self._sampled, self._locals(tensors), positions), attrgetter("device"))
            return Copy([self._to_host(self._joined(list(run))) for _, run in runs])

    def _sampled(self, local: Any, positions: range) -> Any:
        sampled = local.flatten()[positions.start :: positions.step]
        # If `flatten` has copied the whole tensor, a slice would keep that copy alive.
        return sampled if local.is_contiguous() else sampled.clone()

    def _locals(self, tensors: Sequence[Any]) -> Sequence[Any]:
        """Return `_local` of each tensor. Nearly always that is the tensor itself, which is quicker to see for all."""
        is_plain = set(map(type, tensors)) <= set(self._plain_types)
        if is_plain and not any(dtype.is_complex for dtype in set(map(attrgetter("dtype"), tensors))):
            return tensors
        return list(map(self._local, tensors))

    def _local(self, tensor: Any) -> Any:
        # Reshaping a DTensor itself would gather it from all ranks.
        local = tensor if type(tensor) in self._plain_types else getattr(tensor, "_local_tensor", tensor)
        return self._torch.view_as_real(local.detach()) if local.is_complex() else local

    def _joined(self, samples: list[Any]) -> Any:
        if len({sample.dtype for sample in samples}) > 1:
            samples = [sample.float() for sample in samples]
        return self._torch.cat(samples)

    def _to_host(self, values: Any) -> tuple[Any, Any]:
        if values.device.type not in ("cuda", "npu", "xpu"):
            return values.cpu(), None
        backend = getattr(self._torch, values.device.type)
        # A copy to memory that is not pinned waits for the device.
        host = self._torch.empty(values.shape, dtype=values.dtype, device="cpu", pin_memory=True)
        host.copy_(values, non_blocking=True)
        event = backend.Event()
        event.record(backend.current_stream(values.device))
        return host, event


class PaddleAccess:
    def __init__(self) -> None:
        self._paddle: Any = sys.modules["paddle"]

    def groups(self, optimizer: Any) -> Sequence[Any]:
        # Paddle keeps either a list of tensors or a list of groups.
        listed = optimizer._param_groups or []
        return listed if listed and isinstance(listed[0], dict) else [{"params": listed}]

    def is_trained(self, tensor: Any) -> bool:
        return not tensor.stop_gradient and bool(tensor._is_initialized())

    def shape(self, tensor: Any) -> Sequence[int]:
        return self._local(tensor).shape  # type: ignore[no-any-return]

    def sizes(self, tensors: Sequence[Any]) -> list[int]:
        return [math.prod(self.shape(tensor)) for tensor in tensors]

    def copy(self, tensors: Sequence[Any], positions: Sequence[range]) -> Copy:
        paddle = self._paddle
        with paddle.no_grad(), paddle.amp.auto_cast(enable=False):
            flat = (self._local(tensor).detach().reshape([-1]) for tensor in tensors)
            sampled = (tensor[where.start :: where.step] for tensor, where in zip(flat, positions))  # noqa: B905
            values = paddle.concat([tensor.astype("float32") for tensor in sampled])
            if not values.place.is_gpu_place():
                return Copy([(values.cpu(), None)])
            host = values._copy_to(paddle.CUDAPinnedPlace(), False)
            event = paddle.device.Event()
            event.record()
            return Copy([(host, event)])

    def _local(self, tensor: Any) -> Any:
        local = tensor._local_value() if tensor.is_dist() else tensor
        return self._paddle.as_real(local.detach()) if local.is_complex() else local
