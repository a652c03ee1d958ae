"""What the instrument adds to a PyTorch step, with 10 parameter tensors and with 1,000.

The cost is far smaller than the noise between two runs. So it is measured directly: as the CPU time inside the
instrument, hooks and tracker of the weights alike, in a real training with a data loader.
"""

import os
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

STEP_SECONDS = 0.020
STEPS = 1000


def timed(owner: type, name: str) -> list[float]:
    """Add up the CPU time of a method's calls, in the one item of the list that is returned."""
    method, spent = getattr(owner, name), [0.0]

    def timed_method(*args: object) -> object:
        start = time.thread_time()
        result = method(*args)
        spent[0] += time.thread_time() - start
        return result

    setattr(owner, name, timed_method)
    return spent


def train(tensors: int) -> tuple[float, float]:
    """Return the seconds a step that are spent in the instrument, and the part of that for following the weights."""
    whole = timed(import_module("_fluxperf_instrument.hooks").Hooks, "call")
    tracker = import_module("_fluxperf_instrument.weights").WeightTracker
    for_weights = [timed(tracker, name) for name in ("_start", "_take", "_report")]

    import torch

    torch.set_num_threads(1)
    weights = [torch.nn.Parameter(torch.randn(64)) for _ in range(tensors)]
    optimizer = torch.optim.SGD(weights, lr=1e-4, foreach=True)
    for step, batch in enumerate(torch.utils.data.DataLoader(torch.randn(4 * (STEPS + 1), 64), batch_size=4)):
        (batch @ torch.stack(weights).T).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        if step == 0:
            for spent in (whole, *for_weights):
                spent[0] = 0.0
    return whole[0] / STEPS, sum(spent[0] for spent in for_weights) / STEPS


def cost(tensors: int) -> list[float]:
    from pytest_fluxperf import instrument

    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "instrument.jsonl")
        variables = {"PYTHONPATH": str(Path(instrument.__file__).with_name("startup")), "FLUXPERF_INSTRUMENT": report}
        printed = subprocess.check_output([sys.executable, __file__, str(tensors)], env=os.environ | variables)
        if f'"step": {STEPS + 1},' not in report.read_text():
            sys.exit("the instrument did not report every step")
        return [float(word) for word in printed.split()]


def main() -> None:
    from harness import Row, report

    rows = []
    for tensors in (10, 1000):
        seconds, for_weights = cost(tensors)
        what = f"the instrument, with {tensors:,} tensors"
        ours = f"{seconds * 1e6:.0f} µs a step, {for_weights * 1e6:.0f} of them for the weights"
        rows.append(Row(what, ours, f"{seconds / STEP_SECONDS:.2%} of 20 ms", "< 1%", seconds < STEP_SECONDS / 100))
    report(rows)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(*train(int(sys.argv[1])))
    else:
        main()
