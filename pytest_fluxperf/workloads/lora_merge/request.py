"""What a merge is asked to do."""

import re
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

DTYPES = ("float32", "float16", "bfloat16")
SHARD_SIZE = "5GB"
INSTALL = "run pip install '.[kontext]' in a checkout of fluxperf"

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([KMGT])(I)?)?B?\s*", re.IGNORECASE | re.ASCII)


def bytes_in(size: str) -> int:
    """Return a size in bytes. `5GB` is 5e9 bytes, as on the Hugging Face hub, and `5GiB` is 5 * 2**30."""
    if match := _SIZE.fullmatch(size):
        power = " KMGT".index((match[2] or " ").upper())
        if count := int(Fraction(match[1]) * (1024 if match[3] else 1000) ** power):
            return count
    raise ValueError(f"'{size}' is no size; write one above zero, such as 5GB, 500MB or 2GiB")


@dataclass(frozen=True)
class Request:
    base: str
    """A folder or a hub name."""
    adapter: Path
    output: Path
    full_pipeline: bool = False
    dtype: str = "bfloat16"
    device: str = "cpu"
    shard_bytes: int = bytes_in(SHARD_SIZE)
    overwrite: bool = False
