"""What the instrument adds to a PyTorch step, with 10 parameter tensors and with 1,000.

The cost is far smaller than the noise between two runs. So it is measured directly: as the CPU time inside the
instrument, hooks and tracker of the weights alike, in a real training with a data loader and a loss scaler.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STEP_SECONDS = 0.020
STEPS = 1000


def train(tensors: int) -> float:
    """Return the seconds a step that are spent in the instrument."""
    hooks, spent = __import__("_fluxperf_instrument.hooks").hooks, [0.0]
    start_hooks = hooks.Hooks.__init__
    instances = []
    hooks.Hooks.__init__ = lambda self, *args: instances.append(self) or start_hooks(self, *args)

    import torch
    import torch._dynamo

    call = instances[0].call

    def timed_call(*args: object) -> object:
        start = time.thread_time()
        result = call(*args)
        spent[0] += time.thread_time() - start
        return result

    instances[0].call = timed_call
    torch.set_num_threads(1)
    weights = [torch.nn.Parameter(torch.randn(64)) for _ in range(tensors)]
    optimizer, scaler = torch.optim.SGD(weights, lr=1e-4, foreach=True), torch.amp.GradScaler("cpu")
    for step, batch in enumerate(torch.utils.data.DataLoader(torch.randn(4 * (STEPS + 1), 64), batch_size=4)):
        scaler.scale((batch @ torch.stack(weights).T).square().mean()).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        if step == 0:
            spent[0] = 0.0
    return spent[0] / STEPS


def cost(tensors: int) -> float:
    from pytest_fluxperf import instrument

    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "instrument.jsonl")
        variables = {"PYTHONPATH": str(Path(instrument.__file__).with_name("startup")), "FLUXPERF_INSTRUMENT": report}
        seconds = float(subprocess.check_output([sys.executable, __file__, str(tensors)], env=os.environ | variables))
        if f'"step": {STEPS + 1},' not in report.read_text():
            sys.exit("the instrument did not report every step")
        return seconds


def main() -> None:
    from harness import Row, report

    rows = []
    for tensors in (10, 1000):
        seconds = cost(tensors)
        what, ours = f"the instrument, with {tensors:,} tensors", f"{seconds * 1e6:.0f} µs a step"
        rows.append(Row(what, ours, f"{seconds / STEP_SECONDS:.2%} of 20 ms", "< 1%", seconds < STEP_SECONDS / 100))
    report(rows)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(train(int(sys.argv[1])))
    else:
        main()
