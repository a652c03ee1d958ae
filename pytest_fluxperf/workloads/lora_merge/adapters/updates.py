"""How an adapter changes one tensor of the base. Each kind works row by row, so it can be streamed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch

from pytest_fluxperf.workloads.lora_merge.files.stored import StoredTensor

Change = Callable[[torch.Tensor, range], torch.Tensor]
"""A function that takes some fp32 rows and their numbers, and returns the new rows. It may reuse their memory."""

_ROWS_AT_A_TIME = 256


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
class ColumnLengths:
    """An update that scales each column to the length that `magnitude` holds. OneTrainer's DoRA does so by default."""

    magnitude: StoredTensor
    pieces: Sequence[tuple[StoredTensor, Sequence[Update]]]
    """The tensors through which a column runs, each with the updates that come first. They are read once more."""

    def on(self, device: torch.device) -> Change:
        squares = torch.zeros(self.magnitude.width, device=device)
        for tensor, updates in self.pieces:
            change = chained(updates, device)
            for start in range(0, tensor.height, _ROWS_AT_A_TIME):
                rows = range(start, min(start + _ROWS_AT_A_TIME, tensor.height))
                squares += change(tensor.rows(rows).to(device).float(), rows).square().sum(0)
        factors = _matrix(self.magnitude, device) / squares.sqrt()
        return lambda values, rows: values.mul_(factors)


@dataclass(frozen=True)
class Shift:
    """An update that adds `scale * by`, such as the bias of a LoRA's second matrix, or one of ComfyUI's differences."""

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


@dataclass(frozen=True)
class WeightedSum:
    """An update that adds the change that each adapter would make alone, times that adapter's strength."""

    terms: Sequence[tuple[float, Sequence[Update]]]

    def on(self, device: torch.device) -> Change:
        terms = [(strength, chained(updates, device)) for strength, updates in self.terms]

        def change(values: torch.Tensor, rows: range) -> torch.Tensor:
            total = values.clone()
            for strength, alone in terms:
                total.add_(alone(values.clone(), rows).sub_(values), alpha=strength)
            return total

        return change


def combined(adapters: Sequence[tuple[float, Mapping[str, Sequence[Update]]]]) -> dict[str, Sequence[Update]]:
    """Return the updates of each tensor, given each adapter's strength and its own updates of each tensor."""
    terms: dict[str, list[tuple[float, Sequence[Update]]]] = {}
    for strength, updates in adapters:
        for name, own in updates.items():
            terms.setdefault(name, []).append((strength, own))
    return {name: own[0][1] if len(own) == 1 and own[0][0] == 1 else [WeightedSum(own)] for name, own in terms.items()}


def chained(updates: Sequence[Update], device: torch.device) -> Change:
    """Return the function that applies the updates one after another."""
    changes = [update.on(device) for update in updates]

    def change(values: torch.Tensor, rows: range) -> torch.Tensor:
        for each in changes:
            values = each(values, rows)
        return values

    return change


def _matrix(tensor: StoredTensor, device: torch.device) -> torch.Tensor:
    return tensor.rows(range(tensor.height)).to(device).float()
