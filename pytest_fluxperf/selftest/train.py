"""Trains the large form of the network in `problem`, and reports each step with the probe.

    python -m pytest_fluxperf.selftest.train torch|paddle npu|cuda|cpu COPIES

Under a launcher, the ranks first check an all-reduce, and then share their gradients at each step.
"""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Any, Protocol

from pytest_fluxperf.probe import Probe
from pytest_fluxperf.selftest import problem


class Framework(Protocol):
    """What torch and Paddle spell differently. Making one puts the process on its device."""

    rank: int
    world_size: int

    def tensor(self, rows: list[list[float]]) -> Any:
        """Return the matrix in fp32 on this rank's device."""

    def device_of(self, tensor: Any) -> str: ...

    def parameter(self, tensor: Any) -> Any: ...

    def sgd(self, parameters: list[Any], learning_rate: float) -> Any: ...

    def clear_gradients(self, optimizer: Any) -> None: ...

    def sum_over_ranks(self, tensor: Any) -> Any:
        """Replace the tensor with its sum over the ranks, and return it."""

    def close(self) -> None: ...


def train(framework: Framework, copies: int) -> None:
    def large(rows: list[list[float]]) -> Any:
        return framework.tensor(rows).tile([copies, copies])

    check_all_reduce(framework)
    inputs, targets = large(problem.inputs()), large(problem.targets(framework.rank))
    first, second = (framework.parameter(large(rows) / copies) for rows in problem.initial_weights())
    # Some NPUs multiply fp32 matrices in fp16, where the gradients of so large a mean would round to zero.
    loss_scale = copies * copies
    optimizer = framework.sgd([first, second], problem.LEARNING_RATE / loss_scale / framework.world_size)
    probe = Probe(world_size=framework.world_size, device=framework.device_of(inputs))
    for _ in range(problem.STEPS):
        outputs = (inputs @ first).tanh() @ second
        loss = (outputs - targets).square().mean()
        (loss * loss_scale).backward()
        for weights in (first, second):
            framework.sum_over_ranks(weights.grad)
        optimizer.step()
        framework.clear_gradients(optimizer)
        # One wrong element among millions does not move the loss, but it differs from its copies.
        blocks = outputs.detach().reshape([copies, problem.BATCH, copies, problem.WIDTH])
        copy_error = (blocks - blocks[:1, :, :1, :]).abs().max()
        probe.step(
            loss=framework.sum_over_ranks(loss.detach().clone()) / framework.world_size,
            copy_error=framework.sum_over_ranks(copy_error) / framework.world_size,
        )


def check_all_reduce(framework: Framework) -> None:
    """Raise an error unless this rank gets the exact sum of some whole numbers, 4 MB of them from each rank."""
    numbers = framework.tensor([[float(number) for number in range(1, 17)]]).tile([1024, 64])
    total = framework.sum_over_ranks(numbers * (framework.rank + 1))
    error = (total - numbers * sum(range(1, framework.world_size + 1))).abs().max().item()
    if error != 0:
        raise ArithmeticError(f"the all-reduce gave rank {framework.rank} a sum that is wrong by {error:g}")


if __name__ == "__main__":
    chosen: Framework = import_module(f"pytest_fluxperf.selftest.with_{sys.argv[1]}").Framework(sys.argv[2])
    train(chosen, int(sys.argv[3]))
    chosen.close()
