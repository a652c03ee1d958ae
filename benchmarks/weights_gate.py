"""The weights gate: its margins on healthy and on broken runs, and what the tracker costs.

The arguments choose among `cost`, `faults` and `reruns`. The Kontext runs are judged by the checked-in baselines.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import torch
from harness import PYTEST, REPOSITORY, Row, project, report

from pytest_fluxperf.instrument.weights import is_reported, tracker_for

ONE_DEVICE, TWO_DEVICES = "recipe_bs2_fp32_1p", "recipe_bs2_bf16_2p"
FAULTS = ("zero_rate", "doubled_rate", "dropped_condition", "frozen_block", "unshared_gradients")
LIBRARIES = (
    {},
    {"ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"},
    {"ONEDNN_MAX_CPU_ISA": "SSE41", "MKL_ENABLE_INSTRUCTIONS": "SSE4_2", "MKL_CBWR": "COMPATIBLE"},
)
KERNELS = ({}, {"ATEN_CPU_CAPABILITY": "avx2"}, {"ATEN_CPU_CAPABILITY": "default"})
INSTRUCTION_SETS = [*(a | b for a, b in product(LIBRARIES, KERNELS)), {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE"}]
Result = dict[str, Any]


def results(folder: Path, *arguments: str, **variables: str) -> list[Result]:
    with tempfile.TemporaryDirectory() as output:
        command = [*PYTEST, f"--fluxperf-output={output}", *arguments]
        subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, check=False)
        return json.loads(Path(output, "results.json").read_text())["cases"]


def kontext(case: str, **variables: str) -> list[Result]:
    return results(REPOSITORY, "cases/kontext.yaml", "-k", case, "--baseline-platform=cpu", **variables)


def margins(runs: Sequence[Result]) -> str:
    """Describe the largest change of the update's size, and of its direction, in these runs."""
    checks = [check for run in runs for check in run["checks"] if check["failure"] == "weights"]
    sizes = [check["measured"] / check["baseline"] - 1 for check in checks if check["metric"].endswith("_size")]
    turns = [check["measured"] for check in checks if check["metric"].endswith("_direction")]
    parts = [f"size {max(sizes, key=abs):+.2%}"] if sizes else []
    parts += [f"direction {max(turns):.1%}"] if turns else []
    return ", ".join(parts) or ", ".join(check["metric"] for check in checks if not check["passed"])


def fault_row(what: str, runs: Sequence[Result]) -> Row:
    loss = "the loss fails too" if any("loss" in run["failures"] for run in runs) else "the loss passes"
    return Row(what, margins(runs), loss, "fails as weights", all("weights" in run["failures"] for run in runs))


def healthy_row(what: str, runs: Sequence[Result]) -> Row:
    green = sum(run["outcome"] == "passed" and "direction" in margins([run]) for run in runs)
    return Row(
        what, f"{green} of {len(runs)} green; {margins(runs)}", "the limit: 15%", "all green", green == len(runs)
    )


def plain_cases() -> dict[str, Any]:
    script = str(REPOSITORY / "tests/weights/fine_tune.py")
    common = {"network": "plain", "steps": 20, "instrument": True, "tolerance": {"throughput": "off", "memory": "off"}}
    return {
        "cases": [
            {**common, "precision": "fp32", "command": ["python", script, "fp32"]},
            {**common, "precision": "bf16", "command": [script, "bf16"], "devices": 2, "launcher": "torchrun"},
        ]
    }


def faults() -> Iterator[Row]:
    planted = str(REPOSITORY / "tests/kontext/planted")
    with project(plain_cases()) as folder:
        results(folder, "--update-baselines")
        for fault in FAULTS:
            two = fault == "unshared_gradients"
            runs = kontext(TWO_DEVICES if two else ONE_DEVICE, FAULT=fault, PYTHONPATH=planted)
            yield fault_row(f"Kontext, {fault}", runs)
            yield fault_row(f"a plain script, {fault}", results(folder, "-k", "2p" if two else "1p", FAULT=fault))


def reruns() -> Iterator[Row]:
    for case in (ONE_DEVICE, TWO_DEVICES):
        runs = [run for variables in INSTRUCTION_SETS for run in kontext(case, **variables)]
        yield healthy_row(f"healthy reruns of Kontext's {case}", runs)
    with project(plain_cases()) as folder:
        results(folder, "--update-baselines")
        runs = [run for variables in INSTRUCTION_SETS for run in results(folder, **variables)]
    for precision in ("fp32", "bf16"):
        own = [run for run in runs if precision in run["id"]]
        yield healthy_row(f"healthy reruns of a plain script, {precision}", own)


def tracker_seconds(tensors: list[torch.Tensor], steps: int) -> dict[int, float]:
    """Return the processor time that the tracker takes in each step."""
    optimizer, reports = torch.optim.SGD(tensors), []
    tracker, seconds = tracker_for("torch", lambda fields: reports.append(json.dumps(fields)), 0), {}
    for step in range(1, steps + 1):
        start = time.thread_time()
        tracker.before_update(optimizer)
        tracker.after_step(step)
        seconds[step] = time.thread_time() - start
    # These weights never move, so no report is left out.
    assert len(reports) == sum(map(is_reported, seconds))
    return seconds


def cost() -> Iterator[Row]:
    """Set the tracker's time against that of AdamW's step alone, over the same tensors."""
    torch.set_num_threads(1)
    steps, small = 1000, [torch.randn(64, 64, requires_grad=True) for _ in range(1000)]
    for tensor in small:
        tensor.grad = torch.ones_like(tensor)
    adamw, times = torch.optim.AdamW(small), []
    for _ in range(9):
        start = time.thread_time()
        adamw.step()
        times.append(time.thread_time() - start)
    step = median(times)
    # Memory that is never written takes no room.
    large = [torch.empty(3072, 4096, dtype=torch.bfloat16, requires_grad=True) for _ in range(1000)]
    for what, tensors in (("1,000 small tensors", small), ("12.6 billion weights", large)):
        seconds = tracker_seconds(tensors, steps)
        usual, share = median(seconds.values()), sum(seconds.values()) / steps / step
        reports = [spent for number, spent in seconds.items() if is_reported(number)]
        figure = f"{usual * 1e6:.0f} µs a step, {len(reports)} reports of {median(reports) * 1000:.0f} ms"
        if tensors is small:
            beside = f"AdamW's step alone: {step * 1000:.0f} ms"
            yield Row(f"the weight tracker, {what}", f"{figure}: {share:.2%}", beside, "under 1%", share < 0.01)
        else:
            yield Row(f"the weight tracker, {what}", figure, "")


if __name__ == "__main__":
    parts = {"cost": cost, "faults": faults, "reruns": reruns}
    report(row for name in sys.argv[1:] or parts for row in parts[name]())
