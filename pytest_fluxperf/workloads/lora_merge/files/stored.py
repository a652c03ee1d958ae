"""Tensors in files, read a few rows at a time.

The safetensors library maps a file, and every page that was read then counts as the process's memory. So it
only checks the file here, and the bytes come through plain reads.
"""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from pytest_fluxperf.errors import FluxperfError

DTYPE_BY_CODE = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "I64": torch.int64,
    "I32": torch.int32,
    "I16": torch.int16,
    "I8": torch.int8,
    "U8": torch.uint8,
    "BOOL": torch.bool,
}


@dataclass(frozen=True)
class StoredTensor:
    file: Path
    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    rows: Callable[[range], torch.Tensor]
    """A function that returns a copy of some rows, as a matrix. A vector is one column, and a scalar is one row."""

    @classmethod
    def of(cls, file: Path, name: str, tensor: torch.Tensor) -> "StoredTensor":
        shape = tuple(tensor.shape)
        matrix = tensor.detach().reshape(_height(shape), math.prod(shape[1:]))
        return cls(file, name, shape, tensor.dtype, lambda rows: matrix[rows.start : rows.stop].clone())

    @property
    def height(self) -> int:
        return _height(self.shape)

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    def whole(self) -> torch.Tensor:
        return self.rows(range(self.height)).reshape(self.shape)

    def select(self, spans: Sequence[range]) -> "StoredTensor":
        """Return the tensor that is made of these rows, in this order. Nothing is read yet."""
        if list(spans) == [range(self.height)]:
            return self

        def rows(wanted: range) -> torch.Tensor:
            pieces, passed = [], 0
            for span in spans:
                if piece := span[max(wanted.start - passed, 0) : max(wanted.stop - passed, 0)]:
                    pieces.append(self.rows(piece))
                passed += len(span)
            return torch.cat(pieces)

        return replace(self, shape=(sum(map(len, spans)), *self.shape[1:]), rows=rows)

    def widened(self, width: int) -> "StoredTensor":
        """Return the matrix with columns of zeros added on the right. Nothing is read yet."""

        def rows(wanted: range) -> torch.Tensor:
            return torch.nn.functional.pad(self.rows(wanted).float(), (0, width - self.width))

        return replace(self, shape=(self.height, width), dtype=torch.float32, rows=rows)


def read_weights(path: Path) -> tuple[dict[str, StoredTensor], dict[str, str]]:
    """Return a file's tensors and its metadata."""
    if not path.is_file():
        raise FluxperfError(f"there is no file {path}; copy or download it again")
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise FluxperfError(f"cannot read {path}: {error.strerror}; check its permissions") from error
    if start.startswith(b"version https://git-lfs"):
        raise FluxperfError(f"{path} is a Git LFS pointer, not the weights; run 'git lfs pull' there")
    return _safetensors(path) if path.suffix == ".safetensors" else (_pickled(path), {})


def _safetensors(path: Path) -> tuple[dict[str, StoredTensor], dict[str, str]]:
    try:
        with safe_open(path, "numpy"), path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            data = file.tell()
    except (SafetensorError, OSError) as error:
        raise FluxperfError(f"{path} is damaged or cut short ({error}); copy or download it again") from error
    metadata = header.pop("__metadata__", None) or {}
    tensors = {}
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        if entry["dtype"] not in DTYPE_BY_CODE:
            raise FluxperfError(f"{path}: {name} is of type {entry['dtype']}; use weights that are not quantized")
        shape, dtype = tuple(entry["shape"]), DTYPE_BY_CODE[entry["dtype"]]
        rows = partial(_read_rows, path, data + entry["data_offsets"][0], math.prod(shape[1:]), dtype)
        tensors[name] = StoredTensor(path, name, shape, dtype, rows)
    return tensors, metadata


def _read_rows(path: Path, offset: int, width: int, dtype: torch.dtype, rows: range) -> torch.Tensor:
    values = torch.empty(len(rows), width, dtype=dtype)
    try:
        with path.open("rb") as file:
            file.seek(offset + rows.start * width * dtype.itemsize)
            count = file.readinto(bytes_of(values))
    except OSError as error:
        raise FluxperfError(f"cannot read {path}: {error.strerror}; see that it stays in place") from error
    if count != values.nbytes:
        raise FluxperfError(f"{path} shrank while it was read; merge again once nothing writes to it")
    return values


def bytes_of(values: torch.Tensor) -> Any:
    """Return a buffer that shares the memory of a contiguous tensor."""
    return values.reshape(-1).view(torch.uint8).numpy()


def _pickled(path: Path) -> dict[str, StoredTensor]:
    try:
        tensors = torch.load(path, map_location="cpu", weights_only=True)
        return {name: StoredTensor.of(path, name, tensor) for name, tensor in tensors.items()}
    except Exception as error:  # Unpickling can raise any kind of error.
        raise FluxperfError(f"{path} is not a plain file of tensors; save the weights as safetensors") from error


def _height(shape: tuple[int, ...]) -> int:
    return shape[0] if shape else 1
