"""The environment variables that the frameworks read when they are imported."""

import os

from pytest_fluxperf.workloads.paddle_api.settings import Settings

CHECKS = {
    "FLAGS_use_system_allocator": "true",
    "FLAGS_check_cuda_error": "true",
    "FLAGS_alloc_fill_value": "255",
    "FLAGS_check_nan_inf": "true",
}


def set_defaults(settings: Settings) -> None:
    """Set each variable that the user has not set. Paddle ignores the flags that its build does not have."""
    defaults = {"NVIDIA_TF32_OVERRIDE": "0", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "GLOG_minloglevel": "2"}
    if not settings.timed:
        defaults |= CHECKS
    if settings.on_device:
        # On the device the allocator's cache should be kept, and the system allocator has no cache.
        defaults.pop("FLAGS_use_system_allocator", None)
    for name, value in defaults.items():
        os.environ.setdefault(name, value)


def is_portable(name: str) -> bool:
    """Return whether a variable is one of Paddle's flags, other than those that choose this host's devices."""
    return name.startswith("FLAGS_") and not name.startswith("FLAGS_selected_")
