"""The `Key = value` summary that existing dashboards scrape."""

from pathlib import Path

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.cases.schema import slug
from pytest_fluxperf.report.result import Result, Subject


def summary_name(subject: Subject) -> str:
    return f"{slug(subject.network).lstrip('.-')[:180] or 'case'}_bs{subject.batch_size}_{subject.device_count}p_acc"


def write_summary(folder: Path, result: Result) -> None:
    """Write a case's summary log into a folder. A value that is not known is left empty."""

    def figure(value: float | None, form: str) -> str:
        return "" if value is None else format(value, form)

    metrics, step_seconds = result.metrics, result.metrics.get("step_seconds")
    values = {
        "Network": result.network,
        "BatchSize": result.batch_size,
        "DeviceType": result.machine or "",
        "CaseName": summary_name(result),
        "ActualFPS": figure(metrics.get("throughput"), ".2f"),
        "TrainingTime": figure(1 / step_seconds if step_seconds else None, ".6g"),
        "ActualLoss": figure(metrics.get("last_loss"), ""),
        "E2ETrainingTime": figure(metrics.get("wall_seconds"), ".0f"),
    }
    write_atomically(folder / f"{summary_name(result)}.log", "".join(f"{k} = {v}\n" for k, v in values.items()))
