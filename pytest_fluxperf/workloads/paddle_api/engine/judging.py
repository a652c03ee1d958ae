"""From two trials of a line to its verdict."""

from dataclasses import dataclass

import torch

from pytest_fluxperf.workloads.paddle_api.engine import comparing
from pytest_fluxperf.workloads.paddle_api.engine.comparing import Pair
from pytest_fluxperf.workloads.paddle_api.engine.conditioning import SecondOpinion
from pytest_fluxperf.workloads.paddle_api.engine.distributions import distribution_mismatch
from pytest_fluxperf.workloads.paddle_api.engine.side import Side, Trial
from pytest_fluxperf.workloads.paddle_api.engine.subject import Subject
from pytest_fluxperf.workloads.paddle_api.engine.tolerance import Bounds
from pytest_fluxperf.workloads.paddle_api.engine.torch_side import TorchSide
from pytest_fluxperf.workloads.paddle_api.outcome import Outcome
from pytest_fluxperf.workloads.paddle_api.references.differences import DIFFERENCES


@dataclass(frozen=True)
class Judge:
    subject: Subject
    bounds: Bounds
    torch_side: TorchSide
    """For a second opinion."""
    sides: tuple[Side, Side] | None = None
    """To draw further samples from a random API."""
    values_count: bool = True

    def verdict(self, got: Trial, expected: Trial) -> Outcome:
        if self.subject.misfit and self.subject.reference and got.refusal and not got.refusal.kind:
            return Outcome(
                "both_refuse", f"{got.refusal}; the reference takes no such arguments: {self.subject.misfit}"
            )
        if outcome := refused(got, expected):
            return outcome
        pairs = comparing.pairs_of(got, expected)
        # A wrong result comes before whatever happened in the backward pass.
        if problem := self.mismatch(pairs, got, expected):
            flagged = f"; {got.non_finite}" if got.non_finite and "nan" in problem else ""
            return Outcome("paddle_accuracy", problem + flagged, any(pair.backward for pair in pairs))
        if got.refusal:
            if expected.refusal and not got.refusal.kind:
                return Outcome("pass", f"gradients not compared: {got.refusal}; {expected.refusal}")
            return Outcome(got.refusal.kind or "paddle_error", str(got.refusal))
        if expected.refusal and expected.refusal.kind == "oom":
            return Outcome("oom", str(expected.refusal))
        return self._passed(pairs, expected)

    def mismatch(self, pairs: list[Pair], got: Trial, expected: Trial) -> str | None:
        amp, subject = self.torch_side.amp, self.subject
        for pair in pairs:
            if problem := comparing.misshapen(pair, any_float=bool(amp)):
                return problem
        if not self.values_count:
            return None
        if subject.random:
            sides, backward = self.sides, expected.gradients is not None and not got.refusal
            if sides is None:
                return distribution_mismatch(subject, pairs, None)
            return distribution_mismatch(
                subject,
                pairs,
                lambda seed: (sides[0].run(subject, backward, seed), sides[1].run(subject, backward, seed)),
            )
        opinion = SecondOpinion(subject, self.torch_side, got)
        for pair in pairs:
            if comparing.identical(pair):
                continue
            atol, rtol = comparing.allowance(subject, pair, expected, self.bounds, amp)
            if problem := comparing.apart(pair, atol, rtol):
                if not (pair.floating and self.bounds.default and subject.reference):
                    return problem
                if not opinion.excuses(pair, comparing.epsilon_of(subject, pair, expected, amp), atol, rtol):
                    return problem
        return None

    def _passed(self, pairs: list[Pair], expected: Trial) -> Outcome:
        subject = self.subject
        compared = any(pair.backward for pair in pairs)
        notes = ["compared as distributions"] if subject.random else []
        left = [subject.label(spec) for spec in subject.tensors if spec.floating and not subject.differentiable(spec)]
        difference = DIFFERENCES.get(subject.name)
        reason = difference.reason if difference and difference.constant else "sizes and float8 have none"
        if compared:
            notes.append("gradients compared" + (f", but for {', '.join(left)}: {reason}" if left else ""))
        elif expected.refusal:
            notes.append(f"gradients not compared: {expected.refusal}")
        elif not any(spec.floating for spec in subject.tensors):
            notes.append("gradients not compared: no input is floating")
        else:
            notes.append(f"gradients not compared: {reason if left else 'no result has one'}")
        return Outcome("pass", "; ".join(notes), compared)


def refused(got: Trial, expected: Trial) -> Outcome | None:
    """The verdict, if either forward pass raised."""
    ours, theirs = (trial.refusal if trial.refused_in("forward") else None for trial in (got, expected))
    if ours and ours.kind:
        return Outcome(ours.kind, str(ours))
    if theirs and theirs.kind == "config_convert":
        said = f"; {got.refusal}" if got.refusal else f"; {got.who} ran it"
        return Outcome("config_convert", theirs.text + said)
    if ours and theirs:
        return Outcome("both_refuse", f"{ours}; {theirs}")
    if ours:
        return Outcome("paddle_error", f"{ours}; {expected.who} ran it")
    if not theirs:
        return None
    if theirs.kind or expected.who == "Torch":
        return Outcome(theirs.kind or "torch_error", f"{theirs}; {got.who} ran it")
    return Outcome("paddle_error", f"{theirs}; {got.who} ran it")


def has_non_finite(trial: Trial) -> bool:
    values = (*trial.results, *(trial.gradients or {}).values())
    return any(torch.is_tensor(value) and not value.to(torch.complex128).isfinite().all() for value in values)
