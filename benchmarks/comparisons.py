"""How small a slowdown a comparison finds, how often it is wrong, and how many rounds it takes.

The peer alternates whole runs for the same device time, and is judged by asv's own code. All measurements are kept, so
the benchmark can be stopped and resumed. It takes about an hour.
"""

import json
import math
import random
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median, stdev
from typing import Any

from _rounds import CASE, TRAINING, kept, recorded_rounds
from harness import PYTEST, Row, peer_programs, project, report

from pytest_fluxperf.cases.loader import Loader
from pytest_fluxperf.devices.pool import PoolRequest, choose_pool
from pytest_fluxperf.gate.comparing.sequential import Decision, decide
from pytest_fluxperf.launch.local import LocalExecutor
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.runner.lease_runner import RunControl, hold_lease
from pytest_fluxperf.runner.variant import Variant

COMPARISONS = 8
RESAMPLINGS = 20_000
# asv asks for a significant difference, and for a ratio beyond its `factor`. That is 1.1 unless the user sets it.
ASV = """
import json, sys
from asv._stats import is_different
from asv_runner.statistics import compute_stats
verdicts = []
for old, new, factor in json.load(sys.stdin):
    (before, old_stats), (after, new_stats) = compute_stats(old, 1), compute_stats(new, 1)
    verdicts.append(bool(after > before * factor and is_different(old, new, old_stats, new_stats)))
print(json.dumps(verdicts))
"""


def pytest_in(root: Path, *arguments: str) -> dict[str, Any]:
    subprocess.run([*PYTEST, "--cpus", "1", "--fluxperf-output=out", *arguments], cwd=root, capture_output=True)
    return json.loads((root / "out" / "results.json").read_text())["cases"][0]


def compare(slowdown: float, _: int) -> dict[str, Any]:
    """Compare a working tree that has this slowdown with its last commit, as a pull request's job does."""
    with project({**CASE, "command": ["python", "train.py"]}) as root:
        script = Path(shutil.copy(TRAINING, root / "cases" / "train.py"))
        identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
        for arguments in (["init"], ["add", "-A"], [*identity, "commit", "-m", "Train"]):
            subprocess.run(["git", *arguments], cwd=root, check=True, capture_output=True)
        script.write_text(script.read_text().replace('"SLOWDOWN", "0"', f'"SLOWDOWN", "{slowdown}"'))
        result = pytest_in(root, "--fluxperf-against", "HEAD")
    return {"failures": result["failures"], **result["comparison"]}


def alternate(slowdown: float, comparisons: list[dict[str, Any]], number: int) -> list[list[float]]:
    """Return the step times of whole runs without the slowdown and with it, made in turn for a comparison's time."""
    executor, times = LocalExecutor(choose_pool(PoolRequest("cpu", count=1)), patience=0), [[], []]
    with project(CASE) as root:
        (case,) = Loader("cpu").load(root / "cases" / "cases.yaml")
        with hold_lease(executor, Observer(), case) as runner:
            deadline = time.monotonic() + comparisons[number]["seconds"]
            while time.monotonic() < deadline:
                for side in (0, 1) if len(times[0]) % 2 else (1, 0):
                    variant = Variant(case, {}, root).instrumented(SLOWDOWN=str(slowdown * side))
                    speed = runner.run(variant, Path(tempfile.mkdtemp(dir=root)), RunControl()).measurement.speed
                    times[side].append(speed.step_seconds)
    return times


def slower_by_asv(pairs: list[list[list[float]]], factor: float) -> int:
    python, given = peer_programs("asv==0.6.6") / "python", json.dumps([[*pair, factor] for pair in pairs])
    return sum(json.loads(subprocess.check_output([python, "-c", ASV], input=given, text=True)))


def live(slowdown: float, count: int) -> tuple[list[dict[str, Any]], list[list[list[float]]]]:
    comparisons = kept(f"comparisons-{slowdown}", count, partial(compare, slowdown))
    return comparisons, kept(f"alternation-{slowdown}", count, partial(alternate, slowdown, comparisons))


def resampled(values: list[float], slowdown: float, resolve: float, budget: int) -> list[tuple[Decision, int]]:
    """Return the decisions of comparisons whose rounds are drawn from recorded ones, each with its number of rounds.

    Both sides ran the same code, so which of them is called ours is drawn too.
    """
    generator, outcomes = random.Random(0), []
    for _ in range(RESAMPLINGS):
        drawn: list[float] = []
        while (decision := decide(drawn, resolve)).verdict == "undecided" and len(drawn) < budget:
            drawn.append(generator.choice(values) * generator.choice((-1, 1)) + math.log1p(-slowdown))
        outcomes.append((decision, len(drawn)))
    return outcomes


def resampled_by_asv(pairs: list[list[list[float]]], slowdown: float, resolve: float, runs: int) -> float:
    """Return how often asv's rule says slower, with so many runs of each side drawn from the alternations."""
    generator, drawn = random.Random(0), []
    # Runs that followed each other stay together, since they shared the state of the host.
    rounds = [pair for old, new in pairs for pair in zip(old, new, strict=True)]
    for _ in range(2000):
        old, new = zip(*(generator.sample(pair, 2) for pair in generator.choices(rounds, k=runs)), strict=True)
        drawn.append([old, [seconds / (1 - slowdown) for seconds in new]])
    return slower_by_asv(drawn, 1 + resolve / 2) / len(drawn)


def rows() -> Iterator[Row]:
    same, same_runs = live(0, COMPARISONS)
    red, rounds = sum(bool(one["failures"]) for one in same), median(one["rounds"] for one in same)
    ours = f"{red} red of {len(same)}, median {rounds:g} rounds in {median(one['seconds'] for one in same):.0f} s"
    beside = f"asv's rule: {slower_by_asv(same_runs, 1.01)} red"
    yield Row("live, the same code", ours, beside, "0 red, at most 6 rounds", not red and rounds <= 6)

    slow, slow_runs = live(0.03, COMPARISONS)
    caught = sum(one["failures"] == ["throughput"] for one in slow)
    ours = f"{caught} of {len(slow)} caught, median {median(one['rounds'] for one in slow):g} rounds"
    yield Row("live, 3% slower", ours, f"asv's rule: {slower_by_asv(slow_runs, 1.01)}", "all", caught == len(slow))

    values = recorded_rounds("report")
    noise = stdev(math.log(a / b) for old, new in same_runs for a, b in zip(old, new, strict=True))
    yield Row(f"noise of {len(values)} rounds", f"{stdev(values):.2%}", f"whole runs: {noise:.1%}")
    for resolve, budget, most_alarms, least_caught in ((0.02, 20, 0.001, 0.95), (0.01, 40, 0.005, 0.9)):
        for slowdown in (0, resolve):
            outcomes = resampled(values, slowdown, resolve, budget)
            share = sum(decision.verdict == "slower" for decision, _ in outcomes) / len(outcomes)
            rounds = median(count for _, count in outcomes)
            # A comparison also runs each side once alone.
            peer = resampled_by_asv(same_runs, slowdown, resolve, round(rounds) + 1)
            what = f"resampled, P = {resolve:.0%}: " + ("slowdowns of P caught" if slowdown else "false alarms")
            target, met = (
                (f">= {least_caught:.0%}", share >= least_caught)
                if slowdown
                else (f"<= {most_alarms:.1%}", share <= most_alarms)
            )
            yield Row(what, f"{share:.3%}, median {rounds:g} rounds", f"asv's rule: {peer:.2%}", target, met)

    large, large_runs = live(0.2, 2)
    most = max(one["rounds"] for one in large)
    met = most <= 3 and all(one["verdict"] == "slower" for one in large)
    beside = f"asv's rule: {slower_by_asv(large_runs, 1.01)} of {len(large)} caught"
    yield Row("live, 20% slower", f"decided in at most {most} rounds, {len(large)} times", beside, "3 rounds", met)


if __name__ == "__main__":
    report(rows())
