"""The rules that decide the verdict of a line from its two runs."""

from dataclasses import dataclass, field, replace

import torch

from pytest_fluxperf.workloads.paddle_api.engine import comparing
from pytest_fluxperf.workloads.paddle_api.engine.comparing import Pair
from pytest_fluxperf.workloads.paddle_api.engine.conditioning import RoundingCheck
from pytest_fluxperf.workloads.paddle_api.engine.distributions import distribution_mismatch
from pytest_fluxperf.workloads.paddle_api.engine.finite_differences import rule_on
from pytest_fluxperf.workloads.paddle_api.engine.prepared_line import PreparedLine
from pytest_fluxperf.workloads.paddle_api.engine.side import Side, SideRun
from pytest_fluxperf.workloads.paddle_api.engine.tolerance import EXACT, Bounds
from pytest_fluxperf.workloads.paddle_api.engine.torch_side import TorchSide
from pytest_fluxperf.workloads.paddle_api.outcome import FAILURES, Outcome
from pytest_fluxperf.workloads.paddle_api.references.deviations import deviations_of
from pytest_fluxperf.workloads.paddle_api.references.differences import DIFFERENCES, takes_one_dtype


@dataclass(frozen=True)
class Judge:
    prepared: PreparedLine
    bounds: Bounds
    torch_side: TorchSide
    """The side that reruns the reference, to find out whether rounding explains a difference."""
    sides: tuple[Side, Side] | None = None
    """The sides that draw further samples from a random API."""
    compare_values: bool = True
    notes: list[str] = field(default_factory=list)
    """The differences that were found and accepted, each with its reason."""

    def compare(self, got: SideRun, expected: SideRun) -> Outcome:
        """Compare the run under test with the expected run, and return the outcome of the line."""
        if got.refusal and got.refused_in("forward") and not got.refusal.kind and (why := self._why_invalid(expected)):
            return Outcome("both_refuse", f"{got.refusal}; {why}")
        if outcome := _refusal_outcome(got, expected):
            return outcome
        if expected.mixed_dtypes:
            expected = _in_dtypes_of(got, expected)
            self.notes.append("Torch refuses these mixed dtypes, so the reference ran in float64")
        pairs = comparing.pairs_of(got, expected)
        # A wrong result is reported first, even if the backward pass also raised an error.
        if problem := self.mismatch(pairs, got, expected):
            flagged = f"; {got.non_finite}" if got.non_finite and "nan" in problem else ""
            detail = "; ".join([problem + flagged, *self._deviations(expected)])
            return Outcome("paddle_accuracy", detail, any(pair.backward for pair in pairs))
        if got.refusal and (got.refusal.kind or not expected.refusal):
            return Outcome(got.refusal.kind or "paddle_error", str(got.refusal))
        if expected.refusal and expected.refusal.kind in FAILURES:
            return Outcome(expected.refusal.kind, str(expected.refusal))
        if got.refusal:
            said = f"gradients not compared: {got.refusal}; {expected.refusal}"
            return Outcome("pass", "; ".join([said, *self.notes, *self._deviations(expected)]))
        return self._passed(pairs, expected)

    def mismatch(self, pairs: list[Pair], got: SideRun, expected: SideRun) -> str | None:
        """Describe the first result or gradient that is wrong, or return None if all are right."""
        amp, prepared = self.torch_side.amp, self.prepared
        for pair in pairs:
            if problem := comparing.shape_mismatch(pair, any_float=bool(amp)):
                return problem
        if not self.compare_values:
            return None
        if prepared.random:
            sides, backward = self.sides, expected.gradients is not None and not got.refusal
            if sides is None:
                return distribution_mismatch(prepared, pairs, None)
            return distribution_mismatch(
                prepared,
                pairs,
                lambda seed: (sides[0].run(prepared, backward, seed), sides[1].run(prepared, backward, seed)),
            )
        rounding = RoundingCheck(prepared, self.torch_side, got)
        for pair in pairs:
            if comparing.identical(pair):
                continue
            atol, rtol = comparing.tolerance_for(prepared, pair, expected, self.bounds, amp)
            if problem := comparing.value_mismatch(pair, atol, rtol):
                if not (pair.floating and prepared.reference) or self.bounds == EXACT:
                    return problem
                epsilon = comparing.epsilon_of(prepared, pair, expected, amp)
                if self.bounds.default and rounding.explains(pair, epsilon, atol, rtol):
                    continue
                if not pair.backward:
                    return problem
                ruling = rule_on(prepared, self.torch_side, pair, atol, rtol)
                said = ruling.value.format(got=got.who, expected=expected.who)
                # Where both runs are Paddle's, a difference is its fault, whichever of the two is right.
                if not (ruling.accepts and expected.who == "Torch"):
                    return f"{problem}; {said}"
                self.notes.append(f"{pair.name} differs from Torch's, but {said}")
        if rounding.needed_float32_attributes:
            self.notes.append("they agree only with the arguments rounded to float32, as Paddle's operator stores them")
        return None

    def _why_invalid(self, expected: SideRun) -> str | None:
        """Return why Paddle is right to refuse the call although Torch raised no error of its own, or return None."""
        prepared = self.prepared
        if expected.who != "Torch":
            return None
        if prepared.reference and prepared.binding_error:
            return f"the reference takes no such arguments: {prepared.binding_error}"
        dtypes = [spec.dtype for spec in prepared.operands]
        ran_mixed = len(set(dtypes)) > 1 and not expected.refused_in("forward")
        if ran_mixed and (expected.mixed_dtypes or takes_one_dtype(prepared.name, dtypes[0])):
            return "this API need not take mixed dtypes"
        return None

    def _deviations(self, expected: SideRun) -> list[str]:
        """Return the ways in which the reference follows Paddle's documentation, and not Torch, for this line."""
        if expected.who != "Torch":
            return []
        return [f"as Paddle documents, {text}" for text in deviations_of(self.prepared.name, self.prepared.given)]

    def _passed(self, pairs: list[Pair], expected: SideRun) -> Outcome:
        """Return a passing outcome that says which gradients were compared, and why the others were not."""
        prepared = self.prepared
        compared = any(pair.backward for pair in pairs)
        notes = ["compared as distributions"] if prepared.random else []
        skipped = [
            prepared.label(spec) for spec in prepared.tensors if spec.floating and not prepared.differentiable(spec)
        ]
        difference = DIFFERENCES.get(prepared.name)
        reason = difference.reason if difference and difference.constant else "sizes and float8 have none"
        if compared:
            notes.append("gradients compared" + (f", but for {', '.join(skipped)}: {reason}" if skipped else ""))
            names = {pair.name for pair in pairs} | {f"the gradient of {name}" for name in skipped}
            if absent := [name for name in expected.gradients or () if f"the gradient of {name}" not in names]:
                notes.append(f"neither side has a gradient for {', '.join(absent)}")
        elif expected.refusal:
            notes.append(f"gradients not compared: {expected.refusal}")
        elif not any(spec.floating for spec in prepared.tensors):
            notes.append("gradients not compared: no input is floating")
        else:
            notes.append(f"gradients not compared: {reason if skipped else 'no result has one'}")
        return Outcome("pass", "; ".join([*notes, *dict.fromkeys(self.notes), *self._deviations(expected)]), compared)


def _in_dtypes_of(got: SideRun, expected: SideRun) -> SideRun:
    """Give the expected floating results the dtypes of the run under test. Torch does not say which they are."""
    if len(got.results) != len(expected.results):
        return expected
    results = [
        wanted.to(found.dtype) if all(torch.is_tensor(v) and v.is_floating_point() for v in (found, wanted)) else wanted
        for found, wanted in zip(got.results, expected.results, strict=True)
    ]
    return replace(expected, results=results)


def _refusal_outcome(got: SideRun, expected: SideRun) -> Outcome | None:
    """Return the outcome of a line whose forward pass raised on either side, or None if neither raised."""
    ours, theirs = (run.refusal if run.refused_in("forward") else None for run in (got, expected))
    if ours and ours.kind:
        return Outcome(ours.kind, str(ours))
    if theirs and theirs.kind == "config_convert":
        suffix = f"; {got.refusal}" if got.refusal else f"; {got.who} ran it"
        return Outcome("config_convert", theirs.text + suffix)
    if ours and theirs:
        # A side that ran out of memory, or that has no kernel, does not show that the call is invalid.
        return Outcome(theirs.kind, f"{theirs}; {ours}") if theirs.kind else Outcome("both_refuse", f"{ours}; {theirs}")
    if ours:
        return Outcome("paddle_error", f"{ours}; {expected.who} ran it")
    if not theirs:
        return None
    if theirs.kind or expected.who == "Torch":
        return Outcome(theirs.kind or "torch_error", f"{theirs}; {got.who} ran it")
    return Outcome("paddle_error", f"{theirs}; {got.who} ran it")


def has_non_finite(run: SideRun) -> bool:
    values = (*run.results, *(run.gradients or {}).values())
    return any(torch.is_tensor(value) and not value.to(torch.complex128).isfinite().all() for value in values)
