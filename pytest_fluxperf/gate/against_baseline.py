"""Compares the measurement of a sound run with its baseline."""

from dataclasses import dataclass, field
from itertools import pairwise

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.values import Tolerance
from pytest_fluxperf.cases.workload import Metric
from pytest_fluxperf.errors import Fault
from pytest_fluxperf.gate import checks
from pytest_fluxperf.gate.baselines.model import Curve, Figures
from pytest_fluxperf.gate.metric_rules import Rule, rules_for
from pytest_fluxperf.gate.verdict import Check, Verdict
from pytest_fluxperf.metrics.measurement import Measurement
from pytest_fluxperf.metrics.readings import Series

_LARGE_GAIN = 1.2
_GATED_BY_DEFAULT = ("throughput", "final_loss", "peak_memory_bytes")


def check_against_baseline(case: Case, measurement: Measurement, figures: Figures, shared: bool) -> Verdict:
    """Return the verdict on a measurement. `shared` says that the baseline is for any hardware."""
    judging = _Judging(case, measurement, figures, shared)
    judging.speed_and_memory()
    judging.losses()
    judging.named_figures()
    return judging.verdict()


@dataclass
class _Judging:
    case: Case
    run: Measurement
    figures: Figures
    shared: bool
    checks: list[Check] = field(default_factory=list)
    not_gated: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    unreported: list[str] = field(default_factory=list)
    unrecorded: list[str] = field(default_factory=list)

    def speed_and_memory(self) -> None:
        measured, baseline = self.run.throughput, self.figures.median_throughput
        rule = Rule(Metric("throughput", "higher"), self.case.tolerance_for("throughput"))
        self._figure("throughput", measured, baseline, rule)
        if rule.tolerance and measured and baseline and measured > baseline * _LARGE_GAIN:
            self.warnings.append(
                f"{measured / baseline - 1:.0%} faster than its baseline, which is too low to protect that gain; "
                "record it again with --update-baselines"
            )
        if rule.tolerance and measured is None and baseline is None and self.run.last_step is not None:
            self.warnings.append("its speed is not gated, since it reports no step times")
        rule = Rule(Metric("memory", "lower"), self.case.tolerance_for("memory"))
        self._figure("peak_memory_bytes", self.run.peak_memory_bytes, self.figures.peak_memory_bytes, rule)

    def losses(self) -> None:
        run, figures, tolerance = self.run, self.figures, self.case.tolerance_for("loss")
        comparable = self._comparable("final_loss", run.final_loss, figures.final_loss, Rule(Metric(), tolerance))
        if comparable and tolerance and run.final_loss is not None and figures.final_loss is not None:
            loss, curve = run.series["loss"], figures.curves.get("loss")
            self.checks.append(
                checks.check_final_loss(run.final_loss, figures.final_loss, tolerance, loss, curve, run.tail)
            )
            if curve:
                self._curve("loss", loss, curve, tolerance)

    def named_figures(self) -> None:
        run, figures = self.run, self.figures
        for name, rule in rules_for(self.case, {*run.metrics, *figures.metrics}).items():
            self._figure(name, run.metrics.get(name), figures.metrics.get(name), rule)
        further = {*figures.curves, *(name for name in run.series if self.case.tolerance.get(name))} - {"loss"}
        for name, rule in rules_for(self.case, further).items():
            series, curve = run.series.get(name), figures.curves.get(name)
            if self._comparable(name, series, curve, rule) and series and curve and rule.tolerance:
                self._curve(name, series, curve, rule.tolerance)
        if run.outputs or figures.outputs:
            self.checks.append(checks.check_outputs(run.outputs, figures.outputs))
        if run.item_statuses or figures.verdicts:
            check, notes = checks.check_item_statuses(run.item_statuses, figures.verdicts)
            self.checks.append(check)
            self.warnings += notes

    def verdict(self) -> Verdict:
        faults = []
        if self.unreported:
            detail = "Report it again. If it is gone for good, record the baseline again."
            faults.append(Fault("no-metrics", f"lacks {_few(self.unreported)}, which its baseline holds", detail))
        if self.unrecorded:
            faults.append(Fault("no-baseline", f"has no baseline for {_few(self.unrecorded)}"))
        if not (faults or self.checks or self.run.checks):
            reasons = "".join(f"{name}: {why}\n" for name, why in self.not_gated.items())
            detail = (
                f"{reasons}Turn a tolerance on, report a loss or step times, or record a baseline for this platform."
            )
            faults.append(Fault("no-metrics", "nothing was checked", detail))
        return Verdict(tuple(faults), tuple(self.checks), self.not_gated, tuple(self.warnings))

    def _curve(self, name: str, series: Series, curve: Curve, tolerance: Tolerance) -> None:
        self.checks.append(checks.check_curve(name, series, curve, tolerance))
        # A series that dries up in mid-run would pass on the points that it has.
        longest_gap = max((later - earlier for earlier, later in pairwise(series.steps)), default=series.steps[0])
        if series.steps[-1] + max(longest_gap, 1) < curve.points[-1][0]:
            self.unreported.append(f"the {name} after step {series.steps[-1]}")

    def _figure(self, name: str, measured: float | None, baseline: float | None, rule: Rule) -> None:
        comparable = self._comparable(name, measured, baseline, rule)
        if comparable and rule.tolerance and measured is not None and baseline is not None:
            metric = rule.metric
            self.checks.append(
                checks.check_figure(name, measured, baseline, rule.tolerance, metric.kind, metric.better)
            )

    def _comparable(self, name: str, measured: object, baseline: object, rule: Rule) -> bool:
        """Return whether a figure can be compared with its baseline, and note the reason if it cannot."""
        turned_off = rule.tolerance is None and (name in self.case.tolerance or name in _GATED_BY_DEFAULT)
        if measured is None:
            self.unreported += [name] if baseline is not None and not turned_off else []
        elif rule.tolerance is None:
            self.not_gated[name] = "its tolerance is off" if turned_off else "it has no tolerance"
        elif self.shared and not rule.portable:
            self.not_gated[name] = "the baseline is for any hardware"
        elif baseline is not None:
            return True
        elif name == "peak_memory_bytes" and "memory" not in self.case.tolerance:
            self.not_gated[name] = "the baseline has none"
        else:
            self.unrecorded.append(name)
        return False


def _few(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
