"""How an adapter changes one tensor of the base. Each kind works row by row, so it can be streamed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch

from pytest_fluxperf.workloads.lora_merge.stored import Stored

Change = Callable[[torch.Tensor, range], torch.Tensor]
"""From some rows of the tensor, in fp32, and their numbers, to the new rows. It may reuse their memory."""


class Update(Protocol):
    def on(self, device: torch.device) -> Change:
        """Reads what all the rows share."""


@dataclass(frozen=True)
class LowRank:
    """Adds `scale * up @ down`. DoRA then gives each row the length that `magnitude` holds."""

    down: Stored
    up: Stored
    scale: float
    magnitude: Stored | None = None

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
    """Adds `scale * by`, which is how the bias of a LoRA's second matrix is merged."""

    by: Stored
    scale: float

    def on(self, device: torch.device) -> Change:
        return lambda values, rows: values.add_(self.by.rows(rows).to(device).float(), alpha=self.scale)


@dataclass(frozen=True)
class Replacement:
    """A tensor that was trained in full."""

    by: Stored

    def on(self, device: torch.device) -> Change:
        return lambda values, rows: self.by.rows(rows).to(device).float()


def _matrix(tensor: Stored, device: torch.device) -> torch.Tensor:
    return tensor.rows(range(tensor.height)).to(device).float()
