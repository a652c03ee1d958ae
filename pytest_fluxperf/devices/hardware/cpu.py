"""CPU cores. Each core counts as one device."""

import os
import platform
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from pytest_fluxperf.devices.device import Device, Family, Inventory, Variables
from pytest_fluxperf.devices.hardware import ascend, cuda

_FILLER = re.compile(r"\((?:r|tm)\)|@.*|\b(?:\d+-core|processor|cpu)\b|\bwith .*", re.IGNORECASE)
# The second is the device file under WSL.
_NVIDIA_NODES = ("/dev/nvidiactl", "/dev/dxg")


def inventory() -> Inventory:
    return Inventory(tuple(Device("cpu", core, _name(), f"cpu-{core}") for core in sorted(os.sched_getaffinity(0))))


def model_name(cpuinfo: str) -> str:
    """Return the CPU's model from the text of /proc/cpuinfo, without words such as "(R)" or "Processor"."""
    fields = dict(re.findall(r"^(model name|CPU implementer|CPU part)\s*: *(.+)$", cpuinfo, re.MULTILINE))
    # Arm's kernel gives numbers, and no name.
    name = fields.get("model name") or " ".join([platform.machine(), *fields.values()])
    return " ".join(_FILLER.sub(" ", name).split())


def variables(devices: Sequence[Device]) -> Variables:
    """Return the variables that hide all accelerators from a child."""
    hidden: Variables = {ascend.MASK: "", "NPU_VISIBLE_DEVICES": None, "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
    # If CUDA's variable is set at all, Paddle's launcher assumes that there is one GPU for each entry.
    if not any(map(os.path.exists, _NVIDIA_NODES)):
        return {**hidden, cuda.MASK: None}
    return {**hidden, cuda.MASK: ",".join(["-1"] * max(len(devices), 1)), "PADDLE_DISTRI_BACKEND": "gloo"}


@cache
def _name() -> str:
    return model_name(Path("/proc/cpuinfo").read_text(errors="replace"))


family = Family("CPU core", "--cpus", "cpu", None, inventory, variables)
