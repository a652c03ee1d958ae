"""Helpers for a torch program's device. This module imports torch, so the pytest process must not import it."""

import importlib
import re
from pathlib import Path

import torch

from pytest_fluxperf.errors import FluxperfError

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_FIXES = {
    "npu": "check 'npu-smi info', and that torch_npu is the release for this torch and CANN",
    "cuda": "check 'nvidia-smi', and that torch is a CUDA build",
}


def require(kind: str) -> None:
    """Raise an error unless torch finds a device of this kind. The frameworks would silently use the CPU."""
    if kind == "npu":
        try:
            importlib.import_module("torch_npu")
        # A wrong CANN path raises a plain Exception.
        except Exception as error:
            raise FluxperfError(
                f"an NPU needs torch_npu, which cannot be imported ({error}); source CANN's set_env.sh, "
                f"and install the torch-npu release that matches torch {torch.__version__} and your CANN"
            ) from error
    if kind != "cpu" and not getattr(torch, kind).is_available():
        raise FluxperfError(f"torch {torch.__version__} finds no {kind} device; {_FIXES[kind]}")


def synchronize(device: torch.device) -> None:
    """Wait for the work that is queued on the device. Call this before reading a clock."""
    if device.type != "cpu":
        getattr(torch, device.type).synchronize(device)


def peak_memory_bytes(device: torch.device) -> int:
    """Return the peak memory of the tensors, or on the CPU of the process, without waiting for the device."""
    if device.type != "cpu":
        return int(getattr(torch, device.type).max_memory_allocated(device))
    # getrusage would count the peak of the launcher that this process was forked from.
    (kilobytes,) = re.findall(rb"VmHWM:\s*(\d+)", Path("/proc/self/status").read_bytes())
    return int(kilobytes) * 1024


def portable_normal(shape: tuple[int, ...], generator: torch.Generator) -> torch.Tensor:
    """Return standard normal values on the host that are the same on every CPU.

    torch's float32 sampler is vectorised, so it rounds differently with each instruction set. Its float64 sampler
    does not.
    """
    return torch.randn(shape, generator=generator, dtype=torch.float64).float()
