"""Says in which ways a run is worse than a good one, and whether a further run is worse in one given way."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pytest_fluxperf.bisection.trials import Symptom, Trial
from pytest_fluxperf.errors import Fault
from pytest_fluxperf.gate.checks import check_curve
from pytest_fluxperf.gate.comparing.paired import check_against_run, reported_times
from pytest_fluxperf.gate.curve import Band, CurveComparison, curve_of
from pytest_fluxperf.gate.measured_run import MeasuredRun
from pytest_fluxperf.gate.verdict import Check, Verdict
from pytest_fluxperf.gate.weights import check_weights, reported_by
from pytest_fluxperf.metrics.measurement import mean
from pytest_fluxperf.report.comparison import naming_the_other_side
from pytest_fluxperf.report.text import figure, label
from pytest_fluxperf.wording import number

# A fault may come somewhat later at another commit, so a run goes on to twice its step, and at least this many more.
_STEPS_PAST_A_FAULT = 20
_STEPS_PAST_A_DEPARTURE = 5
# The causes come before their effects: a wrong loss also gives wrong weights and a wrong accuracy.
_ORDER = ("loss", "weights", "accuracy", "memory")
_VARYING = re.compile(r" after step \d+|(?:/[^\s/'\"]+)+/|0x[0-9a-f]+|-?\b(?:nan|inf)\b|(?<!status )\d+(?:\.\d+)?")

Ran = MeasuredRun | Fault
"""A run, or the reason why none could start."""


def fault_of(ran: Ran) -> Fault | None:
    """Return how a run broke, as far as that can be told with no other run."""
    if isinstance(ran, Fault):
        return ran
    # A run that was stopped for its loss lacks its last steps, and that is no fault of its own.
    gaps = () if ran.end.ended_by == "loss" else ran.gaps
    return next(filter(None, (*ran.faults, *gaps, ran.zero_loss)), None)


def signature(fault: Fault) -> str:
    """Return what two faults have in common if they are the same one: no path, address, step or other number."""
    # An exit status alone says too little, and the script's last words say why it gave up.
    is_bare = re.fullmatch(r"crashed with exit status \d+", fault.headline)
    last_words = fault.detail.strip().rpartition("\n")[2] if is_bare else ""
    return _VARYING.sub("", f"{fault.failure}: {fault.headline} {last_words}").strip()


@dataclass(frozen=True)
class GoodRun:
    """A sound run of a good point, which other runs are compared with."""

    run: MeasuredRun
    further: Sequence[MeasuredRun] = ()
    """More runs of the same point, if it is known to differ from itself."""

    def survey(self, ran: Ran) -> Trial:
        """Return every way in which a run is worse, with the size of the first."""
        if fault := fault_of(ran):
            return Trial(symptoms=(self._of_fault(fault, ran),), size=1)
        assert isinstance(ran, MeasuredRun)
        symptoms = list(filter(None, [self._departure(ran)]))
        if ran.end.ended_by != "loss" or not symptoms:
            symptoms += self._other_symptoms(ran, bool(symptoms))
        size = self.observe(symptoms[0], ran).size if symptoms else 0
        return Trial(symptoms=tuple(symptoms), size=size)

    def observe(self, symptom: Symptom, ran: Ran) -> Trial:
        """Return whether a run has this symptom. If it fails in another way, the trial's `remark` says how."""
        fault = None if symptom.kind != "fault" and _is_sound_until(ran, symptom.until) else fault_of(ran)
        if isinstance(ran, MeasuredRun) and not fault and symptom.until is None and symptom.kind != "speed":
            fault = next(iter(self._verdict(ran).faults), None)
        if fault and symptom.kind == "fault" and signature(fault) == symptom.name:
            return Trial(symptoms=(symptom,), size=1)
        if fault:
            return Trial(remark=fault.headline)
        assert isinstance(ran, MeasuredRun)
        if symptom.kind == "fault":
            return Trial()
        # A commit that computes something else may well be faster or smaller, and the one that mends it is no culprit.
        if (symptom.kind == "speed" or symptom.failure == "memory") and (departure := self._departure(ran)):
            return Trial(remark=f"computes something else: {departure.headline}")
        if symptom.kind == "speed":
            return Trial()
        if not (checks := self._checks_of(symptom, ran)):
            return Trial(remark=f"gives nothing to compare for {symptom.name}")
        shows = not all(check.passed for check in checks)
        size = self._size(symptom, ran, checks) if symptom.has_size else float(shows)
        return Trial(symptoms=(symptom,) * shows, size=size)

    def _verdict(self, run: MeasuredRun) -> Verdict:
        return check_against_run(run, self.run, self.further)

    def _of_fault(self, fault: Fault, ran: Ran) -> Symptom:
        step = 0 if isinstance(ran, Fault) else ran.measurement.first_non_finite or ran.measurement.last_step or 0
        until = self._short_of_the_end(max(2 * step, step + _STEPS_PAST_A_FAULT))
        return Symptom(kind="fault", failure=fault.failure, name=signature(fault), headline=fault.headline, until=until)

    def _departure(self, run: MeasuredRun) -> Symptom | None:
        """Return the symptom of a loss that leaves its band, with the step by which that is certain."""
        ours, theirs = (one.measurement.series.get("loss") for one in (run, self.run))
        curve, tolerance = theirs and curve_of(theirs), run.case.tolerance_for("loss")
        if self.further or not (ours and curve and tolerance):
            return None
        comparison = CurveComparison(curve, Band.around(curve, tolerance))
        for step, *_ in curve.points:
            comparison.follow(ours, step)
            if pair := comparison.left_at:
                values = f"{number(pair.measured)} against {number(pair.baseline)}"
                headline = f"the loss leaves its band at step {pair.step}: {values}"
                until = self._short_of_the_end(min(int(step) + _STEPS_PAST_A_DEPARTURE, ours.steps[-1]))
                return Symptom(kind="curve", failure="loss", name="loss_curve", headline=headline, until=until)
        return None

    def _other_symptoms(self, run: MeasuredRun, has_departed: bool) -> Iterator[Symptom]:
        verdict = self._verdict(run)
        for fault in verdict.faults:
            yield Symptom(kind="fault", failure=fault.failure, name=signature(fault), headline=fault.headline)
        # The program's own checks may fail at the good end too.
        known = {check.metric for check in self._verdict(self.run).checks if not check.passed}
        seen = {"loss"} if has_departed else set()
        failed = [check for check in verdict.checks if not check.passed and check.metric not in known]
        for check in sorted(failed, key=lambda check: (*_ORDER, check.failure).index(check.failure)):
            if check.failure not in seen:
                yield self._of_check(check)
            seen |= {check.failure} & {"loss", "weights"}
        timed = ["throughput"] if run.measurement.speed and self.run.measurement.speed else []
        for name in (*timed, *sorted(reported_times(run).keys() & reported_times(self.run).keys())):
            headline = "it is slower" if name == "throughput" else f"its {name} is worse"
            yield Symptom(kind="speed", failure="throughput", name=name, headline=headline)

    def _of_check(self, check: Check) -> Symptom:
        is_figure = check.failure not in ("loss", "weights") and (check.lowest, check.highest) != (None, None)
        is_figure = is_figure and not check.metric.endswith("_curve")
        values = f"{figure(check.metric, check.measured)} against {figure(check.metric, check.baseline)}"
        plain = check.detail.partition("\n")[0] or values
        headline = check.headline or f"{label(check.metric, '')}: {plain}"
        fingerprint, until = self.run.fingerprint, None
        if fingerprint and check.failure == "weights" and not self.further and "final" not in check.metric:
            until = self._short_of_the_end(reported_by(fingerprint))
        return Symptom(
            kind="figure" if is_figure else "check",
            failure=check.failure,
            name=check.metric,
            headline=naming_the_other_side(headline, "the good end"),
            until=until,
        )

    def _checks_of(self, symptom: Symptom, run: MeasuredRun) -> list[Check]:
        ours, theirs = (one.measurement.series.get("loss") for one in (run, self.run))
        if symptom.kind == "curve":
            curve, tolerance = theirs and curve_of(theirs), run.case.tolerance_for("loss")
            loss = ours and ours.between(0, symptom.until or ours.steps[-1])
            check = check_curve("loss", loss, curve, tolerance) if loss and curve and tolerance else None
            return [check] if check and (check.passed or check.step is not None) else []
        if symptom.failure == "weights" and symptom.until:
            fingerprint, tolerance = self.run.fingerprint, run.case.tolerance_for("weights")
            reports = run.measurement.weight_reports
            return check_weights(fingerprint, reports, tolerance, whole_run=False) if fingerprint and tolerance else []
        checks = self._verdict(run).checks
        if symptom.failure in ("loss", "weights"):
            return [check for check in checks if check.failure == symptom.failure]
        return [check for check in checks if check.metric == symptom.name]

    def _size(self, symptom: Symptom, run: MeasuredRun, checks: Sequence[Check]) -> float:
        if symptom.failure == "loss":
            ours, theirs = (one.measurement.series["loss"] for one in (run, self.run))
            good = theirs.between(0, symptom.until or theirs.steps[-1])
            pairs = zip(map(ours.at, good.steps), good.values, strict=True)
            distances = [abs(here - there) for here, there in pairs if here is not None]
            return mean(distances) if distances else 0.0
        return sum(map(abs, map(_relative_change, checks))) if symptom.kind == "check" else _relative_change(checks[0])

    def _short_of_the_end(self, step: int) -> int | None:
        return step if step < (self.run.measurement.last_step or 0) else None


def _is_sound_until(ran: Ran, step: int | None) -> bool:
    """Return whether a run was sound up to a step. It may have made some more before it was stopped."""
    if isinstance(ran, Fault) or step is None or any(fault.failure != "non-finite" for fault in ran.faults):
        return False
    return (ran.measurement.last_step or 0) >= step and (ran.measurement.first_non_finite or math.inf) > step


def _relative_change(check: Check) -> float:
    if check.measured is None or check.baseline is None:
        return float(not check.passed)
    return (check.measured - check.baseline) / (abs(check.baseline) or 1)
