"""The settings that say how lines are checked. They define a case's `params` and the flags of `api-check`."""

import os
import shlex
import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from pytest_fluxperf.accelerators import Accelerator
from pytest_fluxperf.cases.values import seconds
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.paddle_api.thresholds import read_thresholds

Mode = Literal[
    "accuracy",
    "paddle_only",
    "paddle_cinn",
    "paddle_gpu_performance",
    "torch_gpu_performance",
    "paddle_torch_gpu_performance",
    "accuracy_stable",
    "accuracy_stable_dual_gpu",
    "paddle_custom_device",
    "custom_device_vs_gpu",
]
MODES: tuple[Mode, ...] = get_args(Mode)
INSTALL = "run pip install '.[paddle]' in a checkout of fluxperf"
_WITH_SPECIAL_VALUES = ("accuracy", "paddle_cinn", "paddle_custom_device")
_LIBRARIES = {"torch": "torch", "te": "transformer_engine", "apex": "apex"}

Bound = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    mode: Mode = "accuracy"
    atol: Bound | None = Field(None, description="the absolute tolerance, in place of the dtype's")
    rtol: Bound | None = Field(None, description="the relative tolerance, in place of the dtype's")
    bitwise_alignment: bool = Field(False, description="allow no difference at all")
    manual_threshold_config_file: str | None = Field(None, description="a YAML file of [atol, rtol] by API")
    test_tol: bool = Field(False, description="record the largest errors in tol.csv, and let values differ")
    special_values: bool = Field(
        False, description="also try infinities, NaN, signed zeros, denormals, the largest values and ties"
    )
    test_amp: bool = Field(False, description="run forward under automatic mixed precision")
    test_backward: bool = Field(False, description="compare gradients too in paddle_cinn")
    test_cpu: bool = Field(False, description="run Paddle on the CPU, whatever the devices")
    use_cached_numpy: bool = Field(False, description="reuse random data between lines")
    use_gpu_mode: bool = Field(False, description="make inputs and compare on the GPU, and keep its allocator's cache")
    random_seed: int = Field(0, ge=0, description="seeds the inputs, together with each line's text")
    timeout: Annotated[Positive, BeforeValidator(seconds)] = Field(1800, description="seconds for one line")
    memory_limit: Positive | None = Field(None, description="GB of host memory for one worker's line")
    repeats: int = Field(7, ge=3, description="timed loops of each call in the performance modes")
    custom_device_vs_gpu_mode: Literal["upload", "download"] = Field("upload", description="upload or download")
    result_store: str | None = Field(None, description="the folder or fsspec URL of custom_device_vs_gpu")
    generate_failed_tests: bool = Field(False, description="write a script for every failure, not one per cause")
    filing_seconds: Bound = Field(
        10, description="seconds for shrinking a failure; with 0, only generate_failed_tests writes scripts"
    )
    use_compute_sanitizer: bool = Field(False, description="run each line under sanitizer_command")
    sanitizer_command: str = Field(
        "compute-sanitizer --target-processes all --error-exitcode=86", description="what each line is run under"
    )
    sanitizer_error_exitcode: int = Field(86, ge=1, le=255, description="the sanitizer's status for a fault")

    @model_validator(mode="after")
    def _check_consistency(self) -> "Settings":
        if self.mode == "custom_device_vs_gpu" and not self.result_store:
            raise ValueError("custom_device_vs_gpu needs result_store, a folder or an fsspec URL")
        if self.test_tol and self.mode != "accuracy":
            raise ValueError(f"test_tol belongs to the mode accuracy; drop it from {self.mode}")
        if self.special_values and self.mode not in _WITH_SPECIAL_VALUES:
            modes = ", ".join(_WITH_SPECIAL_VALUES)
            raise ValueError(f"special_values belongs to the modes {modes}; drop it from {self.mode}")
        if self.special_values and (self.test_tol or self.test_amp):
            other = "test_tol judges no values" if self.test_tol else "test_amp changes the range of the dtypes"
            raise ValueError(f"special_values cannot be checked, because {other}; drop one of the two")
        if self.test_cpu and self.mode == "paddle_custom_device":
            raise ValueError("paddle_custom_device compares a device with the CPU; drop test_cpu")
        return self

    @property
    def timed(self) -> bool:
        return self.mode.endswith("_performance")

    @property
    def paired(self) -> bool:
        """Return whether each worker uses a pair of GPUs."""
        return self.mode == "accuracy_stable_dual_gpu"

    @property
    def on_device(self) -> bool:
        """Return whether inputs are made, and results are compared, on the GPU."""
        return self.use_gpu_mode or self.paired


class WorkerOptions(BaseModel):
    """Everything that a worker needs to know before it checks lines."""

    settings: Settings
    accelerator: Accelerator = "cpu"
    folder: Path
    """The folder in which `failed_tests` is created."""
    thresholds: dict[str, tuple[float, float]] = {}
    dump: Path | None = None
    worker_count: int = 1
    """The number of workers that share this host's memory."""


def worker_options(settings: Settings, accelerator: Accelerator, folder: Path) -> WorkerOptions:
    """Return the options for the workers. Raise an error now if this host cannot do what the settings ask."""
    reference_library()
    if settings.mode == "paddle_custom_device" and accelerator == "cpu" and not _has_plug_in():
        raise FluxperfError(
            "paddle_custom_device compares a device with the CPU, and none was given; "
            "pass --npus or --gpu_ids, or install the device's Paddle plug-in"
        )
    if settings.use_compute_sanitizer:
        try:
            program = [*shlex.split(settings.sanitizer_command), ""][0]
        except ValueError as error:
            raise FluxperfError(f"sanitizer_command cannot be split into words: {error}") from error
        if not shutil.which(program):
            raise FluxperfError(f"cannot find '{program}'; put it on PATH, or give its path in sanitizer_command")
    file = settings.manual_threshold_config_file
    thresholds = read_thresholds(Path(file)) if file else {}
    return WorkerOptions(settings=settings, accelerator=accelerator, folder=folder, thresholds=thresholds)


def reference_library() -> str:
    """Return the name of the library that provides the references of the fused norms."""
    name = os.environ.get("PADDLEAPITEST_IMPL", "").strip().lower() or "torch"
    if name not in _LIBRARIES:
        raise FluxperfError(f"PADDLEAPITEST_IMPL cannot be '{name}'; choose from: {', '.join(_LIBRARIES)}")
    if name != "torch" and not find_spec(_LIBRARIES[name]):
        raise FluxperfError(
            f"PADDLEAPITEST_IMPL={name} needs {_LIBRARIES[name]}, which is not installed; "
            "install it, or unset the variable to use torch"
        )
    return name


def _has_plug_in() -> bool:
    """Return whether this host may have a Paddle device that no pool describes, such as an XPU."""
    return bool(os.environ.get("CUSTOM_DEVICE_ROOT") or find_spec("paddle_custom_device")) or os.path.exists(
        "/dev/xpu0"
    )
