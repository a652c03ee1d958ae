"""Real pairs of a run and its rerun at one commit, and the noise that they show."""

import json
import math
from collections.abc import Iterable, Sequence

from harness import real_data

from pytest_fluxperf.metrics.readings import Series
from pytest_fluxperf.metrics.speed import Speed, speed_of

Times = Sequence[float]


def rerun_pairs() -> list[tuple[Times, Times]]:
    lines = (real_data() / "series" / "rerun_pairs.jsonl").read_text().splitlines()
    return [(pair["first"], pair["second"]) for pair in map(json.loads, lines)]


def speed(times: Times) -> Speed:
    measured = speed_of(Series(range(1, len(times) + 1), times), 1)
    assert measured
    return measured


def throughput(times: Times) -> float:
    return speed(times).throughput


def log_ratios(pairs: Iterable[tuple[Times, Times]]) -> list[float]:
    """How far each rerun's throughput lies from its first run's."""
    return [math.log(throughput(second) / throughput(first)) for first, second in pairs]
