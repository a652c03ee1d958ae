"""The logs that PaddlePaddle's benchmark dashboards read.

They are made from the case's result, because a trainer that is killed or never starts cannot write them.
"""

import json
import os
import warnings
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.cases.schema import Case, slug
from pytest_fluxperf.metrics.device_samples import read_device_samples
from pytest_fluxperf.report.result import Result

# After these failures the training still did all its work, so its speed is valid. The dashboard does its own comparison
# of that speed.
_SPEED_STILL_VALID = {"throughput", "memory", "no-baseline", "stale-baseline"}
# With any other count the dashboard's importer raises KeyError, and the logs that it has not yet read are lost.
_KNOWN_DEVICE_COUNTS = (1, 4, 8, 16, 24)


def publish(case: Case, result: Result | None, output: Path) -> None:
    """Write a case's training log and index log. Without a result the case is about to start, and counts as failed."""
    train_log, index_log = _train_log(case), _index_log(case)
    if index_log and case.devices not in _KNOWN_DEVICE_COUNTS:
        index_log = None
        if not result:
            warnings.warn(
                f"{case.id} is not written to LOG_PATH_INDEX_DIR, because the dashboard's importer crashes on a log "
                f"of {case.devices} devices; to publish it, set 'devices' to one of {_KNOWN_DEVICE_COUNTS}",
                stacklevel=1,
            )
    if not (train_log or index_log):
        return
    if result and result.outcome == "skipped":
        for path in filter(None, (train_log, index_log)):
            path.unlink(missing_ok=True)
        return
    speed = result.metrics.get("throughput") if result and _SPEED_STILL_VALID.issuperset(result.failures) else None
    folder = _run_folder(result, output, speed) if result else None
    lines = _trainer_lines(folder) if folder else []
    why = [] if speed else [f"fluxperf: {case.id}: {result.headline if result else 'started, and has not ended'}"]
    if train_log:
        _write(train_log, [*lines, *why])
    if index_log:
        if result and folder and (use := 0 if result.accelerator == "cpu" else device_use(folder)) is not None:
            lines.append(f"AVG_GPU_USE={use:.2f}")
        _write(index_log, [*lines, *why, json.dumps(_record(case, speed, train_log or index_log))])


def _index_log(case: Case) -> Path | None:
    """Return the log that the importer reads, named as PaddleSpeech's `run_all.sh` names it."""
    folder = os.environ.get("LOG_PATH_INDEX_DIR")
    if not folder or ("smoke" in case.marks and "dashboard" not in case.marks):
        return None
    devices = "1gpus" if case.devices == 1 else f"{case.devices}gpus{case.devices}p"
    return Path(folder, f"speech_{_model_name(case)}_speed_{devices}").absolute()


def _train_log(case: Case) -> Path | None:
    """Return the log that the dashboard links to, named as PaddleSpeech's `run_benchmark.sh` names it."""
    if not (folder := os.environ.get("TRAIN_LOG_DIR")):
        return None
    name = f"{_network(case)}_{_run_mode(case)}_bs{case.batch_size}_{case.precision}_{case.devices}"
    return Path(folder, name).absolute()


def _network(case: Case) -> str:
    return f"{slug(case.name or case.network)}{case.origin.suffix}"


def _model_name(case: Case) -> str:
    return f"{_network(case)}_bs{case.batch_size}_{case.precision}"


def _run_mode(case: Case) -> str:
    return "sp" if case.devices == 1 else "mp"


def _record(case: Case, speed: float | None, log: Path) -> dict[str, Any]:
    return {
        "log_file": str(log),
        "model_name": _model_name(case),
        "mission_name": "语音合成",
        "direction_id": 1,
        "run_mode": _run_mode(case),
        "index": 1,
        "gpu_num": case.devices,
        "FINAL_RESULT": speed or 0,
        "JOB_FAIL_FLAG": 0 if speed else 1,
        "UNIT": "sequences/sec",
        **({"log_with_profiler": "", "profiler_path": ""} if case.devices == 1 else {}),
    }


def _run_folder(result: Result, output: Path, speed: float | None) -> Path | None:
    """Return the folder of the attempt nearest to the reported speed, or else of the last attempt."""
    if not result.attempts:
        return None
    attempt = min(result.attempts, key=lambda run: abs((run.throughput or 0) - speed)) if speed else result.attempts[-1]
    return output / attempt.folder


def _trainer_lines(folder: Path) -> list[str]:
    # The launcher copies the first rank's output only every few seconds, so its own log may lack the end.
    for name in ("workerlog.0", "train.log"):
        with suppress(OSError):
            return (folder / name).read_text(encoding="utf-8", errors="replace").splitlines()
    return []


def device_use(folder: Path) -> float | None:
    """Return the use of a run's accelerators in percent of one, or None unless every one of them was sampled."""
    if not (samples := read_device_samples(folder)) or not samples.complete:
        return None
    total = 0.0
    for device in samples.devices:
        if not (uses := [sample.use_percent for sample in device.samples if sample.use_percent is not None]):
            return None
        # The idle time before and after the training does not count. A stall in the middle of it does.
        if busy := [index for index, use in enumerate(uses) if use]:
            total += fmean(uses[busy[0] : busy[-1] + 1])
    return total


def _write(path: Path, lines: list[str]) -> None:
    write_atomically(path, "".join(f"{line}\n" for line in lines))
