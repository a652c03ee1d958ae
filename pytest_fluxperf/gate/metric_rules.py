"""Decides how each figure that a program reports by name is judged."""

import re
from dataclasses import dataclass

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.values import Tolerance
from pytest_fluxperf.cases.workload import Metric, required_reports

# For a metric that no workload declares, the name says what it is.
_BY_NAME = (
    (re.compile(r"per_s(?:ec|econd)?$|throughput|(?:^|_)(?:ips|fps|tps|tflops)$"), Metric("throughput", "higher")),
    (re.compile(r"(?:^|_)(?:seconds|secs|ms|latency|time)(?:_|$)"), Metric("throughput", "lower")),
    (re.compile(r"memory|(?:^|_)(?:bytes|mb|gb)$"), Metric("memory", "lower")),
)


@dataclass(frozen=True)
class Rule:
    metric: Metric
    tolerance: Tolerance | None

    @property
    def portable(self) -> bool:
        """Whether the figure is the same on any hardware."""
        return self.metric.kind == "accuracy"


def rules_for(case: Case, names: set[str]) -> dict[str, Rule]:
    """Return the rule for each name: from the workload's declaration, or else guessed from the name."""
    declared = required_reports(case).metrics if names else {}
    rules = {}
    for name in sorted(names):
        # A workload may declare a family of metrics as `prefix*`.
        family = (metric for key, metric in declared.items() if key.endswith("*") and name.startswith(key[:-1]))
        metric = declared.get(name) or next(family, None)
        by_kind = case.tolerance_for(metric.kind) if metric else None
        guess = next((metric for pattern, metric in _BY_NAME if pattern.search(name.lower())), Metric())
        rules[name] = Rule(metric or guess, case.tolerance.get(name, by_kind))
    return rules


def gates_speed(case: Case) -> bool:
    """Return whether the case reports a speed and has a tolerance for it."""
    required = required_reports(case)
    timed = required.steps or any(metric.kind == "throughput" for metric in required.metrics.values())
    return timed and case.tolerance_for("throughput") is not None
