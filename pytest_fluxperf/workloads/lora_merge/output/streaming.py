"""Takes one tensor from the base to the output, in blocks of rows that fit a processor's cache."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.lora_merge.adapters.updates import Update, chained
from pytest_fluxperf.workloads.lora_merge.files.stored import StoredTensor
from pytest_fluxperf.workloads.lora_merge.output.rounding import Rounding

_BLOCK_VALUES = 1 << 18
# The host waits for an accelerator after each block, so an accelerator gets fewer and larger blocks.
_DEVICE_BLOCK_VALUES = 1 << 23


@dataclass(frozen=True)
class Transfer:
    """A tensor of the base, with its updates and the data type in which it is written."""

    tensor: StoredTensor
    updates: Sequence[Update]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: StoredTensor, updates: Sequence[Update], dtype: torch.dtype) -> "Transfer":
        return cls(tensor, updates, dtype if tensor.dtype.is_floating_point else tensor.dtype)

    @property
    def nbytes(self) -> int:
        return math.prod(self.tensor.shape) * int(self.dtype.itemsize)

    def run(self, device: torch.device, write: Callable[[torch.Tensor], None]) -> Rounding:
        """Pass each merged block to `write`, and return what the rounding lost."""
        tensor, rounding = self.tensor, Rounding()
        change = chained(self.updates, device)
        step = max((_BLOCK_VALUES if device.type == "cpu" else _DEVICE_BLOCK_VALUES) // max(tensor.width, 1), 1)
        for number, start in enumerate(range(0, tensor.height, step)):
            rows = range(start, min(start + step, tensor.height))
            exact = stored = tensor.rows(rows)
            if self.updates:
                exact = change(stored.to(device).to(torch.float32, copy=True), rows)
                # Rounded on the host, since some accelerators clamp what overflows and would hide it.
                exact = exact.cpu()
            rounded = exact.to(self.dtype)
            if not _is_finite(rounded):
                raise self._non_finite(stored, exact)
            # Measuring the error costs more than merging, so only one block in 16 is measured.
            if self.updates and number % 16 == 0:
                rounding += Rounding(_squares(exact - stored.float()), _squares(exact - rounded.float()))
            write(rounded)
        return rounding

    def _non_finite(self, stored: torch.Tensor, exact: torch.Tensor) -> FluxperfError:
        if not _is_finite(stored.float()):
            cause = "the base already holds NaN or infinity there; copy or download it again"
        elif not _is_finite(exact.float()):
            cause = "the adapter puts NaN or infinity there; use a checkpoint from before its training diverged"
        else:
            wider = "bfloat16 or float32" if self.dtype == torch.float16 else "float32"
            largest = float(exact.float().abs().max())
            cause = f"{largest:.3g} is too large for {str(self.dtype).removeprefix('torch.')}; use --dtype {wider}"
        return FluxperfError(f"{self.tensor.file}: the merged {self.tensor.name} is not finite: {cause}")


def _is_finite(values: torch.Tensor) -> bool:
    # A NaN makes both the minimum and the maximum NaN, and this is many times as fast as isfinite().
    return not values.numel() or all(math.isfinite(end) for end in torch.aminmax(values))


def _squares(values: torch.Tensor) -> float:
    return float(torch.linalg.vector_norm(values)) ** 2
