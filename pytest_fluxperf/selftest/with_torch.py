"""The doctor's training in torch."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

import torch
from torch import distributed

_BACKENDS = {"npu": "hccl", "cuda": "nccl", "cpu": "gloo"}


class Framework:
    def __init__(self, accelerator: str) -> None:
        self._launched = "WORLD_SIZE" in os.environ
        self.rank, self.world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        if accelerator == "npu":
            import_module("torch_npu")
        if accelerator == "cpu":
            self._device = torch.device("cpu")
            torch.set_num_threads(1)
        else:
            self._device = torch.device(f"{accelerator}:{self.rank}")
            getattr(torch, accelerator).set_device(self._device)
        if self._launched:
            distributed.init_process_group(_BACKENDS[accelerator])

    def tensor(self, rows: list[list[float]]) -> Any:
        return torch.tensor(rows, dtype=torch.float32).to(self._device)

    def device_of(self, tensor: Any) -> str:
        return str(tensor.device)

    def parameter(self, tensor: Any) -> Any:
        return torch.nn.Parameter(tensor)

    def sgd(self, parameters: list[Any], learning_rate: float) -> Any:
        return torch.optim.SGD(parameters, lr=learning_rate)

    def clear_gradients(self, optimizer: Any) -> None:
        optimizer.zero_grad()

    def sum_over_ranks(self, tensor: Any) -> Any:
        if self._launched:
            distributed.all_reduce(tensor)
        return tensor

    def close(self) -> None:
        if self._launched:
            distributed.barrier()
            distributed.destroy_process_group()
