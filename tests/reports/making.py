"""Results and output folders that are made up, for the reports that need many or strange ones."""

import random

from pytest_fluxperf.cases.values import Tolerance
from pytest_fluxperf.gate.checks import check_figure
from pytest_fluxperf.report import files
from pytest_fluxperf.report.result import AttemptResult, Result

DAY = 24 * 3600
# Noon on 2026-01-01 in UTC, which is that date in nearly every time zone.
FIRST_NIGHT = 1_767_268_800


def result(name="net", speed=100.0, devices=1, night=0, seconds=600, first_device=0, waited=0, **fields):
    """It is judged against a baseline of 100 images/s a device."""
    case = f"{name}_bs1_fp32_{devices}p"
    check = check_figure("throughput", speed, 100.0 * devices, Tolerance(rel=0.05), "throughput", "higher")
    failures = fields.pop("failures", [] if check.passed else ["throughput"])
    leased = list(range(first_device, first_device + devices))
    attempt = AttemptResult(
        ended_by="exit",
        purpose="first",
        folder=case,
        exit_code=0,
        hosts=["host"],
        devices=leased,
        started=FIRST_NIGHT + night * DAY,
        seconds=seconds,
        waited_seconds=waited,
        throughput=speed,
        window=(2, 50),
        set_aside=[],
        failures=failures,
    )
    usual = {
        "id": case,
        "case": case,
        "node_id": f"cases/{name}.yaml::{case}",
        "network": name,
        "folder": case,
        "batch_size": 1,
        "precision": "fp32",
        "device_count": devices,
        "devices": leased,
        "unit": "images/s",
        "accelerators": ["npu"],
        "accelerator": "npu",
        "platform": "ascend-910b3",
        "commit": commit(night),
        "outcome": "failed" if failures else "passed",
        "failures": failures,
        "attempts": [attempt],
        "metrics": {"throughput": speed, "final_loss": 0.5},
        "checks": [check],
        "versions": {"torch": "2.12.0"},
        "headline": "slower than its baseline" if failures else "",
    }
    return Result(**{**usual, **fields})


def commit(night):
    return f"c{int(night):03}".ljust(40, "a")


def folder(path, results):
    for one in results:
        files.write_result(path, one)
    files.write_results(path, results)
    return path


def nights(count, level, noise=0.002, seed=0):
    """Speeds around `level(night)`."""
    generator = random.Random(seed)
    return [level(night) * (1 + generator.gauss(0, noise)) for night in range(count)]
