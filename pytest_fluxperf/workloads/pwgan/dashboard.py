"""The log that PaddlePaddle's benchmark dashboards read.

It is made from the case's result, since a trainer that is killed or never starts can say nothing.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.cases.schema import Case, slug
from pytest_fluxperf.report.result import Result

# With these the job did all its work and its speed is true. Comparing that speed is the dashboard's business.
_JOB_DID_ITS_WORK = {"throughput", "memory", "no-baseline", "stale-baseline"}


def publish(case: Case, result: Result | None, output: Path) -> None:
    """Without a result the case is about to start, and counts as failed until it has ended."""
    if not (folder := os.environ.get("LOG_PATH_INDEX_DIR")):
        return
    model = f"{slug(case.name or case.network)}{case.origin.suffix}_bs{case.batch_size}_{case.precision}"
    devices = "1gpus" if case.devices == 1 else f"{case.devices}gpus{case.devices}p"
    path = Path(folder, f"speech_{model}_speed_{devices}").absolute()
    if result and result.outcome == "skipped":
        path.unlink(missing_ok=True)
        return
    speed = result.metrics.get("throughput") if result and _JOB_DID_ITS_WORK.issuperset(result.failures) else None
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
    """Of several runs, the one nearest to the reported speed, or else the last."""
    if not result.attempts:
        return []
    attempt = min(result.attempts, key=lambda run: abs((run.throughput or 0) - speed)) if speed else result.attempts[-1]
    # The launcher copies the first rank's output only every few seconds, so its own log may lack the end.
    for name in ("workerlog.0", "train.log"):
        with suppress(OSError):
            return (output / attempt.folder / name).read_text(encoding="utf-8", errors="replace").splitlines()
    return []
