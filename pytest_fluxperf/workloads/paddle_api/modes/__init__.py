"""The modes. Each is a function that takes a prepared line and returns its outcome."""

from collections.abc import Callable

from pytest_fluxperf.workloads.paddle_api.engine.frameworks import Frameworks
from pytest_fluxperf.workloads.paddle_api.engine.prepared_line import PreparedLine
from pytest_fluxperf.workloads.paddle_api.modes import accuracy, exchange, stable, static, timing
from pytest_fluxperf.workloads.paddle_api.outcome import Outcome
from pytest_fluxperf.workloads.paddle_api.settings import Mode

MODES: dict[Mode, Callable[[PreparedLine, Frameworks], Outcome]] = {
    "accuracy": accuracy.against_torch,
    "paddle_only": accuracy.paddle_only,
    "paddle_custom_device": accuracy.against_the_cpu,
    "paddle_cinn": static.against_eager,
    "paddle_gpu_performance": lambda prepared, frameworks: timing.timed(prepared, frameworks, [frameworks.paddle]),
    "torch_gpu_performance": lambda prepared, frameworks: timing.timed(prepared, frameworks, [frameworks.torch]),
    "paddle_torch_gpu_performance": lambda prepared, frameworks: timing.timed(
        prepared, frameworks, [frameworks.paddle, frameworks.torch]
    ),
    "accuracy_stable": stable.twice_each,
    "accuracy_stable_dual_gpu": stable.twice_each,
    "custom_device_vs_gpu": exchange.across_machines,
}
