"""What the instrument adds to a PyTorch step of 20 ms, with 10 parameter tensors and with 1,000.

The cost is far smaller than the noise between two runs, so it is measured within one, in two parts. The work that only
some steps have, which is writing and following the weights, is timed over the first 1,000 steps. The hooks are then
taken off and put on again, and each step with them is compared with a step beside it that has none.
"""

import inspect
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

STEP_SECONDS = 0.020
STEPS, PAIRS, RUNS = 1000, 250, 5


class Timer:
    """Adds up the time that is spent in some methods."""

    def __init__(self, owner: type, *names: str) -> None:
        self.seconds = 0.0
        for name in names:
            setattr(owner, name, self._timed(getattr(owner, name)))

    def _timed(self, method: Callable[..., None]) -> Callable[..., None]:
        def timed(*args: object) -> None:
            start = perf_counter()
            method(*args)
            self.seconds += perf_counter() - start

        return timed


def without_hook(function: Any) -> Any:
    return inspect.unwrap(function, stop=lambda inner: not hasattr(inner, "_fluxperf_hook"))


class Training:
    def __init__(self, tensors: int) -> None:
        import torch

        torch.set_num_threads(1)
        self._stack, self._matrix, self._padding = torch.stack, torch.randn(128, 128), 0.0
        self._weights = [torch.nn.Parameter(torch.randn(64)) for _ in range(tensors)]
        self._optimizer = torch.optim.SGD(self._weights, lr=1e-4, foreach=True)
        self._batches = iter(torch.utils.data.DataLoader(torch.randn(4 * (1 + STEPS + 4 * PAIRS), 64), batch_size=4))
        loader = torch.utils.data.dataloader._BaseDataLoaderIter
        places = [(torch.autograd, "backward"), (torch.optim.SGD, "step"), (loader, "__next__")]
        places += [(loader, "_next_index"), (torch.no_grad, "__enter__"), (torch.no_grad, "__exit__")]
        self._hooked = {(owner, name): getattr(owner, name) for owner, name in places}
        self._bare = {place: without_hook(hooked) for place, hooked in self._hooked.items()}
        # PyTorch has put a wrapper of its own around the hook, and the step without the hook must keep that.
        self._bare[torch.optim.SGD, "step"] = self._optimizer.profile_hook_step(self._bare[torch.optim.SGD, "step"])

    def set_hooks(self, are_on: bool) -> None:
        for (owner, name), function in (self._hooked if are_on else self._bare).items():
            setattr(owner, name, function)

    def step(self) -> float:
        """Make one step, and return its time without the padding."""
        start, batch = perf_counter(), next(self._batches)
        # The longer a step computes, the colder the hooks find the CPU's caches. So each is padded to the full length.
        fetched = perf_counter()
        while (now := perf_counter()) < fetched + self._padding:
            self._matrix @ self._matrix
        (batch @ self._stack(self._weights).T).square().mean().backward()
        self._optimizer.step()
        self._optimizer.zero_grad()
        seconds = perf_counter() - start - (now - fetched)
        self._padding = STEP_SECONDS - seconds
        return seconds


def train(tensors: int) -> tuple[float, float, float]:
    """Return the seconds a step that go to the hooks, to writing and to the weights."""
    report: Any = import_module("_fluxperf_instrument.report")
    writing, weights = Timer(report.Report, "flush"), Timer(report.weights.WeightTracker, "before_update", "after_step")
    training = Training(tensors)
    training.step()
    writing.seconds = weights.seconds = 0.0
    for _ in range(STEPS):
        training.step()
    occasional = writing.seconds / STEPS, weights.seconds / STEPS

    def second_step(has_hooks: bool) -> float:
        training.set_hooks(has_hooks)
        training.step()
        writing.seconds = weights.seconds = 0.0
        return training.step() - writing.seconds - weights.seconds

    pairs = [{on: second_step(on) for on in random.sample([True, False], 2)} for _ in range(PAIRS)]
    return median(pair[True] - pair[False] for pair in pairs), *occasional


def cost(tensors: int) -> list[float]:
    from pytest_fluxperf import instrument

    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "instrument.jsonl")
        variables = {"PYTHONPATH": str(Path(instrument.__file__).with_name("startup")), "FLUXPERF_INSTRUMENT": report}
        printed = subprocess.check_output([sys.executable, __file__, str(tensors)], env=os.environ | variables)
        if report.read_text().count('"packed"') != 1 + STEPS + 2 * PAIRS:
            sys.exit("the instrument did not report exactly the steps that had its hooks")
        return [float(word) for word in printed.split()]


def main() -> None:
    from harness import Row, report

    rows = []
    for tensors in (10, 1000):
        runs = [cost(tensors) for _ in range(RUNS)]
        totals, parts = [sum(run) * 1e6 for run in runs], [median(part) * 1e6 for part in zip(*runs, strict=True)]
        ours = f"{median(totals):.0f} µs a step ({min(totals):.0f} to {max(totals):.0f}): "
        ours += "hooks {:.0f}, writing {:.0f}, weights {:.0f}".format(*parts)
        share = median(totals) / 1e6 / STEP_SECONDS
        rows.append(
            Row(f"the instrument, with {tensors:,} tensors", ours, f"{share:.2%} of 20 ms", "< 1%", share < 0.01)
        )
    report(rows)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(*train(int(sys.argv[1])))
    else:
        main()
