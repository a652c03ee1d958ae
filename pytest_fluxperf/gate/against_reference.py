"""Judges a sound run by the baseline of another platform, which its case names as `reference`."""

from dataclasses import replace

from pytest_fluxperf.cases.reference import Reference
from pytest_fluxperf.errors import Fault
from pytest_fluxperf.gate.baselines.model import Figures
from pytest_fluxperf.gate.baselines.store import BaselineMatch
from pytest_fluxperf.gate.measured_run import MeasuredRun
from pytest_fluxperf.gate.porting import Losses, compare_losses, percent, stops_short
from pytest_fluxperf.gate.verdict import Check, Verdict
from pytest_fluxperf.metrics.readings import Series


def check_against_reference(run: MeasuredRun, match: BaselineMatch | None, *, speed_only: bool = False) -> Verdict:
    """Return the verdict by the reference that was found. Whatever keeps the two from being compared is a fault."""
    rule = run.case.reference
    if rule is None or match is None:
        return Verdict()
    if match.figures is None:
        if run.case.origin.overridden and not run.case.origin.shortened and not match.damaged:
            return Verdict(not_gated={"reference": "--fluxperf-set leaves no reference that fits"})
        return Verdict(tuple(filter(None, [match.fault])))
    speed = _speed(run, rule, match, match.figures)
    return speed if speed_only else joined(_losses(run, rule, match.figures), speed)


def joined(first: Verdict, second: Verdict) -> Verdict:
    return replace(
        first,
        faults=first.faults + second.faults,
        checks=first.checks + second.checks,
        not_gated={**first.not_gated, **second.not_gated},
        warnings=first.warnings + second.warnings,
    )


def _losses(run: MeasuredRun, rule: Reference, figures: Figures) -> Verdict:
    measurement = run.measurement
    comparison = compare_losses(Losses.recorded(figures), Losses(measurement.series.get("loss", Series())))
    if comparison.is_too_thin:
        detail = f"They have {comparison.why_too_thin}. Let both report the loss of the same steps."
        return _fault(f"cannot be compared with its reference on {rule.platform}", detail)
    if not measurement.reached(end := comparison.reference.steps[-1] - max(comparison.shift, 0)):
        headline = f"ends at step {measurement.last_step}, and its reference on {rule.platform} at step {end}"
        return _fault(headline, "Train both for as long, and record the reference again.")
    if stops_short(comparison.measured, end):
        headline = f"has no loss after step {comparison.measured.steps[-1]}, and its reference has one at step {end}"
        return _fault(headline, "Let it report its loss to the end.")
    checks = comparison.checks(rule.first_loss, rule.mean_loss)
    named = (replace(c, headline=c.headline.replace("the reference's", f"that on {rule.platform}")) for c in checks)
    return Verdict(checks=tuple(named), warnings=tuple(comparison.warnings(rule.mean_loss)))


def _speed(run: MeasuredRun, rule: Reference, match: BaselineMatch, figures: Figures) -> Verdict:
    measured, reference = run.measurement.throughput, figures.median_throughput
    if not rule.throughput:
        return Verdict()
    if not reference and match.shortened:
        return Verdict(not_gated={"reference_throughput": "the reference has none for these steps"})
    if not (measured and reference):
        lacking = f"the reference on {rule.platform}" if measured else "the run"
        fix = "Let both report their step times, or remove 'throughput' from 'reference'."
        return _fault(f"its speed cannot be compared, since {lacking} has none", fix)
    limit, least = reference * rule.throughput, percent(rule.throughput)
    check = Check(
        "reference_throughput",
        measured,
        reference,
        limit,
        measured >= limit,
        "reference",
        lowest=limit,
        allowed=f"at least {least}",
        headline=f"has less than {least} of its speed on {rule.platform}",
    )
    return Verdict(checks=(check,))


def _fault(headline: str, detail: str) -> Verdict:
    return Verdict((Fault("reference", headline, detail),))
