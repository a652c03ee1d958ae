"""The training that the doctor runs, and its right losses, which are worked out here in plain Python.

The network is `tanh(inputs @ first) @ second`, and it is trained on the mean squared error with plain SGD. It is small
enough for Python. A device trains a large form of it, in which every matrix is repeated `copies` times in both
directions and the weights are divided by `copies`. The large form has exactly the losses of the small one, and all the
copies in its output are equal. So a device does real work, and its results can be checked with no framework.
"""

from __future__ import annotations

import math
import random

STEPS = 200
BATCH = 32
WIDTH = 8
LEARNING_RATE = 0.2


def inputs() -> list[list[float]]:
    return _random_matrix(1, BATCH, 1.5)


def initial_weights() -> list[list[list[float]]]:
    return [_random_matrix(seed, WIDTH, 0.8) for seed in (2, 3)]


def targets(rank: int) -> list[list[float]]:
    """Return one rank's targets. Each rank has its own, so the loss is wrong unless the ranks share their gradients."""
    return _add(_random_matrix(4, BATCH, 0.5), _random_matrix(5 + rank, BATCH, 0.5), 1)


def expected_losses(ranks: int) -> list[float]:
    """Return the loss of each step, as the mean over the ranks."""
    every_target = [targets(rank) for rank in range(ranks)]
    # The gradient is linear in the targets, so the ranks' mean gradient is the gradient for their mean target.
    target = [[sum(one[i][j] for one in every_target) / ranks for j in range(WIDTH)] for i in range(BATCH)]
    variance = sum(_mean_square(_add(one, target, -1)) for one in every_target) / ranks
    batch, (first, second), losses = inputs(), initial_weights(), []
    rate = LEARNING_RATE * 2 / (BATCH * WIDTH)
    for _ in range(STEPS):
        hidden = [[math.tanh(value) for value in row] for row in _product(batch, first)]
        error = _add(_product(hidden, second), target, -1)
        losses.append(_mean_square(error) + variance)
        back = _product(error, _transposed(second))
        back = [[back[i][j] * (1 - hidden[i][j] ** 2) for j in range(WIDTH)] for i in range(BATCH)]
        first = _add(first, _product(_transposed(batch), back), -rate)
        second = _add(second, _product(_transposed(hidden), error), -rate)
    return losses


def _random_matrix(seed: int, rows: int, largest: float) -> list[list[float]]:
    # `random()` gives the same numbers for a seed in every release of Python.
    generator = random.Random(seed)
    return [[largest * (2 * generator.random() - 1) for _ in range(WIDTH)] for _ in range(rows)]


def _add(left: list[list[float]], right: list[list[float]], factor: float) -> list[list[float]]:
    return [[value + factor * right[i][j] for j, value in enumerate(row)] for i, row in enumerate(left)]


def _product(left: list[list[float]], right: list[list[float]]) -> list[list[float]]:
    return [[sum(value * right[k][j] for k, value in enumerate(row)) for j in range(WIDTH)] for row in left]


def _transposed(matrix: list[list[float]]) -> list[list[float]]:
    return [[row[j] for row in matrix] for j in range(WIDTH)]


def _mean_square(matrix: list[list[float]]) -> float:
    return sum(value * value for row in matrix for value in row) / (BATCH * WIDTH)
