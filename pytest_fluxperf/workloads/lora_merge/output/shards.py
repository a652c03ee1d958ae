"""Lays tensors out in safetensors files, so that each can be written in its place without the others in memory."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_fluxperf.workloads.lora_merge.files.stored import DTYPE_BY_CODE
from pytest_fluxperf.workloads.lora_merge.output.streaming import Transfer

_CODES = {dtype: code for code, dtype in DTYPE_BY_CODE.items()}
_OPENING = '{"__metadata__":{"format":"pt"}'
_ALIGNMENT = 8
# The bytes that every header takes: its length field, its opening, its closing brace and its padding.
_FRAME_BYTES = 8 + len(_OPENING) + 1 + _ALIGNMENT


@dataclass(frozen=True)
class Shard:
    name: str
    header: bytes
    contents: list[tuple[Transfer, int]]
    """Each tensor with its offset in the file."""

    @property
    def nbytes(self) -> int:
        return len(self.header) + sum(transfer.nbytes for transfer, _ in self.contents)


def lay_out(transfers: Sequence[Transfer], stem: str, limit: int) -> list[Shard]:
    """Share the tensors among files of at most `limit` bytes, header included. A larger tensor gets its own file."""
    groups: list[list[Transfer]] = [[]]
    used = _FRAME_BYTES
    for transfer in transfers:
        needed = transfer.nbytes + len(_entry(transfer, limit))
        if groups[-1] and used + needed > limit:
            groups.append([])
            used = _FRAME_BYTES
        groups[-1].append(transfer)
        used += needed
    if len(groups) == 1:
        return [_shard(f"{stem}.safetensors", groups[0])]
    return [_shard(f"{stem}-{n:05}-of-{len(groups):05}.safetensors", group) for n, group in enumerate(groups, 1)]


def index_of(shards: Sequence[Shard]) -> dict[str, object]:
    placed = [(transfer, shard) for shard in shards for transfer, _ in shard.contents]
    return {
        "metadata": {"total_size": sum(transfer.nbytes for transfer, _ in placed)},
        "weight_map": dict(sorted((transfer.tensor.name, shard.name) for transfer, shard in placed)),
    }


def _shard(name: str, transfers: list[Transfer]) -> Shard:
    starts, offset = [], 0
    # With the widest types first, every tensor is aligned for a reader that maps the file.
    for transfer in sorted(transfers, key=lambda transfer: -transfer.dtype.itemsize):
        starts.append((transfer, offset))
        offset += transfer.nbytes
    text = (_OPENING + "".join(_entry(transfer, start) for transfer, start in starts) + "}").encode()
    text += b" " * (-len(text) % _ALIGNMENT)
    header = len(text).to_bytes(8, "little") + text
    return Shard(name, header, [(transfer, len(header) + start) for transfer, start in starts])


def _entry(transfer: Transfer, start: int) -> str:
    tensor = transfer.tensor
    fields = {"dtype": _CODES[transfer.dtype], "shape": tensor.shape, "data_offsets": (start, start + transfer.nbytes)}
    return f",{json.dumps(tensor.name)}:{json.dumps(fields, separators=(',', ':'))}"
