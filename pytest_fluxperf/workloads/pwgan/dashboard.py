"""The log that PaddlePaddle's benchmark dashboards read.

It is made from the case's result, because a trainer that is killed or never starts cannot write it.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.cases.schema import Case, slug
from pytest_fluxperf.report.result import Result

# After these failures the training still did all its work, so its speed is valid. The dashboard does its own comparison
# of that speed.
_SPEED_STILL_VALID = {"throughput", "memory", "no-baseline", "stale-baseline"}


def publish(case: Case, result: Result | None, output: Path) -> None:
    """Write the dashboard's log for a case. Without a result the case is about to start, and is logged as failed."""
    if not (folder := os.environ.get("LOG_PATH_INDEX_DIR")):
        return
    model = f"{slug(case.name or case.network)}{case.origin.suffix}_bs{case.batch_size}_{case.precision}"
    devices = "1gpus" if case.devices == 1 else f"{case.devices}gpus{case.devices}p"
    path = Path(folder, f"speech_{model}_speed_{devices}").absolute()
    if result and result.outcome == "skipped":
        path.unlink(missing_ok=True)
        return
    speed = result.metrics.get("throughput") if result and _SPEED_STILL_VALID.issuperset(result.failures) else None
    record = {
        "log_file": str(path),
        "model_name": model,
        "mission_name": "语音合成",
        "direction_id": 1,
        "run_mode": "sp" if case.devices == 1 else "mp",
        "index": 1,
        "gpu_num": case.devices,
        "FINAL_RESULT": speed or 0,
        "JOB_FAIL_FLAG": 0 if speed else 1,
        "UNIT": "sequences/sec",
        **({"log_with_profiler": "", "profiler_path": ""} if case.devices == 1 else {}),
    }
    lines = _trainer_lines(result, output, speed) if result else []
    if not speed:
        lines.append(f"fluxperf: {case.id}: {result.headline if result else 'started, and has not ended'}")
    write_atomically(path, "\n".join([*lines, json.dumps(record)]) + "\n")


def _trainer_lines(result: Result, output: Path, speed: float | None) -> list[str]:
    """Return the trainer's output from the attempt nearest to the reported speed, or else from the last attempt."""
    if not result.attempts:
        return []
    attempt = min(result.attempts, key=lambda run: abs((run.throughput or 0) - speed)) if speed else result.attempts[-1]
    # The launcher copies the first rank's output only every few seconds, so its own log may lack the end.
    for name in ("workerlog.0", "train.log"):
        with suppress(OSError):
            return (output / attempt.folder / name).read_text(encoding="utf-8", errors="replace").splitlines()
    return []
