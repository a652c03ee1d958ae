"""Compares the figures that a sound run and its baseline both have. `coverage` finds those that the run lacks."""

from dataclasses import dataclass, field

from pytest_fluxperf.errors import Fault
from pytest_fluxperf.gate import checks
from pytest_fluxperf.gate.baselines.model import Figures
from pytest_fluxperf.gate.baselines.store import BaselineMatch
from pytest_fluxperf.gate.measured_run import MeasuredRun
from pytest_fluxperf.gate.metric_rules import Rule, is_gated_series, is_turned_off, rules_for
from pytest_fluxperf.gate.verdict import Check, Verdict
from pytest_fluxperf.gate.weights import check_weights, has_report
from pytest_fluxperf.wording import duration, first_few

_LARGE_GAIN = 1.2


def check_against_baseline(
    run: MeasuredRun, match: BaselineMatch, figures: Figures, *, resumed: bool, confirming: bool
) -> Verdict:
    """Return the verdict on the figures of a run. A `resumed` run has only the later steps of its baseline."""
    judging = _Judging(run, match, figures, resumed, confirming)
    judging.speed_and_memory()
    judging.duration()
    judging.losses()
    judging.weights()
    judging.further_series()
    if not match.shortened:
        judging.closing_figures()
    return judging.verdict()


@dataclass
class _Judging:
    run: MeasuredRun
    match: BaselineMatch
    figures: Figures
    resumed: bool
    confirming: bool
    checks: list[Check] = field(default_factory=list)
    not_gated: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    unrecorded: list[str] = field(default_factory=list)

    def speed_and_memory(self) -> None:
        measurement, baseline = self.run.measurement, self.figures.median_throughput
        speed, tolerance = measurement.speed, self.run.case.tolerance_for("throughput")
        self._figure("throughput", measurement.throughput, baseline)
        self._figure("peak_memory_bytes", measurement.peak_memory_bytes, self.figures.peak_memory_bytes)
        self._sampled_memory()
        if tolerance and speed and baseline and speed.throughput > baseline * _LARGE_GAIN:
            self.warnings.append(
                f"{speed.throughput / baseline - 1:.0%} faster than its baseline, which is too low to protect that "
                "gain; record it again with --update-baselines"
            )
        if tolerance and speed and baseline:
            self._left_out_time(checks.check_left_out_time(speed, self.figures.left_out_seconds, tolerance))
        if tolerance and not speed and measurement.steps and (not baseline or self.resumed):
            is_past_its_window = self.resumed and "seconds" in measurement.series
            why = "it resumed after its window" if is_past_its_window else "it reports no step times"
            self.warnings.append(f"its speed is not gated, since {why}")

    def duration(self) -> None:
        """Check the run's whole time if the case has a tolerance for it, and otherwise warn if it has grown much."""
        case, seconds, baseline = self.run.case, self.run.end.seconds, self.figures.duration_seconds
        if self.resumed or self.match.shortened or "wall_seconds" in self.run.measurement.metrics:
            return
        # The first part that a program runs also has the time of the program's start.
        is_part = self.figures is not self.match.baseline
        if "wall_seconds" in case.tolerance:
            self._figure("wall_seconds", seconds if case.tolerance["wall_seconds"] else None, baseline)
        elif baseline is not None and not is_part and checks.is_much_longer(seconds, baseline):
            self.warnings.append(
                f"it took {duration(seconds)} in all, and its baseline {duration(baseline)}; "
                "to gate that, set 'tolerance: {wall_seconds: 20%}'"
            )

    def losses(self) -> None:
        measurement, figures = self.run.measurement, self.figures
        loss, curve, tolerance = (
            measurement.series.get("loss"),
            figures.curves.get("loss"),
            self._rule("final_loss").tolerance,
        )
        final, recorded = measurement.final_loss, figures.final_loss
        if self._comparable("final_loss", final, recorded) and tolerance and loss:
            assert final is not None
            assert recorded is not None
            self.checks.append(checks.check_final_loss(final, recorded, tolerance, loss, curve, measurement.tail))
        if loss and curve and tolerance:
            self.checks.append(checks.check_curve("loss", loss, curve, tolerance))

    def weights(self) -> None:
        recorded, tolerance = self.figures.weights, self.run.case.tolerance_for("weights")
        reports, is_whole = self.run.measurement.weight_reports, self.run.end.succeeded and not self.match.shortened
        if recorded and tolerance and not self.resumed:
            whole_run = is_whole and not self.run.case.stop_after
            self.checks += check_weights(recorded, reports, tolerance, whole_run=whole_run)
            if whole_run and recorded.final_step and not has_report(reports, recorded.final_step):
                self.warnings.append(f"its weights are not judged at step {recorded.final_step}, which has no report")
        elif reports:
            why = "the run resumed" if self.resumed else "the baseline has none; record it again"
            self.not_gated["weights"] = why if tolerance else "its tolerance is off"

    def further_series(self) -> None:
        measurement = self.run.measurement
        for name in sorted(measurement.series.keys() - {"loss"}):
            series, curve, tolerance = (
                measurement.series[name],
                self.figures.curves.get(name),
                self._rule(name).tolerance,
            )
            is_gated = curve or is_gated_series(self.run.case, name)
            if is_gated and self._comparable(name, series, curve) and curve and tolerance:
                self.checks.append(checks.check_curve(name, series, curve, tolerance))
                is_dense = len(series) > max(len(measurement.steps) / 2, 5)
                self.checks += checks.check_last_value(name, series, curve, tolerance, is_dense)

    def closing_figures(self) -> None:
        measurement, figures = self.run.measurement, self.figures
        for name, rule in rules_for(self.run.case, measurement.metrics).items():
            self._figure(name, measurement.metrics[name], figures.metrics.get(name), rule)
        if measurement.outputs or figures.outputs:
            self.checks.append(checks.check_outputs(measurement.outputs, figures.outputs))
        if measurement.item_statuses or figures.verdicts:
            check, notes = checks.check_item_statuses(measurement.item_statuses, figures.verdicts)
            self.checks.append(check)
            self.warnings += notes

    def verdict(self) -> Verdict:
        faults = [Fault("no-baseline", f"has no baseline for {first_few(self.unrecorded)}")] if self.unrecorded else []
        samples, recorded = self.run.measurement.series.get("samples"), self.figures.samples_per_step
        if samples and recorded and "samples" not in self.run.case.tolerance:
            self.checks += checks.fewer_samples(samples, *recorded)
        return Verdict(tuple(faults), tuple(self.checks), self.not_gated, tuple(self.warnings))

    def _sampled_memory(self) -> None:
        """Gate the memory that the driver showed. Samples may be missing by chance, so that only warns."""
        sampled, recorded = self.run.sampled_memory_bytes, self.figures.sampled_memory_bytes
        self._figure("sampled_memory_bytes", sampled, recorded)
        if recorded and not sampled and self.run.case.tolerance_for("memory"):
            own = self.run.measurement.peak_memory_bytes
            why = "it now reports its own; record it again" if own else "the driver's samples do not show its peak"
            self.warnings.append(f"its memory is not gated, since {why}")

    def _left_out_time(self, check: Check) -> None:
        if self.run.measurement.method.version > 1:
            # A confirmation must have the check in order to outvote the first run. Otherwise a pass is no news.
            self.checks += [check] if self.confirming or not check.passed else []
        elif not check.passed:
            self.warnings.append(
                f"it loses {duration(check.measured or 0)} to its warm-up and stalls, which its baseline is too old to "
                "gate; record it again with --update-baselines"
            )

    def _rule(self, name: str) -> Rule:
        return rules_for(self.run.case, [name])[name]

    def _figure(self, name: str, measured: float | None, baseline: float | None, rule: Rule | None = None) -> None:
        rule = rule or self._rule(name)
        if self._comparable(name, measured, baseline, rule) and rule.tolerance:
            assert measured is not None
            assert baseline is not None
            kind, better = rule.metric.kind, rule.metric.better
            self.checks.append(checks.check_figure(name, measured, baseline, rule.tolerance, kind, better))

    def _comparable(self, name: str, measured: object, baseline: object, rule: Rule | None = None) -> bool:
        """Return whether a figure can be compared with its baseline, and note the reason if it cannot."""
        case, rule = self.run.case, rule or self._rule(name)
        if measured is None:
            return False
        if rule.tolerance is None:
            self.not_gated[name] = "its tolerance is off" if is_turned_off(case, name) else "it has no tolerance"
        elif self.match.shared and not rule.portable:
            self.not_gated[name] = "the baseline is for any hardware"
        elif baseline is not None:
            return True
        elif self.match.shortened:
            self.not_gated[name] = "the baseline has none for these steps"
        elif name == "sampled_memory_bytes" or (name == "peak_memory_bytes" and "memory" not in case.tolerance):
            self.not_gated[name] = "the baseline has none"
        else:
            self.unrecorded.append(name)
        return False
