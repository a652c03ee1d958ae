"""The history as CSV, for Apache Otava and for spreadsheets."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from pathlib import Path

import yaml

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.cases.schema import slug
from pytest_fluxperf.report.history.store import Night
from pytest_fluxperf.report.history.trends import direction_of, followed_metrics
from pytest_fluxperf.wording import printable

_ATTRIBUTES = ("case", "platform", "commit", "outcome", "versions")


def csv_text(nights: Sequence[Night]) -> str:
    """Return CSV with a row for each sound run.

    Otava refuses an empty figure, so a case gets columns only for the metrics that all its runs have.
    """
    series: dict[tuple[str, str], list[Night]] = {}
    for night in nights:
        if night.metrics:
            series.setdefault((night.id, night.platform), []).append(night)
    kept = {key: _common_metrics(members) for key, members in series.items()}
    columns = list(dict.fromkeys(name for names in kept.values() for name in names))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["time", *_ATTRIBUTES, *map(_column, columns)])
    for night in (night for members in series.values() for night in members):
        versions = " ".join(f"{name}={version}" for name, version in json.loads(night.versions).items())
        cells = map(_plain_cell, (night.id, night.platform, _commit(night), night.outcome, versions))
        started = datetime.fromtimestamp(night.started, timezone.utc).isoformat(timespec="seconds")
        writer.writerow([started, *cells, *(night.metrics.get(name, "") for name in columns)])
    return text.getvalue()


def write_for_otava(folder: Path, series: Mapping[tuple[str, str], Sequence[Night]]) -> int:
    """Write a CSV file for each case and platform, and the otava.yaml that names them. Return their count."""
    tests: dict[str, object] = {}
    for (case, platform), nights in series.items():
        sound = [night for night in nights if night.metrics]
        if sound and (metrics := [name for name in followed_metrics(sound) if name in _common_metrics(sound)]):
            name = slug(f"{case}.{platform}").lstrip(".-")[:200]
            name += f"-{len(tests)}" if name in tests else ""
            write_atomically(folder / f"{name}.csv", csv_text(sound))
            tests[name] = {
                "type": "csv",
                "file": str((folder / f"{name}.csv").absolute()),
                "time_column": "time",
                "attributes": ["commit", "versions"],
                "metrics": {_column(m): {"direction": _otava_direction(sound, m)} for m in metrics},
            }
    write_atomically(folder / "otava.yaml", yaml.safe_dump({"tests": tests}, sort_keys=False))
    return len(tests)


def _otava_direction(nights: Sequence[Night], metric: str) -> int:
    """Return 1 if higher is better, or else -1.

    Otava has no value for "either way", though it lists changes both ways. A loss then gets -1, and the rest 1.
    """
    better = direction_of(nights, metric)
    return -1 if better == "lower" or (better is None and "loss" in metric) else 1


def _common_metrics(nights: Sequence[Night]) -> list[str]:
    return [name for name in nights[-1].metrics if all(name in night.metrics for night in nights)]


def _commit(night: Night) -> str:
    """Return the commit, marked in the way that `git describe --dirty` does."""
    return f"{night.commit}-dirty" if night.commit and night.dirty else night.commit or ""


def _column(metric: str) -> str:
    # Otava gives the column `branch` a meaning of its own.
    return f"metric_{metric}" if metric in ("time", "branch", *_ATTRIBUTES) else _plain_cell(metric)


def _plain_cell(text: str) -> str:
    """Return text that no spreadsheet takes for a formula, whether it splits cells at commas or at semicolons."""
    text = " ".join(printable(text).replace(";", " ").split())
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "＝", "＋", "－", "＠")) else text
