"""Finds what has grown between the times of two traces, beyond their noise and beyond a change in the whole host."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import add
from statistics import median
from typing import NamedTuple

from pytest_fluxperf.explain.model import RankTime, Row, Stored, Timing, model_of, module_around, path_of, rows_cut_to
from pytest_fluxperf.instrument.tracing.timeline import COMMUNICATION, DATA_LOADING, HOST_CODE

PHASES = (DATA_LOADING, "forward", "backward", "optimizer", COMMUNICATION, HOST_CODE)
# Growth counts from this share of a step. New calls are a sure sign, so they count from less.
_LEAST_GROWTH, _LEAST_GROWTH_WITH_CALLS = 0.02, 0.005
# With the same calls, an operator must also be this much slower than the rest: on the host, and on a device.
_LEAST_SLOWING = {False: 0.3, True: 0.05}
_SLOWER_THROUGHOUT = 1.1
_LEAST_LAG = 0.1

_Place = tuple[str, str | None]
"""A phase and a module."""
_GROUPINGS: tuple[Callable[[str, str | None], object], ...] = (
    lambda phase, module: None,
    lambda phase, module: phase,
    lambda phase, module: (phase, module and re.sub(r"\d+", "*", module)),
    lambda phase, module: (phase, module),
)


class Growth(Stored):
    name: str
    """An operator, `data loading`, `host code`, `compiled code` or `communication`."""
    seconds_before: float
    seconds_after: float
    calls_before: float
    calls_after: float
    seconds: float = 0.0
    """What it adds to a step. A change in the whole host is taken out of this."""
    phase: str | None = None
    module: str | None = None
    model: str | None = None
    """Where most of the growth is. In the path, `*` stands for the number of any block."""


@dataclass(frozen=True)
class Slowing:
    grown: tuple[Growth, ...]
    seconds: float
    """By how much the traced step has become longer."""
    host: str | None
    host_seconds: float
    """How the host is slower throughout, and what that adds to a step."""
    straggler: int | None
    straggler_seconds: float
    recomputes: bool
    """Whether the backward pass has begun to repeat forward passes, or repeats many more."""
    split: dict[str, tuple[float, float]]


class _Sums(NamedTuple):
    """Some rows, added up on both sides."""

    before: float = 0.0
    after: float = 0.0
    calls_before: float = 0.0
    calls_after: float = 0.0
    doubt: float = 0.0

    def __add__(self, other: "_Sums") -> "_Sums":  # type: ignore[override]
        return _Sums(*map(add, self, other))

    @property
    def has_more_calls(self) -> bool:
        return self.calls_after > 1.05 * self.calls_before

    @property
    def has_same_calls(self) -> bool:
        return math.isclose(self.calls_before, self.calls_after, rel_tol=0.05)


def slowest_first(ranks: Iterable[RankTime]) -> tuple[RankTime, ...]:
    """Order the ranks. All wait for the slowest, so it is the one with the least time in communication."""
    ordered = sorted(ranks, key=lambda rank: rank.rank)
    slowest = min(ordered, key=lambda rank: rank.communication)
    # Rank 0 often does more than the others, so it stays first unless another is clearly slower.
    first = slowest if ordered[0].communication - slowest.communication > 0.02 * slowest.seconds else ordered[0]
    return first, *(rank for rank in ordered if rank is not first)


def slowing_between(before: Timing, after: Timing) -> Slowing:
    depth = min((timing.depth for timing in (before, after) if timing.depth is not None), default=None)
    old, new = (rows_cut_to(timing.rows, depth) for timing in (before, after))
    step, longer = before.ranks[0].seconds, after.ranks[0].seconds - before.ranks[0].seconds
    has_device = any(row.on_device for row in old) and any(row.on_device for row in new)
    on_host = _Clock(old, new, on_device=False)
    clock = _Clock(old, new, on_device=True) if has_device else on_host
    grown = list(clock.grown())
    if has_device:
        # The host waits for slower kernels, which is no fault of its own. It counts as far as the device is idle.
        idle = longer - (clock.total.after - clock.total.before)
        if idle > _LEAST_GROWTH * step:
            grown += [one.model_copy(update={"seconds": min(one.seconds, idle)}) for one in on_host.grown()]
    largest = {one.name: one for one in sorted(grown, key=lambda one: one.seconds)}
    grown = sorted(largest.values(), key=lambda one: -one.seconds)
    # What runs after a long pause or a large copy finds the caches cold, and is not to blame for that.
    grown = [
        one for one in grown if one.seconds > grown[0].seconds / (50 if one.calls_after > one.calls_before else 10)
    ]
    rest = longer - sum(one.seconds for one in grown)
    host = _slower_throughout(before, after, on_host, clock) if rest > max(0.05 * step, longer / 2) else None
    lag = _lag(after) - _lag(before, after.ranks[0].rank)
    has_straggler = min(lag, _lag(after)) > _LEAST_LAG * after.ranks[0].seconds
    splits = [_at_the_later_speed(_split(before, has_device), on_host, clock), _split(after, has_device)]
    return Slowing(
        grown=tuple(grown),
        seconds=longer,
        host=host,
        host_seconds=rest if host else 0.0,
        straggler=after.ranks[0].rank if has_straggler else None,
        straggler_seconds=_lag(after),
        recomputes=_recomputed_calls(new) > 1.5 * _recomputed_calls(old),
        split={phase: (splits[0][phase], splits[1][phase]) for phase in PHASES},
    )


class _Clock:
    """The rows of both traces on the host, or on the device."""

    def __init__(self, before: Sequence[Row], after: Sequence[Row], on_device: bool) -> None:
        self._on_device = on_device
        self._places: dict[str, dict[_Place, _Sums]] = defaultdict(lambda: defaultdict(_Sums))
        for is_after, rows in enumerate((before, after)):
            for name, phase, module, _, seconds, calls, doubt in (row for row in rows if row.on_device == on_device):
                # A loader that has worked ahead makes the first waits short, which must not hide the long ones.
                doubt = min(doubt, seconds / 2) if is_after and phase == DATA_LOADING else doubt
                sums = _Sums(0, seconds, 0, calls, doubt) if is_after else _Sums(seconds, 0, calls, 0, doubt)
                self._places[name][phase, module] += sums
        self.total = sum((sums for places in self._places.values() for sums in places.values()), _Sums())
        # Each operator counts once, so that a large one cannot decide.
        ratios = [
            math.log(sums.after / sums.before)
            for places in self._places.values()
            for phase, sums in _grouped(places, lambda phase, module: phase).items()
            if phase not in (COMMUNICATION, DATA_LOADING) and sums.has_same_calls
            if min(sums.before, sums.after) > 0.001 * self.total.before
        ]
        self.factor = math.exp(median(ratios)) if len(ratios) >= 3 else 1.0
        """How many times as long most operators take."""
        self._scatter = median(abs(ratio - math.log(self.factor)) for ratio in ratios) if len(ratios) >= 3 else 0.0

    def grown(self) -> Iterator[Growth]:
        for name, places in self._places.items():
            whole = sum(places.values(), _Sums())
            # Growth in one module may be lost in the noise of all the others, and growth in all of them in each one's.
            seconds = max(self._growth(_grouped(places, key).values()) for key in _GROUPINGS)
            if seconds and whole.after > whole.before * min(self.factor, 1.0):
                phase, module = self._place_of(places, seconds)
                yield Growth(
                    name=name,
                    seconds_before=whole.before,
                    seconds_after=whole.after,
                    calls_before=round(whole.calls_before, 2),
                    calls_after=round(whole.calls_after, 2),
                    seconds=seconds,
                    phase=phase,
                    module=path_of(module),
                    model=model_of(module),
                )

    def _growth(self, groups: Collection[_Sums]) -> float:
        """Return the seconds by which the groups have grown beyond their noise, less those that have only moved."""
        grown = sum(self._excess(sums) for sums in groups if self._is_beyond_noise(sums))
        # A module may have a new name, for example.
        moved = sum(sums.before - sums.after for sums in groups if sums.after < sums.before * self.factor / 3)
        return grown - moved if grown > 2 * moved else 0.0

    def _place_of(self, places: dict[_Place, _Sums], seconds: float) -> tuple[str | None, str | None]:
        """Return the phase and the module that hold most of the growth, if there are such."""
        largest, left = [], 0.7 * seconds
        for place in sorted(places, key=lambda place: -self._excess(places[place])):
            if left > 0:
                largest.append(place)
                left -= self._excess(places[place])
        phases = _grouped({place: places[place] for place in largest}, lambda phase, module: phase)
        phase = max(phases, key=lambda one: self._excess(phases[one]))
        holds_most = self._excess(phases[phase]) > 0.6 * sum(map(self._excess, phases.values()))
        return str(phase) if holds_most else None, module_around([module for _, module in largest], any_block=True)

    def _excess(self, sums: _Sums) -> float:
        # A sleep or a wait is no shorter on a quicker host.
        return sums.after - sums.before * max(self.factor, 1.0)

    def _noise(self, sums: _Sums) -> float:
        # A host that is slower is not slower by the same factor for all operators.
        share = max(_LEAST_SLOWING[self._on_device], 4 * self._scatter) + math.log(max(self.factor, 1.0)) / 2
        return sums.before * max(self.factor, 1.0) * (share / 3 if sums.has_more_calls else share) + sums.doubt

    def _is_beyond_noise(self, sums: _Sums) -> bool:
        least = _LEAST_GROWTH_WITH_CALLS if sums.has_more_calls else _LEAST_GROWTH
        return self._excess(sums) > max(self._noise(sums), least * self.total.before * max(self.factor, 1.0))


def _grouped(places: dict[_Place, _Sums], key: Callable[[str, str | None], object]) -> dict[object, _Sums]:
    groups: dict[object, _Sums] = defaultdict(_Sums)
    for place, sums in places.items():
        groups[key(*place)] += sums
    return groups


def _slower_throughout(before: Timing, after: Timing, on_host: _Clock, clock: _Clock) -> str | None:
    old, new = (timing.ranks[0].waiting for timing in (before, after))
    if 1 - old > _SLOWER_THROUGHOUT * (1 - new):
        return f"other processes had the training's cores for {new:.0%} of the time, against {old:.0%}"
    for one, what in ((clock, "kernels" if clock is not on_host else "operators"), (on_host, "operators")):
        if one.factor > _SLOWER_THROUGHOUT:
            return f"most {what} take {one.factor:.2f} times as long"
    # The typical step leaves out all interruptions.
    old, new = on_host.total.before / before.ranks[0].seconds, on_host.total.after / after.ranks[0].seconds
    return "the training was interrupted all the time, in no one place" if old > _SLOWER_THROUGHOUT * new else None


def _recomputed_calls(rows: Iterable[Row]) -> float:
    return sum(row.calls for row in rows if row.phase == "recomputation")


def _lag(timing: Timing, rank: int | None = None) -> float:
    """Return how long the other ranks wait for this one in each step. By default it is the slowest."""
    own = next((one for one in timing.ranks if one.rank == rank), timing.ranks[0])
    others = [one.communication for one in timing.ranks if one is not own]
    return max(median(others) - own.communication, 0.0) if others else 0.0


def _split(timing: Timing, has_device: bool) -> dict[str, float]:
    """Return the seconds of each phase. With a device, the host's part is the time for which that device is idle."""
    split = dict.fromkeys(PHASES, 0.0)
    for row in timing.rows:
        if row.on_device == has_device:
            split[HOST_CODE if row.name == HOST_CODE else row.phase if row.phase in split else "backward"] += (
                row.seconds
            )
    if has_device:
        idle = max(timing.ranks[0].seconds - sum(split.values()), 0.0)
        loading = min(idle, sum(row.seconds for row in timing.rows if row.name == DATA_LOADING and not row.on_device))
        split[DATA_LOADING] += loading
        split[HOST_CODE] += idle - loading
    return split


def _at_the_later_speed(split: dict[str, float], on_host: _Clock, clock: _Clock) -> dict[str, float]:
    """Return the earlier trace's phases as the host of the later trace would have run them."""
    # These phases may be a sleep or a wait, which is no shorter on a quicker host.
    waits = {DATA_LOADING: on_host, HOST_CODE: on_host, COMMUNICATION: clock}
    return {
        phase: seconds * (max(waits[phase].factor, 1.0) if phase in waits else clock.factor)
        for phase, seconds in split.items()
    }
