"""The search for the smallest shapes with which a call still fails.

The search knows no API. It tries to make numbers smaller, alone and in the groups that usually must agree, and keeps
each change after which the call fails as before. A size never becomes 0, since empty tensors have faults of their own.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, count
from typing import Any

from pytest_fluxperf.workloads.paddle_api.lines.printer import line_of
from pytest_fluxperf.workloads.paddle_api.lines.values import Call, TensorSpec, leaves, mapped

_SMALL_SIZES = (1, 2, 3, 4)
# A plain integer up to this is more likely an axis or an option than a size, so it changes only together with a shape.
_LARGEST_OPTION = 8
_MOST_SIZES_TO_PAIR = 6

Change = Callable[[], Call]


@dataclass(frozen=True)
class _Number:
    """One size of a tensor, or one plain integer among the arguments."""

    value: int
    tensor: int | None = None
    axis: int = 0
    rank: int = 0


def shrink(call: Call, still_fails: Callable[[str], bool], deadline: float) -> tuple[Call, bool]:
    """Return the smallest call found whose line still fails, and whether the search ended before `deadline`."""
    original, tried, changes = call, {line_of(call)}, list(_changes(call))
    position = failed_in_a_row = 0
    while failed_in_a_row < len(changes):
        if time.monotonic() >= deadline:
            return call, False
        smaller = changes[position % len(changes)]()
        line = line_of(smaller)
        if line not in tried and _keeps_shared_sizes(original, smaller) and still_fails(line):
            # Go on from the same position. The changes before it have just failed, and would most likely fail again.
            call, position, failed_in_a_row = smaller, position % len(changes), 0
            original = original if len(call.tensors) == len(original.tensors) else call
            changes = list(_changes(call))
        else:
            position, failed_in_a_row = position + 1, failed_in_a_row + 1
        tried.add(line)
    return call, True


def with_shapes(call: Call, shapes: list[tuple[int, ...]]) -> Call:
    """Return the call with these shapes for its tensors, in their order."""
    rest = iter(shapes)
    return _mapped(call, lambda leaf: replace(leaf, shape=next(rest)) if isinstance(leaf, TensorSpec) else leaf)


def _keeps_shared_sizes(original: Call, smaller: Call) -> bool:
    """Return whether tensors that had a size in common still have one in its place.

    Otherwise a weight could stop fitting its input. Many kernels do not check that, and would fail for this new reason.
    """
    if len(original.tensors) != len(smaller.tensors):
        return True
    shared: dict[int, set[int]] = {}
    for before, after in zip(original.tensors, smaller.tensors, strict=True):
        for size in set(before.shape):
            now = {new for old, new in zip(before.shape, after.shape, strict=True) if old == size}
            shared[size] = shared.get(size, now) & now
    return all(shared.values())


def _changes(call: Call) -> Iterator[Change]:
    """Yield the ways to make a call smaller, with the largest steps first."""
    for value in (*call.args, *call.kwargs.values()):
        if isinstance(value, list | tuple) and len(value) > 1 and all(isinstance(v, TensorSpec) for v in value):
            for part in (value[:2], value[: len(value) // 2], value[len(value) // 2 :], value[:-1]):
                yield partial(_with_argument, call, value, part)
    numbers = _numbers(call)
    for values in _smaller_numbers(numbers):
        yield partial(_with_numbers, call, values)


def _smaller_numbers(numbers: list[_Number]) -> Iterator[dict[int, int]]:
    """Yield new values for some of the numbers, by their positions."""
    sizes = {number.value for number in numbers if number.tensor is not None and number.value > 1}
    for limit in _SMALL_SIZES:
        large = [i for i, number in enumerate(numbers) if number.value > limit]
        yield {i: limit for i in large if numbers[i].tensor is not None}
        yield {i: limit for i in large if numbers[i].value in sizes or numbers[i].value > _LARGEST_OPTION}
    for value in sorted(sizes | {number.value for number in numbers if number.value > _LARGEST_OPTION}, reverse=True):
        for group in _groups(numbers, value):
            yield from (dict.fromkeys(group, target) for target in _targets(value))
        # A product such as the size of a reshaped axis must shrink together with its factor.
        multiples = {i: number.value for i, number in enumerate(numbers) if number.value > 0 == number.value % value}
        for divisor in (divisor for divisor in (value, 2, 3, 5) if value % divisor == 0):
            yield {i: multiple // divisor for i, multiple in multiples.items()}
            for pair in combinations(multiples, 2) if len(multiples) <= _MOST_SIZES_TO_PAIR else ():
                yield {i: multiples[i] // divisor for i in pair}


def _groups(numbers: list[_Number], value: int) -> list[tuple[int, ...]]:
    """Return the groups of positions with this value that may have to stay equal, with the largest groups first."""
    equal = [i for i, number in enumerate(numbers) if number.value == value]
    sizes = [i for i in equal if numbers[i].tensor is not None]
    related: dict[tuple[str, Any], list[int]] = defaultdict(list)
    for i in sizes:
        tensor, axis, rank = numbers[i].tensor, numbers[i].axis, numbers[i].rank
        for key in (("axis", axis), ("axis", axis - rank), ("tensor", tensor)):
            related[key].append(i)
    pairs = combinations(sizes, 2) if len(sizes) <= _MOST_SIZES_TO_PAIR else ()
    alone = [[i] for i in (equal if value > _LARGEST_OPTION else sizes)]
    return list(dict.fromkeys(tuple(group) for group in (sizes, equal, *related.values(), *pairs, *alone) if group))


def _targets(value: int) -> list[int]:
    """Return the sizes to try in place of `value`: the smallest ones, then ever shorter steps down from it."""
    steps = (value - (value >> shift) for shift in range(1, value.bit_length()))
    return [target for target in dict.fromkeys((*_SMALL_SIZES, *steps)) if target < value]


def _numbers(call: Call) -> list[_Number]:
    numbers = []
    for position, leaf in enumerate(leaves([call.args, list(call.kwargs.values())])):
        if isinstance(leaf, TensorSpec):
            numbers += [_Number(size, position, axis, len(leaf.shape)) for axis, size in enumerate(leaf.shape)]
        elif type(leaf) is int:
            numbers.append(_Number(leaf))
    return numbers


def _with_numbers(call: Call, values: dict[int, int]) -> Call:
    """Return the call with new values at these positions of `_numbers(call)`."""
    positions = count()

    def change(leaf: Any) -> Any:
        if isinstance(leaf, TensorSpec):
            return replace(leaf, shape=tuple(values.get(next(positions), size) for size in leaf.shape))
        return values.get(next(positions), leaf) if type(leaf) is int else leaf

    return _mapped(call, change)


def _with_argument(call: Call, old: Any, new: Any) -> Call:
    args = tuple(new if value is old else value for value in call.args)
    return Call(call.api, args, {name: new if value is old else value for name, value in call.kwargs.items()})


def _mapped(call: Call, change: Callable[[Any], Any]) -> Call:
    args = mapped(call.args, change)
    return Call(call.api, args, {name: mapped(value, change) for name, value in call.kwargs.items()})
