"""The trainer's device. These functions raise an error wherever Paddle would silently use another device or dtype."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import paddle
from paddle import distributed, nn

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.pwgan.losses import Spectrogram

_DTYPES = {"fp16": "float16", "bf16": "bfloat16"}
_ADVICE = "set the param 'cpu_kernels' to true and accept the lower speed"
_CPU_FALLBACK = "FLAGS_enable_api_kernel_fallback"
_MISSING_KERNEL = re.compile(r"kernel `(\w+)` is not registered")


def select_device(accelerator: str, cpu_kernels: bool) -> str:
    """Select the device and return Paddle's name for it. The launcher's flag says which visible device it is."""
    if accelerator == "cuda" and not paddle.device.is_compiled_with_cuda():
        raise FluxperfError("this Paddle is not built for CUDA; install paddlepaddle-gpu in place of paddlepaddle")
    if accelerator == "npu" and "npu" not in (paddle.device.get_all_custom_device_type() or ()):
        raise FluxperfError("this Paddle finds no NPU; install paddle-custom-npu, and source CANN's set_env.sh")
    if accelerator == "npu" and os.environ.get("CUSTOM_DEVICE_BLACK_LIST") and not cpu_kernels:
        raise FluxperfError(f"CUSTOM_DEVICE_BLACK_LIST sends operators to the CPU; unset it, or {_ADVICE}")
    kind = "gpu" if accelerator == "cuda" else accelerator
    paddle.set_device(kind)
    if not (name := str(paddle.get_device())).startswith(kind):
        raise FluxperfError(f"Paddle chose {name} when asked for {kind}; check its installation and the driver")
    paddle.set_flags({_CPU_FALLBACK: cpu_kernels})
    if distributed.get_world_size() > 1:
        distributed.init_parallel_env()
    return name


@contextmanager
def explain_missing_kernels() -> Iterator[None]:
    """Turn Paddle's error about a missing kernel into one that names the kernel and the fix."""
    try:
        yield
    except RuntimeError as error:
        if not (missing := _MISSING_KERNEL.search(str(error))):
            raise
        raise FluxperfError(
            f"{error}\nPaddle has no kernel '{missing[1]}' for {paddle.get_device()}; to run it on the CPU, {_ADVICE}"
        ) from error


def has_stft(accelerator: str) -> bool:
    """Return whether `paddle.signal.stft` and its gradient run on the device itself.

    Paddle has them for every CPU and GPU. If they fail there, that is a regression, which must fail the case.
    """
    if accelerator != "npu":
        return True
    flags = paddle.get_flags(_CPU_FALLBACK)
    paddle.set_flags({_CPU_FALLBACK: False})
    try:
        wave = paddle.to_tensor(np.ones((1, 64), np.float32), stop_gradient=False)
        # Ask for the FFT first. The STFT starts with a padding, which a plug-in may refuse with any kind of error.
        paddle.fft.rfft(wave)
        Spectrogram(16, 4, 8)(wave).sum().backward()
    except RuntimeError as error:
        if isinstance(error, NotImplementedError) or _MISSING_KERNEL.search(str(error)):
            return False
        raise
    finally:
        paddle.set_flags(flags)
    return True


def autocast(precision: str) -> AbstractContextManager[None]:
    return paddle.amp.auto_cast(level="O1", dtype=_DTYPES[precision]) if precision in _DTYPES else nullcontext()


def require_precision(precision: str) -> None:
    """Raise an error if the device lacks the precision. Paddle itself would only warn, and compute in fp32."""
    with autocast(precision):
        dtype = nn.functional.conv1d(paddle.ones([1, 8, 8]), paddle.ones([8, 8, 1])).dtype
    if precision in _DTYPES and dtype == paddle.float32:
        raise FluxperfError(f"Paddle has no {precision} on {paddle.get_device()}; choose another 'precision'")


def wait_for(device: str) -> None:
    """Wait until the device has finished all its queued work."""
    if device != "cpu":
        paddle.device.synchronize()


def peak_memory(device: str) -> tuple[int, int] | None:
    """Return the peak bytes reserved and the peak bytes allocated, or None on the CPU."""
    if device == "cpu":
        return None
    return paddle.device.max_memory_reserved(device), paddle.device.max_memory_allocated(device)


def sum_over_ranks(value: float) -> float:
    """Return the sum of all ranks' values. Every rank must call this."""
    if distributed.get_world_size() == 1:
        return value
    total = paddle.to_tensor([value], "float32")
    distributed.all_reduce(total)
    return float(total.item())


def ranks_that_differ(networks: Iterable[nn.Layer]) -> list[int]:
    """Return the ranks whose weights differ from those of rank 0 in any bit. Every rank must call this."""
    digest = hashlib.sha256()
    for network in networks:
        for weight in network.parameters():
            digest.update(weight.numpy().tobytes())
    digests: list[paddle.Tensor] = []
    distributed.all_gather(digests, paddle.to_tensor(np.frombuffer(digest.digest(), np.int32)))
    return [rank for rank, theirs in enumerate(digests) if theirs.tolist() != digests[0].tolist()]
