"""The values that a config line can hold besides Python's own literals."""

import hashlib
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

FLOATS = ("float8_e5m2", "float8_e4m3fn", "bfloat16", "float16", "float32", "float64")
COMPLEXES = ("complex64", "complex128")
INTEGERS = ("uint8", "int8", "int16", "int32", "int64")
DTYPES = ("bool", *INTEGERS, *FLOATS, *COMPLEXES)
_API = re.compile(r"[A-Za-z0-9_.]{0,200}")


@dataclass(frozen=True)
class Place:
    kind: str
    index: int = 0


@dataclass(frozen=True, eq=False)
class TensorSpec:
    """The description of one input tensor. It equals only itself, since two equal descriptions are two tensors."""

    shape: tuple[int, ...]
    dtype: str
    place: Place | None = None
    strides: tuple[int, ...] | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def floating(self) -> bool:
        return self.dtype in FLOATS or self.dtype in COMPLEXES


@dataclass(frozen=True)
class DType:
    """A dtype argument, together with the form in which the line wrote it."""

    name: str
    form: Literal["Dtype", "VarType", "numpy", "python"]


@dataclass(frozen=True)
class Call:
    api: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    @property
    def tensors(self) -> list[TensorSpec]:
        return specs_in([self.args, list(self.kwargs.values())])

    @property
    def in_place(self) -> bool:
        return self.api.endswith(".__setitem__") or (self.api.endswith("_") and not self.api.endswith("__"))


def numpy_lacks(dtype: str) -> bool:
    """Return whether NumPy has no such dtype. Such values are kept as float32, which holds them without loss."""
    return dtype.startswith(("bfloat", "float8"))


def api_of(line: str) -> str:
    """Return the API name at the start of a line. This also works for a line that does not parse."""
    match = _API.match(line)
    return match[0] if match else ""


def id_of(line: str) -> str:
    """Return a short name for a line. Its entry in the log and its script both have this name."""
    return hashlib.sha256(line.encode(errors="replace")).hexdigest()[:12]


def leaves(value: Any) -> Iterator[Any]:
    """Yield the items of nested lists and tuples, in order."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def specs_in(value: Any) -> list[TensorSpec]:
    """Return the tensor descriptions inside a value, which may be nested."""
    return [leaf for leaf in leaves(value) if isinstance(leaf, TensorSpec)]


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Return a copy of nested lists and tuples, with `change` applied to each item."""
    if isinstance(value, list | tuple):
        items = [mapped(item, change) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return change(value)
