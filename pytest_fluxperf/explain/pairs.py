"""Matches the events of one step in two traces, and gives the distance within each pair."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from pytest_fluxperf.explain.model import Event

_Key = tuple[str, str | None, str, int]
_GRADIENTS = ("gradient", "weight gradient")
# Some gradients are zero but for rounding, such as that of the keys' bias. They are measured against this share of a
# typical gradient.
_SMALL_GRADIENT = 0.1


@dataclass(frozen=True, eq=False)
class Pair:
    before: Event
    after: Event | None
    """None if a gradient is no longer computed."""
    distance: float
    callers: tuple[Event, ...]
    """The exits of the calls that this event is a part of, from the innermost."""


def pairs_of(before: Sequence[Event], after: Sequence[Event]) -> list[Pair]:
    """Return a pair for each event of `before` that can be compared. The initial weights come first."""
    candidates: dict[_Key, list[Event]] = defaultdict(list)
    for event in after:
        candidates[_key(event)].append(event)
    # A stored trace may have been made smaller, so an absent event says something only where its like are present.
    present = {(event.kind, event.passes) for event in after}
    modules = {event.module for event in after}
    least = {kind: _SMALL_GRADIENT * _typical_rms(before, kind) for kind in _GRADIENTS}
    callers, pairs = _callers(before), list[Pair]()
    seen: Counter[_Key] = Counter()
    for index, event in enumerate(before):
        others, place = candidates[_key(event)], seen[_key(event)]
        seen[_key(event)] += 1
        if event.kind == "all updates" and any(pair.distance for pair in pairs):
            event, others = _size_alone(event), list(map(_size_alone, others))
        if place < len(others):
            other, distance = others[place], _distance(event, others[place], least.get(event.kind, 0.0))
            if distance and event.kind == "gradient":
                # Autograd may work through one module's nodes in another order.
                distances = (_distance(event, one, least[event.kind]) for one in others[max(place - 8, 0) : place + 8])
                distance = min(one for one in distances if one is not None)
            if distance is not None:
                pairs.append(Pair(before[index], other, distance, callers[index]))
        elif event.kind in _GRADIENTS and (event.kind, event.passes) in present and event.module in modules:
            pairs.append(Pair(event, None, float(any(one.rms for one in event.fingerprints)), ()))
    return sorted(pairs, key=lambda pair: pair.before.kind not in ("weights", "kept weights"))


def _key(event: Event) -> _Key:
    return event.kind, event.module, event.weight, event.passes


def _typical_rms(events: Sequence[Event], kind: str) -> float:
    sizes = [one.rms for event in events if event.kind == kind for one in event.fingerprints if one.is_finite]
    return median(list(filter(None, sizes)) or [0.0])


def _distance(before: Event, after: Event, least_rms: float) -> float | None:
    """Return the largest distance between the events' tensors, or None if no two of them can be compared."""
    fewer, more = sorted((before.fingerprints, after.fingerprints), key=len)
    # A module that has gained an argument or a result may have it in any place.
    choices = [(other,) for other in more] if len(fewer) == len(more) else [more] * len(fewer)
    distances = (
        min((one.distance(other, least_rms) for other in others if one.is_finite and other.is_finite), default=None)
        for one, others in zip(fewer, choices, strict=True)
    )
    return max((distance for distance in distances if distance is not None), default=None)


def _size_alone(event: Event) -> Event:
    """Leave out the direction. Adam turns a gradient that is zero but for rounding into a full step of either sign."""
    return event._replace(fingerprints=tuple(one._replace(first=0.0, second=0.0) for one in event.fingerprints))


def _callers(events: Sequence[Event]) -> list[tuple[Event, ...]]:
    """Return, for each event, the exits of the calls around it. Those of a batch are the next loss."""
    found: list[tuple[Event, ...]] = []
    exits: tuple[Event, ...] = ()
    latest: tuple[Event, ...] = ()
    loss: tuple[Event, ...] = ()
    for event in reversed(events):
        found.append({"batch": loss, "inputs": latest}.get(event.kind, exits))
        if event.kind == "exit":
            exits = (event, *exits)
        elif event.kind == "enter":
            latest, exits = exits, exits[1:]
        elif event.kind == "loss":
            loss = (event,)
    return found[::-1]
