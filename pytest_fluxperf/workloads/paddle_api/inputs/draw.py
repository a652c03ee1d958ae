"""The information that an input rule gets to make one tensor, and the basic rules."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_fluxperf.workloads.paddle_api.lines.values import COMPLEXES, TensorSpec, leaves, mapped


@dataclass(frozen=True)
class Draw:
    """The request for one tensor's values, with the rest of the call and a seeded random generator."""

    spec: TensorSpec
    parameter: str
    given: Mapping[str, Any]
    """The call's arguments by name, as the line has them."""
    rng: Any
    data_of: Callable[[TensorSpec], Any]
    seed: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spec.shape

    @property
    def first(self) -> tuple[int, ...]:
        """Return the shape of the call's first tensor."""
        return next(leaf.shape for leaf in leaves(list(self.given.values())) if isinstance(leaf, TensorSpec))

    def shape_of(self, parameter: str) -> tuple[int, ...]:
        given = self.given[parameter]
        return given.shape if isinstance(given, TensorSpec) else ()

    def value(self, parameter: str) -> Any:
        """Return another argument of the call, with arrays in place of its tensors."""
        return mapped(self.given.get(parameter), lambda v: self.data_of(v) if isinstance(v, TensorSpec) else v)

    def numbers(self, parameter: str) -> list[Any]:
        """Return all the numbers in another argument as a flat list."""
        return [n for leaf in leaves(self.value(parameter)) if leaf is not None for n in np.ravel(leaf).tolist()]

    def axis(self, default: int = 0) -> int:
        return int([*self.numbers("axis"), default][0])

    def common_rng(self) -> Any:
        """Return a generator that gives the same numbers for every tensor of the line, so that they can agree."""
        return np.random.default_rng(self.seed)


Rule = Callable[[Draw], Any]
Rules = dict[str, dict[str, Rule]]


def between(low: float, high: float) -> Rule:
    """Return a rule for uniform values from `low` to `high`, inclusive. Complex values get both parts that way."""

    def rule(draw: Draw) -> Any:
        dtype, shape = draw.spec.dtype, draw.shape
        if dtype == "bool":
            return draw.rng.random(shape) < 0.5
        if not draw.spec.floating:
            limits = np.iinfo(dtype)
            least, most = max(math.ceil(low), limits.min), min(math.floor(high), limits.max)
            return draw.rng.integers(least, max(least, most), shape, endpoint=True)
        precision = np.float64 if dtype in ("float64", "complex128") else np.float32
        real = draw.rng.random(shape, precision)
        real *= high - low
        real += low
        return real + 1j * draw.rng.uniform(low, high, shape) if dtype in COMPLEXES else real

    return rule


def anything(draw: Draw) -> Any:
    """Draw the default values: floats between -2 and 2, or integers between -65535 and 65535."""
    return (between(-2, 2) if draw.spec.floating else between(-65535, 65535))(draw)


def away_from_zero(low: float, high: float) -> Rule:
    """Return a rule for values of either sign whose size is at least `low`."""

    def rule(draw: Draw) -> Any:
        if draw.spec.dtype == "bool":
            return True
        signs = 1 if draw.spec.dtype == "uint8" else draw.rng.integers(0, 2, draw.shape, np.int8) * 2 - 1
        return between(low, high if draw.spec.floating else 100)(draw) * signs

    return rule


def one_of(*values: float) -> Rule:
    return lambda draw: draw.rng.choice(values, draw.shape)


def mixed_with(*values: float, share: float = 0.3, among: Rule = anything) -> Rule:
    """Return a rule that draws with `among`, and replaces about `share` of the elements with the given values."""

    def rule(draw: Draw) -> Any:
        usable = [value for value in values if draw.spec.floating or math.isfinite(value)]
        if not usable or draw.spec.dtype == "bool":
            return among(draw)
        return np.where(draw.rng.random(draw.shape) < share, draw.rng.choice(usable, draw.shape), among(draw))

    return rule


def distinct(draw: Draw) -> Any:
    """Draw values without ties, as far as the dtype allows. Most APIs do not say which of two equal values wins."""
    dtype, size = draw.spec.dtype, draw.spec.size
    if dtype == "bool" or dtype in COMPLEXES or dtype.startswith("float8"):
        return anything(draw)
    order = draw.rng.permutation(size)
    if dtype in ("float16", "bfloat16"):
        # Use evenly spaced bit patterns downwards from 4. The lowest bit of `order` gives the sign.
        top, room = (0x4400, 0x4000) if dtype == "float16" else (0x4080, 0x2000)
        step = max(min(room // 16 // size, 64), 1)
        bits = (top - (order // 2 * step) % room) | (order % 2 << 15)
        return (
            bits.astype(np.uint16).view(np.float16) if dtype == "float16" else (bits << 16).astype(np.uint32).view("f4")
        )
    if draw.spec.floating:
        return (order + draw.rng.uniform(0.25, 0.75, size)) * (4 / size) - 2
    return order - size // 3


def below(count: Callable[[Draw], int]) -> Rule:
    """Return a rule for integers from 0 up to, but not including, `count(draw)`."""
    return lambda draw: draw.rng.integers(0, max(count(draw), 1), draw.shape)


def unrepeated(draw: Draw, count: int, size: int) -> Any:
    """Draw `size` integers below `count`. They repeat only if `size` is larger than `count`."""
    return np.resize(draw.rng.choice(max(count, 1), min(size, max(count, 1)), replace=False), size)


def number_list(values: Callable[[Draw, list[Any]], Any]) -> Rule:
    """Return a rule for a list of numbers, which a line may give as one tensor or as tensors among literals.

    `values` gets the list with None for each number that must be drawn, and returns the filled list.
    """

    def rule(draw: Draw) -> Any:
        slots: list[Any] = []
        start = 0
        for leaf in leaves(draw.given[draw.parameter]):
            start = len(slots) if leaf is draw.spec else start
            slots += [None] * leaf.size if isinstance(leaf, TensorSpec) else [leaf]
        return np.asarray(values(draw, slots)[start : start + draw.spec.size])

    return rule
