"""Reports facts about this interpreter, or about one framework in it, as outputs of the probe.

    python -m pytest_fluxperf.selftest.describe python
    python -m pytest_fluxperf.selftest.describe torch|paddle npu|cuda|cpu [--count-devices]

Each fact is written as soon as it is known, so a crash loses only the later ones. Nothing is computed on a device,
since this program holds no lease.
"""

from __future__ import annotations

import os
import platform
import runpy
import sys
from importlib import import_module
from importlib.util import find_spec

from pytest_fluxperf.probe import Probe

_MODULES = ("torch", "torch_npu", "paddle", "decorator", "scipy", "attr")


def describe_python(probe: Probe) -> None:
    probe.output("modules", " ".join(name for name in _MODULES if _file_of(name)))
    probe.output("version", platform.python_version())


def describe_torch(probe: Probe, accelerator: str, count_devices: bool) -> None:
    # Beside torch_npu, a CUDA build cannot be imported at all. Its version file can still be read.
    version_file = os.path.join(os.path.dirname(_file_of("torch") or ""), "version.py")
    if os.path.exists(version_file):
        probe.output("cuda", runpy.run_path(version_file).get("cuda") or "")
    try:
        import torch
    except RuntimeError as error:
        # torch says only that it failed to load torch_npu. The error behind that says why.
        raise error.__cause__ or error from None

    probe.output("version", str(torch.__version__))
    probe.output("cuda", torch.version.cuda or "")
    if accelerator == "npu":
        if not _file_of("torch_npu"):
            return
        probe.output("torch_npu", str(import_module("torch_npu").__version__))
    if count_devices:
        devices = getattr(torch, accelerator)
        # The count alone may come from NVML, which also lists the GPUs of a driver that is too old to use.
        probe.output("devices", str(devices.device_count() if devices.is_available() else 0))


def describe_paddle(probe: Probe, accelerator: str, count_devices: bool) -> None:
    import paddle

    probe.output("version", str(paddle.__version__))
    probe.output("cuda", str(paddle.version.cuda()) if paddle.device.is_compiled_with_cuda() else "")
    if count_devices and accelerator == "cuda":
        probe.output("devices", str(paddle.device.cuda.device_count()))
    elif count_devices:
        names = paddle.device.get_available_custom_device() or ()
        probe.output("devices", str(sum(name.startswith(accelerator) for name in names)))


def _file_of(module: str) -> str | None:
    """Return a module's file without importing it. An empty folder that an uninstall left behind has none."""
    spec = find_spec(module)
    return spec.origin if spec else None


if __name__ == "__main__":
    if sys.argv[1] == "python":
        describe_python(Probe())
    else:
        describe = {"torch": describe_torch, "paddle": describe_paddle}[sys.argv[1]]
        describe(Probe(), sys.argv[2], "--count-devices" in sys.argv)
