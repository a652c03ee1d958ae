"""Each mode is a function from a line that is ready to run to its outcome."""

from collections.abc import Callable

from pytest_fluxperf.workloads.paddle_api.engine.bench import Bench
from pytest_fluxperf.workloads.paddle_api.engine.subject import Subject
from pytest_fluxperf.workloads.paddle_api.modes import accuracy, exchange, stable, static, timing
from pytest_fluxperf.workloads.paddle_api.outcome import Outcome
from pytest_fluxperf.workloads.paddle_api.settings import Mode

MODES: dict[Mode, Callable[[Subject, Bench], Outcome]] = {
    "accuracy": accuracy.against_torch,
    "paddle_only": accuracy.paddle_only,
    "paddle_custom_device": accuracy.against_the_cpu,
    "paddle_cinn": static.against_eager,
    "paddle_gpu_performance": lambda subject, bench: timing.timed(subject, bench, [bench.paddle]),
    "torch_gpu_performance": lambda subject, bench: timing.timed(subject, bench, [bench.torch]),
    "paddle_torch_gpu_performance": lambda subject, bench: timing.timed(subject, bench, [bench.paddle, bench.torch]),
    "accuracy_stable": stable.twice_each,
    "accuracy_stable_dual_gpu": stable.twice_each,
    "custom_device_vs_gpu": exchange.across_machines,
}
