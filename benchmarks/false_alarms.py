"""False alarms and slowdowns caught on real reruns, beside Megatron-LM's rule and MindSpeed's.

Each pair is a run and its rerun at one commit. A slowdown is the rerun with every step 10% longer.
"""

import math
import random
from collections.abc import Callable, Sequence
from statistics import fmean, median

from _reruns import Times, log_ratios, rerun_pairs, speed
from harness import Row, report

from pytest_fluxperf.cases.schema import DEFAULT_TOLERANCES
from pytest_fluxperf.gate.checks import check_figure, check_left_out_time

SLOWDOWN = 1.1
NIGHTS = 200_000


def fails(measured: float, baseline: float) -> bool:
    return not check_figure("", measured, baseline, DEFAULT_TOLERANCES["throughput"], "throughput", "higher").passed


def is_red(baseline: Times, run: Times) -> bool:
    """Judge a run as the gate does: by its throughput, and by the time that the throughput leaves out."""
    old, new = speed(baseline), speed(run)
    left_out = check_left_out_time(new, old.left_out_seconds, DEFAULT_TOLERANCES["throughput"])
    return fails(new.throughput, old.throughput) or not left_out.passed


RULES: dict[str, Callable[[Times, Times], bool]] = {
    "fluxperf": is_red,
    "Megatron": lambda baseline, run: median(run[29:45]) > 1.05 * median(baseline[29:45]),
    "MindSpeed": lambda baseline, run: fmean(run[5:]) > 1.05 * fmean(baseline[5:]),
}


def red_nights(noise: Sequence[float], slowdown: float) -> float:
    """Three baseline runs. A night's first run that passes ends it, and otherwise the majority of three decides."""
    chance, red = random.Random(0), 0
    for _ in range(NIGHTS):
        baseline = median(chance.choices(noise, k=3))
        first, *further = (fails(drawn / slowdown, baseline) for drawn in chance.choices(noise, k=3))
        red += first and any(further)
    return red / NIGHTS


def main() -> None:
    pairs, rows = rerun_pairs(), []
    for what, factor, better in (("false alarms", 1.0, min), ("10% slowdowns caught", SLOWDOWN, max)):
        counts = {name: sum(rule(a, [time * factor for time in b]) for a, b in pairs) for name, rule in RULES.items()}
        ours = counts.pop("fluxperf")
        beside = ", ".join(f"{name} {count}" for name, count in counts.items())
        met = better(ours, *counts.values()) == ours
        rows.append(Row(f"single runs: {what}", f"{ours} of {len(pairs)}", beside, "as good as both", met))
    # One run's noise is that of a pair over the root of 2, in either direction.
    ratios = [ratio / math.sqrt(2) for ratio in log_ratios(pairs)]
    noise = [math.exp(sign * ratio) for ratio in ratios for sign in (1, -1)]
    alarms, caught = red_nights(noise, 1.0), red_nights(noise, SLOWDOWN)
    rows.append(Row("nights: false alarms", f"{alarms:.2%}", "", "at most 0.5%", alarms <= 0.005))
    rows.append(Row("nights: 10% slowdowns caught", f"{caught:.2%}", "", "at least 95%", caught >= 0.95))
    report(rows)


if __name__ == "__main__":
    main()
