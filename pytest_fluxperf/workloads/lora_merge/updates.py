"""How an adapter changes one tensor of the base. Each kind works row by row, so it can be streamed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch

from pytest_fluxperf.workloads.lora_merge.stored import StoredTensor

Change = Callable[[torch.Tensor, range], torch.Tensor]
"""A function that takes some fp32 rows and their numbers, and returns the new rows. It may reuse their memory."""


class Update(Protocol):
    def on(self, device: torch.device) -> Change:
        """Load what all the rows share onto the device, and return the function that changes rows."""


@dataclass(frozen=True)
class LowRank:
    """An update that adds `scale * up @ down`. DoRA then scales each row to the length that `magnitude` holds."""

    down: StoredTensor
    up: StoredTensor
    scale: float
    magnitude: StoredTensor | None = None

    def on(self, device: torch.device) -> Change:
        down, up = _matrix(self.down, device), _matrix(self.up, device)
        magnitude = _matrix(self.magnitude, device) if self.magnitude else None

        def change(values: torch.Tensor, rows: range) -> torch.Tensor:
            values.addmm_(up[rows.start : rows.stop], down, alpha=self.scale)
            if magnitude is not None:
                values *= magnitude[rows.start : rows.stop] / torch.linalg.vector_norm(values, dim=1, keepdim=True)
            return values

        return change


@dataclass(frozen=True)
class Shift:
    """An update that adds `scale * by`. The bias of a LoRA's second matrix is merged in this way."""

    by: StoredTensor
    scale: float

    def on(self, device: torch.device) -> Change:
        return lambda values, rows: values.add_(self.by.rows(rows).to(device).float(), alpha=self.scale)


@dataclass(frozen=True)
class Replacement:
    """An update that replaces the tensor with one that was trained in full."""

    by: StoredTensor

    def on(self, device: torch.device) -> Change:
        return lambda values, rows: self.by.rows(rows).to(device).float()


def _matrix(tensor: StoredTensor, device: torch.device) -> torch.Tensor:
    return tensor.rows(range(tensor.height)).to(device).float()
