"""How well changes are found in a case's history, beside Apache Otava."""

import json
import math
import random
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import mean, median
from typing import Any

from _reruns import log_ratios, rerun_pairs
from harness import Row, peer_programs, real_data, report

from pytest_fluxperf.report.history.change_points import change_points
from pytest_fluxperf.report.history.drift import with_drifts

HISTORY = 30
OTAVA_ONE_IN = 10
"""Otava takes far longer, so it gets only the first of the same trials."""
NEAR = 5
"""Two points this close are one change."""

Points = list[tuple[int, bool]]
"""Each change's index, and whether it is a fall."""
Detector = Callable[[Sequence[Sequence[float]]], list[Points]]

_OTAVA = """
import json, sys, warnings
from otava.analysis import compute_change_points
warnings.simplefilter("ignore")
found = (compute_change_points(values, 50, float(sys.argv[1]), 0.0)[0] for values in json.load(sys.stdin))
print(json.dumps([[(int(p.index), bool(p.stats.mean_2 < p.stats.mean_1)) for p in points] for points in found]))
"""


def ours(histories: Sequence[Sequence[float]]) -> list[Points]:
    return [[(point.index, point.after < point.before) for point in change_points(values)] for values in histories]


def otava(p_value: float, histories: Sequence[Sequence[float]]) -> list[Points]:
    command = [peer_programs("apache-otava==0.8.0") / "python", "-c", _OTAVA, str(p_value)]
    answer = subprocess.run(command, input=json.dumps(histories), stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(answer.stdout)


def untuned_noise() -> list[float]:
    """Return noise of the real reruns' median size. The thresholds were tuned on their shape, so it has another one."""
    generator = random.Random(0)
    # This is Student's t with 3 degrees of freedom.
    drawn = [generator.gauss(0, 1) / math.sqrt(generator.gammavariate(1.5, 1)) for _ in range(10_000)]
    # A pair's difference holds the noise of two runs.
    size = median(map(abs, log_ratios(rerun_pairs()))) / math.sqrt(2)
    scale = size / median(map(abs, drawn))
    return [one * scale for one in drawn]


def simulated(noise: Sequence[float], trials: int, nights: int, level: Callable[[int], float]) -> list[list[float]]:
    """`level` takes the count of nights since the history, from 1."""
    draw = random.Random(nights).choice
    levels = [1.0] * HISTORY + [level(night) for night in range(1, nights + 1)]
    return [[one * math.exp(draw(noise) * draw((-1, 1))) for one in levels] for _ in range(trials)]


def mornings(detect: Detector, trials: Sequence[Sequence[float]]) -> list[list[Points]]:
    """For each trial, what is reported at the end of the history and on each morning after it."""
    ends = range(HISTORY, len(trials[0]) + 1)
    answers = iter(detect([values[:end] for values in trials for end in ends]))
    return [[next(answers) for _ in ends] for _ in trials]


def found(detect: Detector, trials: Sequence[Sequence[float]]) -> tuple[float, float]:
    """The share of trials in which the fall was found, and after how many nights in the median."""

    def wait(reports: Sequence[Points]) -> float:
        shown = [any(fell and index >= HISTORY - NEAR for index, fell in points) for points in reports]
        # A fall that was reported before it happened is a miss.
        return shown.index(True) if any(shown) and not shown[0] else math.inf

    waits = [wait(reports) for reports in mornings(detect, trials)]
    return mean(wait < math.inf for wait in waits), median(waits)


def nights_to_a_false_alarm(detect: Detector, trials: Sequence[Sequence[float]]) -> float:
    """Every point counts once, if only for one morning."""
    alarms = 0
    for first, *later in mornings(detect, trials):
        known = list(first)
        for index, fell in (point for points in later for point in points):
            if not any(abs(index - other) <= NEAR and fell == way for other, way in known):
                alarms += 1
                known.append((index, fell))
    return sum(len(values) - HISTORY for values in trials) / max(alarms, 1)


def agreement(detect: Detector) -> float:
    """The mean F1 against the people who marked the Turing Change Point Dataset's series."""
    folder, scores = real_data() / "history", []
    for name, marks in json.loads((folder / "tcpd_annotations.json").read_text()).items():
        (points,) = detect([json.loads((folder / f"tcpd_{name}.json").read_text())["series"][0]["raw"]])
        # The start counts as a change for everyone, so that a series with none can be scored.
        claimed, truths = {0, *(index for index, _ in points)}, [{0, *one} for one in marks.values()]
        precision = _matched(set().union(*truths), claimed) / len(claimed)
        recall = mean(_matched(truth, claimed) / len(truth) for truth in truths)
        scores.append(2 * precision * recall / (precision + recall))
    return mean(scores)


def _matched(truth: set[int], claimed: set[int]) -> int:
    left = set(claimed)
    for index in sorted(truth):
        left -= set(sorted((one for one in left if abs(one - index) <= NEAR), key=lambda one: abs(one - index))[:1])
    return len(claimed) - len(left)


def growth(noise: Sequence[float], step_chance: float) -> float:
    """Return the CPU time for histories of 3,650 nights, divided by the time for histories of 365."""
    generator = random.Random(0)

    def seconds(nights: int, count: int) -> float:
        total = 0.0
        for _ in range(count):
            level, values = 1.0, []
            for _ in range(nights):
                level *= generator.choice((0.95, 1.05)) if generator.random() < step_chance else 1
                values.append(level * math.exp(generator.choice(noise) * generator.choice((-1, 1))))
            start = time.process_time()
            list(with_drifts(values, change_points(values)))
            total += time.process_time() - start
        return total / count

    # The two lengths take turns, so that a busy host slows both.
    pairs = [(seconds(3650, 1), seconds(365, 10)) for _ in range(20)]
    return sum(long for long, _ in pairs) / sum(short for _, short in pairs)


def rows() -> Iterator[Row]:
    peers = [partial(otava, p_value) for p_value in (0.001, 0.01)]

    def cells(measure: Callable, trials: Sequence[Sequence[float]], form: str) -> tuple[Any, str, str]:
        own = measure(ours, trials)
        strict, lax = (form.format(measure(peer, trials[: len(trials) // OTAVA_ONE_IN])) for peer in peers)
        return own, form.format(own), f"Otava: {strict}; at p=0.01: {lax}"

    noise = untuned_noise()
    finding = "{0[0]:.0%}, night {0[1]:g}"
    own, *shown = cells(found, simulated(noise, 2000, 10, lambda night: 0.97), finding)
    yield Row("3% step, found in 10 nights", *shown, ">= 90%", own[0] >= 0.9)
    own, *shown = cells(nights_to_a_false_alarm, simulated(noise, 400, 60, lambda night: 1.0), "{:.0f}")
    yield Row("quiet nights to a false alarm", *shown, ">= 200", own >= 200)
    own, *shown = cells(found, simulated(noise, 200, 34, lambda night: 1 - night / 700), finding)
    yield Row("1% a week, found before it is 5%", *shown, ">= 90%", own[0] >= 0.9)
    _, *shown = cells(found, simulated([1.4 * one for one in noise], 500, 10, lambda night: 0.97), "{0[0]:.0%}")
    yield Row("3% step, with 1.4 times the noise", *shown)
    noisier = simulated([3 * one for one in noise], 100, 60, lambda night: 1.0)
    _, *shown = cells(nights_to_a_false_alarm, noisier, "{:.0f}")
    yield Row("nights to a false alarm, with 3 times the noise", *shown)
    _, *shown = cells(lambda detect, _: agreement(detect), (), "{:.2f}")
    yield Row("F1 on six marked series", *shown)
    for what, step_chance in (("quiet", 0.0), ("a step every 200 nights", 1 / 200)):
        ratio = growth(noise, step_chance)
        yield Row(f"time for ten times the nights, {what}", f"{ratio:.1f}x", "365 nights", "<= 15x", ratio <= 15)


if __name__ == "__main__":
    report(rows())
