"""Works out throughput: the samples in the window over their time, without the warm-up and a few stalls."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from pytest_fluxperf.metrics.readings import Series

_WARM = 1.1
_LONGEST_WARM_UP = 10
_STALL = 1.25
# One step in this many may be set aside, up to a limit.
_STALL_SHARE = 12
_MOST_STALLS = 8
_LONG_STALL = 2.5
_MOST_LONG_STALLS = 3
# In an entry that stands for many steps, one stall looks the same as many slow steps. It is taken for one stall up to
# this share of the run's time.
_LONGEST_UNSEEN_STALL = 0.5


@dataclass(frozen=True)
class Speed:
    throughput: float
    step_seconds: float
    window: tuple[int, int]
    """The first and last step that were measured."""
    set_aside: tuple[int, ...] = ()
    """The stalls that were left out, by step."""
    usual_seconds: float = 0.0
    """How long the window and the warm-up would have taken at this speed."""
    left_out_seconds: float = 0.0
    """How much longer they took, not counting the first step, one more slow step of the warm-up, and one stall."""


def speed_of(
    seconds: Series,
    samples_per_step: float,
    window: tuple[int, int] | None = None,
    samples: Series | None = None,
    resolution: float = 0.0,
) -> Speed | None:
    """Return the speed of a run, or None if no step in the window has a time.

    An entry of `seconds` stands for all the steps since the entry before it.
    """
    steps, times = seconds.steps, seconds.values
    if not steps:
        return None
    counts = [1, *(step - before for before, step in pairwise(steps))]
    # How far an entry can be off through the clock's tick alone.
    slack = [resolution / count for count in counts] if resolution else [0.0] * len(counts)
    if window:
        entries = range(bisect_left(steps, window[0]), min(bisect_left(steps, window[1]) + 1, len(steps)))
        for edge in {*entries[:1], *entries[-1:]}:
            counts[edge] = max(min(steps[edge], window[1]) - max(steps[edge] - counts[edge] + 1, window[0]) + 1, 0)
    else:
        entries = range(_warm_up(times, slack), len(steps))
    if not entries:
        return None
    stalls = _stalls(seconds, entries, slack)
    kept = [entry for entry in entries if entry not in stalls]
    time = math.fsum(times[entry] * counts[entry] for entry in kept)
    if not time > 0:
        return None
    count = sum(counts[entry] for entry in kept)
    total = count * samples_per_step
    if samples:
        # A step that does not say takes the count of the next that does.
        last = len(samples) - 1
        total = math.fsum(
            samples.values[min(bisect_left(samples.steps, steps[entry]), last)] * counts[entry] for entry in kept
        )
    left_out = [range(0) if window else range(1, entries.start), stalls]
    usual_seconds = time / count * (count + sum(counts[entry] for group in left_out for entry in group))
    left_out_seconds = 0.0
    for group in filter(None, left_out):
        delays = sorted((max(times[e] - slack[e] - time / count, 0) * counts[e], counts[e]) for e in group)
        longest, its_steps = delays[-1]
        forgiven = longest if its_steps == 1 or resolution else min(longest, usual_seconds * _LONGEST_UNSEEN_STALL)
        left_out_seconds += math.fsum(delay for delay, _ in delays) - forgiven
    first = steps[entries[0]] - counts[entries[0]] + 1
    span = (max(first, window[0]), min(steps[entries[-1]], window[1])) if window else (first, steps[-1])
    set_aside = tuple(sorted(steps[entry] for entry in stalls))
    return Speed(total / time, time / count, span, set_aside, usual_seconds, left_out_seconds)


def mean_rate(rates: Sequence[float], samples_per_step: float, window: tuple[int, int] | None) -> Speed | None:
    """Return the shell scripts' figure: the mean of the printed rates, by default of readings 100 to 399."""
    first, last = window or (100, 399)
    chosen = rates[max(first, 1) - 1 : last]
    rate = math.fsum(chosen) / len(chosen) if chosen else 0.0
    return Speed(rate * samples_per_step, 1 / rate, (first, first + len(chosen) - 1)) if rate > 0 else None


def _warm_up(times: Sequence[float], slack: Sequence[float]) -> int:
    """Return how many entries are warm-up: the first, and those after it until the steps have settled."""
    longest = min(max(_LONGEST_WARM_UP, len(times) // 10), len(times) // 2)
    settled = median(times[len(times) // 2 :]) * _WARM
    warm_up = min(1, longest)
    for entry in range(1, longest):
        # A quick step or two may fall inside the warm-up. A slow one after more than that is a stall.
        if entry - warm_up > 2:
            break
        if times[entry] > settled + slack[entry]:
            warm_up = entry + 1
    return warm_up


def _stalls(seconds: Series, entries: range, slack: Sequence[float]) -> set[int]:
    """Return the few slowest entries. Slow steps that recur are part of the run's speed, and are not returned."""
    steps, times = seconds.steps, seconds.values
    if len(entries) < 4:
        return set()
    usual = median(times[entries.start : entries.stop])

    def slower(factor: float, among: Iterable[int]) -> list[int]:
        return [entry for entry in among if times[entry] > usual * factor + slack[entry]]

    slow = slower(_STALL, entries)
    recurring = _at_a_fixed_interval([steps[entry] for entry in slower(1.5, slow)])
    slowest = sorted((entry for entry in slow if steps[entry] not in recurring), key=times.__getitem__, reverse=True)
    # In a short run a fixed interval cannot show, so a second stall counts as recurring.
    allowed = min(len(entries) // _STALL_SHARE, _MOST_STALLS) if len(entries) >= 3 * _STALL_SHARE else 1
    # Long stalls count as recurring even at no fixed interval, once there are more than a few.
    long = slower(_LONG_STALL, slowest)
    return set(slowest[: min(allowed, _MOST_LONG_STALLS) if len(long) > _MOST_LONG_STALLS else allowed])


def _at_a_fixed_interval(steps: Sequence[int]) -> set[int]:
    """Return the slow steps that repeat at a fixed interval at least three times, such as every tenth step.

    Noise may put other slow steps between them.
    """
    distances = Counter(b - a for index, a in enumerate(steps) for b in steps[index + 1 : index + 4] if b - a > 2)
    known = set(steps)
    for gap, _ in distances.most_common(3):
        rows = [(a, a + gap, a + 2 * gap) for a in steps if a + gap in known and a + 2 * gap in known]
        if len(regular := {step for row in rows for step in row}) * 2 > len(steps):
            return regular
    return set()
