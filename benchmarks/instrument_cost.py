"""What the instrument adds to a PyTorch step, with 10 parameter tensors and with 1,000.

The cost is far smaller than the noise between two runs. So it is measured directly, in a real training with a data
loader and steps of 20 ms: as the time in each hooked function, less the time in the framework's own function inside it.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

STEP_SECONDS = 0.020
STEPS = 1000
RUNS = 5


def timed(function: Callable[..., Any], spent: list[float], sign: int = 1) -> Callable[..., Any]:
    """Return the function in a form that adds its time to the one item of `spent`, or takes it away."""

    @wraps(function)
    def timed_function(*args: object, **kwargs: object) -> object:
        start = time.perf_counter()
        try:
            return function(*args, **kwargs)
        finally:
            spent[0] += sign * (time.perf_counter() - start)

    return timed_function


def with_timers(wrap: Callable[..., Any], spent: list[float]) -> Callable[..., Any]:
    """Return a form of `wrap` whose wrappers add their time to `spent`, less that of the function inside them."""
    return lambda hooks, original, *rest: timed(wrap(hooks, timed(original, spent, -1), *rest), spent)


def train(tensors: int) -> tuple[float, float]:
    """Return the seconds a step that are spent in the instrument, and the part of that for following the weights."""
    whole, for_weights = [0.0], [0.0]
    hooks = import_module("_fluxperf_instrument.hooks").Hooks
    for name in ("wrapped", "wrapped_outermost"):
        setattr(hooks, name, with_timers(getattr(hooks, name), whole))
    tracker = import_module("_fluxperf_instrument.weights").WeightTracker
    for name in ("_start", "_take", "_report"):
        setattr(tracker, name, timed(getattr(tracker, name), for_weights))

    import torch

    torch.set_num_threads(1)
    weights = [torch.nn.Parameter(torch.randn(64)) for _ in range(tensors)]
    optimizer = torch.optim.SGD(weights, lr=1e-4, foreach=True)
    matrix, padding, start = torch.randn(128, 128), 0.0, time.perf_counter()
    for step, batch in enumerate(torch.utils.data.DataLoader(torch.randn(4 * (STEPS + 1), 64), batch_size=4)):
        # The longer a step is, the colder the hooks find the CPU's caches. So each is made as long as the target's.
        end = time.perf_counter() + padding
        while time.perf_counter() < end:
            matrix @ matrix
        (batch @ torch.stack(weights).T).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        padding, start = max(padding + (STEP_SECONDS - (time.perf_counter() - start)) / 10, 0), time.perf_counter()
        if step == 0:
            whole[0] = for_weights[0] = 0.0
    return whole[0] / STEPS, for_weights[0] / STEPS


def cost(tensors: int) -> list[float]:
    from pytest_fluxperf import instrument

    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "instrument.jsonl")
        variables = {"PYTHONPATH": str(Path(instrument.__file__).with_name("startup")), "FLUXPERF_INSTRUMENT": report}
        printed = subprocess.check_output([sys.executable, __file__, str(tensors)], env=os.environ | variables)
        if report.read_text().count('"packed"') != STEPS + 1:
            sys.exit("the instrument did not report every step")
        return [float(word) for word in printed.split()]


def main() -> None:
    from harness import Row, report

    rows = []
    for tensors in (10, 1000):
        runs, weights = zip(*(cost(tensors) for _ in range(RUNS)), strict=True)
        seconds, spread = median(runs), f"{min(runs) * 1e6:.0f} to {max(runs) * 1e6:.0f}"
        what = f"the instrument, with {tensors:,} tensors"
        ours = f"{seconds * 1e6:.0f} µs a step ({spread}), {median(weights) * 1e6:.0f} of them for the weights"
        rows.append(Row(what, ours, f"{seconds / STEP_SECONDS:.2%} of 20 ms", "< 1%", seconds < STEP_SECONDS / 100))
    report(rows)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(*train(int(sys.argv[1])))
    else:
        main()
