"""40 sleeping cases of 1 to 8 devices and 1 to 6 s on 8 stand-in NPUs, beside the lower bound."""

import json
import os
import random
import sys
from pathlib import Path

from harness import PYTEST, Row, project, report, timed

from pytest_fluxperf.wording import duration

DEVICES = 8
SEED = int(sys.argv[1]) if len(sys.argv) > 1 else 0
CHIP = "| {0} 910B3 | OK | 90 40 0 / 0 |\n| 0 | 0000:0{0}:00.0 | 0 0 / 0 3300 / 65536 |\n"
SCRIPT = """sleep "$1"; echo '{"step": 1, "seconds": 1, "loss": 1}' >> "$FLUXPERF_STEPS" """


def makespan(root: Path, *arguments: str) -> float:
    """From the first run's start to the last one's end, which leaves pytest's own start out."""
    command = [*PYTEST, "--npus", DEVICES, "-n", "auto", "--fluxperf-output=out", *arguments]
    timed(command, root, PATH=f"{root}{os.pathsep}{os.environ['PATH']}", FLUXPERF_LOCK_DIR=f"{root}/locks")
    runs = [run for case in json.loads((root / "out/results.json").read_text())["cases"] for run in case["attempts"]]
    return float(max(run["started"] + run["seconds"] for run in runs) - min(run["started"] for run in runs))


def main() -> None:
    chance = random.Random(SEED)
    work = [(chance.choice([1, 2, 4, 8]), round(chance.uniform(1, 6), 2)) for _ in range(40)]
    bound = sum(devices * seconds for devices, seconds in work) / DEVICES
    cases = [
        {"network": f"case-{number}", "devices": devices, "command": ["sh", "-c", SCRIPT, "sh", str(seconds)]}
        for number, (devices, seconds) in enumerate(work)
    ]
    with project({"cases": cases}) as root:
        (root / "npu-smi").write_text(f"#!/bin/sh\necho '{''.join(map(CHIP.format, range(DEVICES)))}'\n")
        (root / "npu-smi").chmod(0o755)
        unknown, recorded = makespan(root, "--update-baselines"), makespan(root)
    beside = f"lower bound {duration(bound)}"
    report(
        [
            Row("packing, no durations yet", f"{unknown / bound:.2f}x", beside),
            Row(
                "packing, recorded durations",
                f"{recorded / bound:.2f}x",
                beside,
                "at most 1.2x",
                recorded <= 1.2 * bound,
            ),
        ]
    )


if __name__ == "__main__":
    main()
