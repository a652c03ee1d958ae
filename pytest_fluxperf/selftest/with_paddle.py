"""The doctor's training in Paddle."""

from __future__ import annotations

from typing import Any

import paddle
from paddle import distributed


class Framework:
    def __init__(self, accelerator: str) -> None:
        # The launcher has told Paddle, in a flag, which of the visible devices is this rank's.
        paddle.set_device("gpu" if accelerator == "cuda" else accelerator)
        self.rank, self.world_size = int(distributed.get_rank()), int(distributed.get_world_size())
        if self.world_size > 1:
            distributed.init_parallel_env()

    def tensor(self, rows: list[list[float]]) -> Any:
        return paddle.to_tensor(rows, dtype="float32")

    def device_of(self, tensor: Any) -> str:
        return str(tensor.place)

    def parameter(self, tensor: Any) -> Any:
        parameter = paddle.create_parameter(tensor.shape, "float32")
        parameter.set_value(tensor)
        return parameter

    def sgd(self, parameters: list[Any], learning_rate: float) -> Any:
        return paddle.optimizer.SGD(learning_rate, parameters)

    def clear_gradients(self, optimizer: Any) -> None:
        optimizer.clear_grad()

    def sum_over_ranks(self, tensor: Any) -> Any:
        if self.world_size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def close(self) -> None:
        if self.world_size > 1:
            distributed.barrier()
