"""What a merge is asked to do."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from pytest_fluxperf.errors import FluxperfError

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


class AdapterChoice(NamedTuple):
    path: Path
    strength: float
    alpha: float | None
    """The alpha of the layers for which the file records none."""


def adapter_choices(paths: Any, strengths: Any, alphas: Any) -> list[AdapterChoice]:
    """Pair each adapter with its strength and alpha. Each argument is one value, or a list of them."""
    if not (paths := _listed(paths)):
        raise ValueError("no adapter is named; name at least one")
    strengths = [1.0] * len(paths) if strengths is None else _listed(strengths)
    alphas = [None] * len(paths) if alphas is None else _listed(alphas)
    for name, values in {"strength": strengths, "alpha": alphas}.items():
        if len(values) != len(paths):
            raise ValueError(f"give one {name} for each adapter, in the same order: {len(paths)}, not {len(values)}")
    if not all(math.isfinite(strength) for strength in strengths):
        raise ValueError("a strength must be a finite number, such as 0.8")
    if not all(alpha is None or 0 < alpha < math.inf for alpha in alphas):
        raise ValueError("an alpha must be a finite number above zero, such as 16")
    return [AdapterChoice(Path(path).expanduser(), *rest) for path, *rest in zip(paths, strengths, alphas, strict=True)]


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]


@dataclass(frozen=True)
class Request:
    base: str
    """A folder or a hub name."""
    adapter: Path | str | Sequence[Path | str]
    output: Path
    full_pipeline: bool = False
    dtype: str = "bfloat16"
    device: str = "cpu"
    shard_bytes: int = bytes_in(SHARD_SIZE)
    overwrite: bool = False
    strength: float | Sequence[float] | None = None
    alpha: float | Sequence[float | None] | None = None
    skip: str | Sequence[str] = ()
    """Parts of the adapters to leave out: components, or shell patterns for the names of tensors."""

    @property
    def adapters(self) -> list[AdapterChoice]:
        try:
            return adapter_choices(self.adapter, self.strength, self.alpha)
        except ValueError as error:
            raise FluxperfError(str(error)) from None

    @property
    def skip_patterns(self) -> list[str]:
        return _listed(self.skip)
