"""A stand-in for the NVIDIA driver. nvidia-ml-py is real, and its calls into the driver are replaced.

It works in every process that has it on its path as `sitecustomize`. Its one GPU is described by the JSON file that the
variable GPU_STATE names.
"""

import json
import os
import time
from pathlib import Path
from types import SimpleNamespace

import pynvml

IDLE = {"use": 0, "memory": 500, "clock": 1980, "reasons": 0x1, "pids": []}


def state(name):
    value = {**IDLE, **json.loads(Path(os.environ["GPU_STATE"]).read_text())}[name]
    if value == "hang":
        time.sleep(600)
    if value is None:
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
    return value


def missing(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)


CALLS = {
    "nvmlInit": lambda: None,
    "nvmlShutdown": lambda: None,
    "nvmlSystemGetDriverVersion": lambda: "525.1",
    "nvmlSystemGetCudaDriverVersion": lambda: 12000,
    "nvmlDeviceGetCount": lambda: 1,
    "nvmlDeviceGetHandleByIndex": lambda index: index,
    "nvmlDeviceGetHandleByUUID": lambda uuid: {"GPU-a": 0}[uuid],
    "nvmlDeviceGetName": lambda gpu: "NVIDIA H100 80GB HBM3",
    "nvmlDeviceGetUUID": lambda gpu: "GPU-a",
    "nvmlDeviceGetUtilizationRates": lambda gpu: SimpleNamespace(gpu=state("use")),
    "nvmlDeviceGetMemoryInfo": lambda gpu: SimpleNamespace(total=80 << 30, used=state("memory") << 20),
    "nvmlDeviceGetClockInfo": lambda gpu, kind: state("clock"),
    "nvmlDeviceGetMaxClockInfo": lambda gpu, kind: 1980,
    "nvmlDeviceGetComputeRunningProcesses": lambda gpu: [SimpleNamespace(pid=pid) for pid in state("pids")],
    # A driver of this age has only the older form of these two.
    "nvmlDeviceGetTemperatureV": missing,
    "nvmlDeviceGetTemperature": lambda gpu, sensor: 88,
    "nvmlDeviceGetCurrentClocksEventReasons": missing,
    "nvmlDeviceGetCurrentClocksThrottleReasons": lambda gpu: state("reasons"),
}

if __name__ == "sitecustomize":
    vars(pynvml).update(CALLS)
