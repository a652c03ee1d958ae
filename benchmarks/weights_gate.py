"""The weights gate: its margins on healthy and on broken runs, and what the tracker costs.

The arguments choose among `cost`, `faults` and `reruns`. Each run's margins are printed to stderr.
The two trainings have played no part in the development. If you tune the gate on them, write new ones.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import torch
from harness import PYTEST, Row, project, report, timed

from pytest_fluxperf.instrument.weights import is_reported, tracker_for

TRAININGS = ("convnet", "gpt2")
ONE_RANK, TWO_RANKS = "fp32_1p", "fp32_2p"
FAULTS = ("zero_rate", "doubled_rate", "dropped_input", "frozen_block", "unshared_gradients")
LIBRARIES = (
    {},
    {"ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"},
    {"ONEDNN_MAX_CPU_ISA": "SSE41", "MKL_ENABLE_INSTRUCTIONS": "SSE4_2", "MKL_CBWR": "COMPATIBLE"},
)
KERNELS = ({}, {"ATEN_CPU_CAPABILITY": "avx2"}, {"ATEN_CPU_CAPABILITY": "default"})
INSTRUCTION_SETS = [*(a | b for a, b in product(LIBRARIES, KERNELS)), {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE"}]
Result = dict[str, Any]


def cases() -> Iterator[dict[str, Any]]:
    for training in TRAININGS:
        script = str(Path(__file__).resolve().with_name(f"_weights_{training}.py"))
        common = {"network": training, "steps": 20, "instrument": True}
        common["tolerance"] = {"throughput": "off", "memory": "off"}
        for precision in ("fp32", "bf16"):
            yield {**common, "precision": precision, "command": ["python", script, precision]}
        yield {**common, "precision": "fp32", "command": [script, "fp32"], "devices": 2, "launcher": "torchrun"}


def results(folder: Path, selection: str, **variables: str) -> list[Result]:
    """Gate the selected cases. No run is stopped for its loss, so that the weights are always judged."""
    with tempfile.TemporaryDirectory() as output:
        command = [*PYTEST, f"--fluxperf-output={output}", "--fluxperf-no-early-stop", "-k", selection]
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | variables
        subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=False)
        runs = json.loads(Path(output, "results.json").read_text())["cases"]
    for run in runs:
        print(run["id"], variables, run["failures"], margins([run]), run["headline"], sep=" | ", file=sys.stderr)
    return runs


def margins(runs: Sequence[Result]) -> str:
    """Describe the largest change of the update's size and direction, and name the other checks that failed."""
    checks = [check for run in runs for check in run["checks"] if check["failure"] == "weights"]
    measured = [check for check in checks if check["measured"] is not None]
    sizes = [check["measured"] / check["baseline"] - 1 for check in measured if check["metric"].endswith("_size")]
    turns = [check["measured"] for check in measured if check["metric"].endswith("_direction")]
    parts = [f"size {max(sizes, key=abs):+.2%}"] if sizes else []
    parts += [f"direction {max(turns):.1%}"] if turns else []
    return ", ".join(parts + sorted({check["metric"] for check in checks if check["measured"] is None}))


def faults(folder: Path) -> Iterator[Row]:
    for fault in FAULTS:
        for run in results(folder, TWO_RANKS if fault == "unshared_gradients" else ONE_RANK, FAULT=fault):
            verdict = f"fails as {', '.join(run['failures'])}" if run["failures"] else "passes"
            yield Row(
                f"{run['id']}, {fault}", margins([run]), verdict, "fails as weights", "weights" in run["failures"]
            )


def reruns(folder: Path) -> Iterator[Row]:
    runs = [run for variables in INSTRUCTION_SETS for run in results(folder, "1p", **variables)]
    # Two ranks take three times the processor time, so they get only the oldest instructions.
    runs += results(folder, TWO_RANKS, **LIBRARIES[-1], **KERNELS[-1])
    for case in dict.fromkeys(run["id"] for run in runs):
        own = [run for run in runs if run["id"] == case]
        green = sum(run["outcome"] == "passed" and "direction" in margins([run]) for run in own)
        failures = Counter(failure for run in own for failure in run["failures"])
        beside = ", ".join(f"{count} fail as {failure}" for failure, count in failures.items()) or "the limit: 15%"
        figure = f"{green} of {len(own)} green; {margins(own)}"
        yield Row(f"{case}, healthy reruns", figure, beside, "all green", green == len(own))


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


def rows(parts: Sequence[str]) -> Iterator[Row]:
    if "cost" in parts:
        yield from cost()
    if gated := [{"faults": faults, "reruns": reruns}[name] for name in parts if name != "cost"]:
        with project({"cases": list(cases())}) as folder:
            timed([*PYTEST, "--update-baselines"], folder)
            for part in gated:
                yield from part(folder)


if __name__ == "__main__":
    report(rows(sys.argv[1:] or ["cost", "faults", "reruns"]))
