"""The variables that the frameworks read as they are imported."""

import os

from pytest_fluxperf.workloads.paddle_api.settings import Settings

CHECKS = {
    "FLAGS_use_system_allocator": "true",
    "FLAGS_check_cuda_error": "true",
    "FLAGS_alloc_fill_value": "255",
    "FLAGS_check_nan_inf": "true",
}


def set_defaults(settings: Settings) -> None:
    """A user's own value stands. Paddle reads only the variables of the flags that its build has."""
    defaults = {"NVIDIA_TF32_OVERRIDE": "0", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "GLOG_minloglevel": "2"}
    if not settings.timed:
        defaults |= CHECKS
    if settings.on_device:
        # The system allocator has no cache to keep.
        defaults.pop("FLAGS_use_system_allocator", None)
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
