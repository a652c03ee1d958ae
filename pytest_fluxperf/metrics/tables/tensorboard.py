"""Reads the scalars of a TensorBoard event file. tensorboardX decodes the events, and needs no framework for that."""

import os
import struct
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any, BinaryIO

from pytest_fluxperf.errors import FluxperfError

HEADER_BYTES = 64
"""So many bytes at a file's start show whether it is an event file."""
STEP, CLOCK = "step", "wall_time"

_PACKAGE = "tensorboardX"
# A record is its length, the checksum of that length, its data and the checksum of the data.
_HEAD, _CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")
# A larger record is an image, a histogram or a graph.
_LARGEST_SCALARS = 1 << 16
# By TensorFlow's number of a data type: the field that lists such values, and their form as bytes.
_TENSOR_TYPES = {1: ("float_val", "<f"), 2: ("double_val", "<d"), 3: ("int_val", "<i"), 9: ("int64_val", "<q")}
# Keras writes the same tags for training and evaluation, and tells them apart by the folder.
_EVALUATION_FOLDERS = ("validation", "valid", "val", "eval", "test")


def is_event_file(start: bytes) -> bool:
    return b"brain.Event:" in start[:HEADER_BYTES] and start[4:8] == bytes(4)


def rows_in(file: BinaryIO, folder: str) -> Iterator[dict[str, str]]:
    """Yield a row for the scalars that follow each other at one step. Raise ValueError if the file is damaged."""
    row: dict[str, str] = {}
    prefix = "val/" if folder in _EVALUATION_FOLDERS else ""
    for event in _events(file):
        for entry in event.summary.value:
            # Megatron writes each scalar again, with the count of samples or tokens in place of the step.
            if (value := _scalar(entry)) is None or entry.tag.endswith((" vs samples", " vs tokens")):
                continue
            if row and (row[STEP] != str(event.step) or prefix + entry.tag in row):
                yield row
                row = {}
            row = row or {STEP: str(event.step), CLOCK: repr(event.wall_time)}
            if entry.tag not in (STEP, CLOCK):
                row[prefix + entry.tag] = repr(value)
    if row:
        yield row


def _events(file: BinaryIO) -> Iterator[Any]:
    """Yield the events, up to one that is still being written."""
    library = _library()
    while len(head := file.read(_HEAD.size)) == _HEAD.size:
        damaged = f"the event at byte {file.tell() - _HEAD.size} is damaged; let each process write a file of its own"
        length, checksum = _HEAD.unpack(head)
        if library.checksum(head[:8]) != checksum:
            raise ValueError(damaged)
        if length > _LARGEST_SCALARS:
            file.seek(min(length, 1 << 40) + _CHECKSUM.size, 1)
            continue
        if len(record := file.read(length + _CHECKSUM.size)) < length + _CHECKSUM.size:
            return
        try:
            event = library.event.FromString(record[:length])
        except library.decode_error as error:
            raise ValueError(damaged) from error
        # The checksum is slow to work out, so that is done only for the events that are used.
        if any(_scalar(entry) is not None for entry in event.summary.value):
            if library.checksum(record[:length]) != _CHECKSUM.unpack(record[length:])[0]:
                raise ValueError(damaged)
            yield event


@dataclass(frozen=True)
class _Library:
    event: Any
    decode_error: type[Exception]
    crc32c: Callable[[bytes], int]

    def checksum(self, data: bytes) -> int:
        """Return the checksum as the format stores it: rotated, and with a constant added."""
        crc = self.crc32c(data)
        return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


@cache
def _library() -> _Library:
    """Load the two modules of tensorboardX that reading needs. The package's `__init__` would import torch."""
    was_imported, variables = _PACKAGE in sys.modules, set(os.environ)
    try:
        if not was_imported and (spec := find_spec(_PACKAGE)):
            sys.modules[_PACKAGE] = module_from_spec(spec)
        event, crc32c = import_module(f"{_PACKAGE}.proto.event_pb2").Event, import_module(f"{_PACKAGE}.crc32c").crc32c
        return _Library(event, import_module("google.protobuf.message").DecodeError, crc32c)
    except Exception as error:
        raise FluxperfError(
            f"TensorBoard files are read with tensorboardX, which does not load ({error!r}); "
            "install it beside fluxperf: pip install --upgrade tensorboardX"
        ) from error
    finally:
        # Whoever imports the package later must get all of it, and no run may inherit a variable that it sets.
        for name in [name for name in sys.modules if name.partition(".")[0] == _PACKAGE and not was_imported]:
            del sys.modules[name]
        for name in set(os.environ) - variables:
            del os.environ[name]


def _scalar(entry: Any) -> float | None:
    """Return the number in a summary's entry. TensorFlow 2 writes it as a tensor with no dimensions."""
    if entry.HasField("simple_value"):
        return float(entry.simple_value)
    tensor = entry.tensor
    if tensor.dtype not in _TENSOR_TYPES or tensor.tensor_shape.dim:
        return None
    listed, form = _TENSOR_TYPES[tensor.dtype]
    if len(tensor.tensor_content) == struct.calcsize(form):
        return float(struct.unpack(form, tensor.tensor_content)[0])
    return next(map(float, getattr(tensor, listed)), None)
