"""What watching costs a training, and how a run of a million steps compares with one of 100,000."""

import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean, median

import psutil
from harness import PYTEST, Row, project, report, timed

# WORK takes 20 ms, and each step has a line in the log.
TRAINING = """
import sys, time
from pytest_fluxperf.probe import Probe
probe = Probe()
for step in range(int(sys.argv[1])):
    WORK
    loss = 1 / (1 + step)
    probe.step(loss=loss)
    print(f"step {step} loss {loss}")
"""
# A fixed amount of CPU time, and not of arithmetic, whose speed drifts by far more than 1% on a shared host.
BUSY = "end = time.thread_time() + 0.02\n    while time.thread_time() < end: sum(range(1000))"
LONG = """
import json, math, os, sys
with open(os.environ["FLUXPERF_STEPS"], "w") as file:
    for step in range(1, int(sys.argv[1]) + 1):
        seconds, loss = 0.1 + math.sin(step) / 1000, 1 + 9 / (1 + step / 1000) + math.cos(step) / 100
        print(json.dumps({"step": step, "seconds": seconds, "loss": loss}), file=file)
"""
ROUNDS = 12


def case(script: str, steps: int) -> dict[str, object]:
    return {"network": "net", "command": [sys.executable, "-c", script, str(steps)], "steps": steps}


def step_seconds(steps_file: Path) -> float:
    return fmean([json.loads(line)["seconds"] for line in steps_file.read_text().splitlines()][10:])


def slowdown() -> Row:
    """Runs take turns, and each is set beside its neighbour."""
    ratios = []
    with project(case(TRAINING.replace("WORK", BUSY), 100)) as root:
        folder = root / "out/net_bs1_fp32_1p"
        for number in range(ROUNDS):
            timed([*PYTEST, "--update-baselines", "--fluxperf-output=out"], root)
            timed([folder / "repro.sh", root / f"by-hand-{number}"], root)
            ratios.append(step_seconds(folder / "steps.jsonl") / step_seconds(root / f"by-hand-{number}/steps.jsonl"))
    ratio = median(ratios)
    return Row("step time under fluxperf", f"{ratio - 1:+.1%}", "the same command by hand", "within 1%", ratio <= 1.01)


def watching() -> Row:
    """pytest and the supervisor together, in the middle of a gated run of 50 steps a second."""
    script = TRAINING.replace("WORK", "time.sleep(0.02)")
    with project(case(script, 1000)) as root:
        timed([*PYTEST, "--update-baselines"], root)
        pytest = psutil.Popen([*PYTEST, "--fluxperf-confirm=0"], cwd=root, stdout=subprocess.DEVNULL)
        time.sleep(5)
        watchers = [pytest, *pytest.children()]
        before = sum(sum(process.cpu_times()[:2]) for process in watchers)
        time.sleep(12)
        share = (sum(sum(process.cpu_times()[:2]) for process in watchers) - before) / 12
        pytest.wait()
    return Row("watching 50 steps a second", f"{share:.2%} of a core", "", "under 1%", share < 0.01)


def long_run(steps: int) -> tuple[float, int, int]:
    with project(case(LONG, steps)) as root:
        timed([*PYTEST, "--update-baselines"], root)
        seconds = timed([*PYTEST, "--fluxperf-output=out"], root)
        (baseline,) = root.glob("baselines/*/*")
        return seconds, baseline.stat().st_size, (root / "out/report.html").stat().st_size


def scaling() -> list[Row]:
    short, long = long_run(100_000), long_run(1_000_000)
    growth = long[0] / short[0]
    rows = [
        Row("a million steps", f"{long[0]:.1f}s, {growth:.1f}x", f"100,000: {short[0]:.1f}s", "linear", growth <= 11)
    ]
    for what, ours, beside in zip(("baseline", "report"), long[1:], short[1:], strict=True):
        # The step numbers themselves have one more digit.
        met = ours <= beside + 1000
        rows.append(Row(f"its {what}", f"{ours / 1000:.1f} kB", f"100,000: {beside / 1000:.1f} kB", "no larger", met))
    return rows


if __name__ == "__main__":
    report([slowdown(), watching(), *scaling()])
