"""Decides how each figure that a program reports by name is judged."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.values import Direction, Tolerance
from pytest_fluxperf.cases.workload import Metric, required_reports

# For a metric that no workload declares, the name says what it is.
_BY_NAME = (
    (
        re.compile(r"per_s(?:ec|econd)?$|throughput|(?:^|_)(?:per_ms|ips|fps|tps|tflops)$"),
        Metric("throughput", "higher"),
    ),
    # In `ms_ssim` and `eval_ms_marco_mrr`, `ms` begins the name of a score or of a data set.
    (
        re.compile(r"(?:^|_)(?:seconds|secs|ms(?!_(?:ssim|marco|coco|celeb))|latency|time)(?:_|$)"),
        Metric("throughput", "lower"),
    ),
    # `bandwidth_test_seconds` is a time, and `memory_bandwidth` is no size.
    (re.compile(r"bandwidth"), Metric("throughput", "higher")),
    (re.compile(r"memory|(?:^|_)(?:bytes|mb|gb)$"), Metric("memory", "lower")),
)
# The figures that fluxperf works out itself, and the keys of their tolerances.
_TOLERANCE_KEYS = {
    "throughput": "throughput",
    "final_loss": "loss",
    "peak_memory_bytes": "memory",
    "sampled_memory_bytes": "memory",
}


@dataclass(frozen=True)
class Rule:
    metric: Metric
    tolerance: Tolerance | None
    declared: bool = False
    """The workload declares the metric."""

    @property
    def portable(self) -> bool:
        """Whether the figure is the same on any hardware."""
        return self.metric.kind == "accuracy"


def rules_for(case: Case, names: Collection[str]) -> dict[str, Rule]:
    """Return the rule for each name: from the workload's declaration, or else guessed from the name.

    The direction that the case gives with `better` wins over both.
    """
    declared = required_reports(case).metrics if names else {}
    rules = {}
    for name in sorted(names):
        # A workload may declare a family of metrics as `prefix*`.
        family = (metric for key, metric in declared.items() if key.endswith("*") and name.startswith(key[:-1]))
        metric = declared.get(name) or next(family, None)
        tolerance = case.tolerance_over(name, case.tolerance_for(metric.kind) if metric else None)
        if name in _TOLERANCE_KEYS:
            tolerance = case.tolerance_for(_TOLERANCE_KEYS[name])
        is_declared, metric = metric is not None, metric or _guess(name)
        better = tolerance.direction(metric.better) if tolerance else metric.better
        # A size that should grow is a rate, such as gigabytes a second.
        kind = "throughput" if (metric.kind, better) == ("memory", "higher") else metric.kind
        rules[name] = Rule(Metric(kind, better), tolerance, is_declared)
    return rules


def directions_of(case: Case, names: Collection[str]) -> dict[str, Direction]:
    """Return the direction in which each metric gets better. The gate and the history both go by this."""
    return {name: rule.metric.better for name, rule in rules_for(case, names).items()}


def better_by_name(name: str) -> Direction:
    """Guess the direction in which a metric gets better, where no case says."""
    return _guess(name).better


def is_turned_off(case: Case, name: str) -> bool:
    """Return whether the case sets the tolerance of a figure to `off`."""
    key = _TOLERANCE_KEYS.get(name, name)
    return key in case.tolerance and case.tolerance[key] is None


def is_gated_series(case: Case, name: str) -> bool:
    """Return whether the case has a tolerance for a series. That of `throughput` is for the speed of the steps."""
    return name != "throughput" and bool(case.tolerance.get(name))


def gates_speed(case: Case) -> bool:
    """Return whether the case reports a speed and has a tolerance for it."""
    required = required_reports(case)
    timed = required.steps or any(metric.kind == "throughput" for metric in required.metrics.values())
    return timed and case.tolerance_for("throughput") is not None


def _guess(name: str) -> Metric:
    return next((metric for pattern, metric in _BY_NAME if pattern.search(name.lower())), Metric())
